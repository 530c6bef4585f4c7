"""A small model that vLLM can run, and engines on it that tests share: each is slow to start."""

import atexit
import shutil
import tempfile
from functools import cache

import pytest
import torch
import transformers

from rolloutbench.config import Workload
from rolloutbench.engines.vllm import support
from rolloutbench.types import Finish
from rolloutbench.weights import weights_of
from tests.toys import generate, request

VOCAB, CONTEXT, MAX_BATCH = 96, 512, 6
STOP_IDS = frozenset([1, 2])  # the model's config names neither
TEMPERATURE = 0.7
LONG_PROMPT = tuple(3 + at * at % 90 for at in range(300))  # fills two of the CPU's cache blocks

needs_vllm = pytest.mark.skipif(not support.installed(), reason="needs vLLM; run .ci/vllm")


def policy(seed=0):
    """Its output head is tied, and its heads have 32 dimensions, the fewest that vLLM takes."""
    config = transformers.LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=CONTEXT,
        initializer_range=0.15,
        tie_word_embeddings=True,
        bos_token_id=0,
        eos_token_id=7,
    )
    torch.manual_seed(seed)
    return transformers.LlamaForCausalLM(config).eval()


@cache
def _folder():
    folder = tempfile.mkdtemp(prefix="rolloutbench-test-")
    atexit.register(shutil.rmtree, folder)
    model = policy()
    model.generation_config.update(do_sample=True, top_k=2, max_new_tokens=3)
    model.save_pretrained(folder)
    return folder


def workload(rollout=(), **tables):
    return Workload(
        model=_folder(),
        data={"train": "toy"},
        rollout={"max_batch": MAX_BATCH, "temperature": TEMPERATURE, **dict(rollout)},
        train={"eval_every": 0},
        **tables,
    )


def new_engine(settings, draft_depths=()):
    from rolloutbench.engines.vllm.engine import VllmEngine

    return VllmEngine(settings, STOP_IDS, transfer="files", draft_depths=draft_depths)


@cache
def _started(draft_depths):
    return new_engine(workload(), draft_depths)


def shared_engine(draft_depths=()):
    """Idle, with the starting weights and no work counted."""
    engine = _started(draft_depths)
    for id in list(engine._by_id):
        engine.abort(id)
    engine.load(weights_of(policy()), 0)
    engine.take_work()
    return engine


def unstopped(engine, id=0, **settings):
    """A request that meets no stop token, and its chunk."""
    for stream in range(50):
        each = request(id, stream=stream, **settings)
        chunk = generate(engine, [each])[0]
        if chunk.finish is Finish.LENGTH:
            engine.take_work()
            return each, chunk
    raise AssertionError("every response stopped early")
