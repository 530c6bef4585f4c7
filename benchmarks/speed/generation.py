"""Useful tokens per second in generation, against transformers.generate and vLLM.

Every arm samples, with log-probs where it has them, responses of the very same lengths.
"""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path
from statistics import NormalDist
from time import perf_counter

import numpy as np
import torch

from benchmarks.speed import turns
from rolloutbench.engines.embedded.host import EmbeddedHost
from rolloutbench.models import load_model
from rolloutbench.ports import Request
from rolloutbench.tasks import load_task

PROMPTS, GROUP, MEDIAN, SIGMA, CAP = 8, 4, 64, 0.8, 256


def long_tailed_lengths():
    """Quantiles of a log-normal law, dealt out at random."""
    count = PROMPTS * GROUP
    normal = [NormalDist(0, SIGMA).inv_cdf((i + 0.5) / count) for i in range(count)]
    lengths = np.minimum(CAP, np.round(MEDIAN * np.exp(normal))).astype(int)
    return np.random.default_rng(0).permutation(lengths).tolist()


def against_generate(workload, rounds):
    return _against(workload, "transformers.generate", _generate(workload), rounds)


def against_vllm(workload, python, rounds):
    if not python.exists():
        return [f"left out: there is no {python}; `.ci/vllm --install` makes it"]
    with ExitStack() as stack:
        return _against(workload, "vLLM", _vllm(workload, python, stack), rounds)


def _against(workload, name, peer, rounds):
    prompts = [prompt.tokens for prompt in load_task(workload).train]
    lengths = long_tailed_lengths()

    def timed(generate):
        generate([prompts[-1]] * 2, [2, 2])

        def turn(round):
            own = prompts[round * PROMPTS : (round + 1) * PROMPTS]  # so that no cache has them
            start = perf_counter()
            made = generate([prompt for prompt in own for _ in range(GROUP)], lengths)
            assert made == lengths
            return sum(lengths), perf_counter() - start

        return turn

    results = turns.rates({"rolloutbench": timed(_ours(workload)), name: timed(peer)}, rounds)
    variation = np.std(lengths) / np.mean(lengths)
    return [
        f"{len(lengths)} responses of {min(lengths)} to {max(lengths)} tokens, CV {variation:.2f}",
        *turns.compared(results, "rolloutbench"),
    ]


def _ours(workload):
    engine = EmbeddedHost(workload, frozenset(), "cpu").engine

    def generate(prompts, lengths):
        for id, (prompt, length) in enumerate(zip(prompts, lengths, strict=True)):
            engine.add(Request(id, prompt, id, length, 1.0))
        made = {}
        while engine.busy:
            made.update((chunk.request_id, len(chunk.tokens)) for chunk in engine.step())
        return [made[id] for id in sorted(made)]

    return generate


def _generate(workload):
    """It decodes every row until the longest ends; only a row's own length is useful."""
    model = load_model(workload.model_source, workload.dtype, "cpu", False)
    model.generation_config.eos_token_id = None

    def generate(prompts, lengths):
        width = max(map(len, prompts))
        ids = torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts])
        mask = torch.arange(width) >= torch.tensor([[width - len(prompt)] for prompt in prompts])
        options = {"do_sample": True, "top_k": 0, "max_new_tokens": max(lengths)}
        output = model.generate(ids, attention_mask=mask.long(), **options)
        return [min(length, output.shape[1] - width) for length in lengths]

    return generate


def _vllm(workload, python, stack):
    peer = Path(__file__).with_name("vllm_peer.py")
    command = [python, "-P", peer, workload.model_source, workload.dtype]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen(command, **pipes))

    def generate(prompts, lengths):
        print(json.dumps([prompts, lengths]), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return generate
