"""How near decoding and the update come to what one core can read and multiply."""

from time import perf_counter

import torch
from torch.nn.functional import linear

from rolloutbench.engines.embedded.host import EmbeddedHost
from rolloutbench.learn.learner import Learner
from rolloutbench.models import load_model
from rolloutbench.ports import Request, Sample
from rolloutbench.tasks import load_task

PASSES, RESPONSE_TOKENS, SIDE = 8, 128, 2048


def against_the_machine(workload):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as a worker has
    try:
        return list(_measure(workload))
    finally:
        torch.set_num_threads(threads)


def _measure(workload):
    prompts = [prompt.tokens for prompt in load_task(workload).train]
    model = load_model(workload.model_source, workload.dtype, "cpu", False)
    weights = sum(m.weight.numel() for m in model.modules() if isinstance(m, torch.nn.Linear))
    block, square = torch.ones(weights), torch.ones(SIDE, SIDE)
    bandwidth = block.nbytes / _best(block.sum)
    products = [
        lambda: linear(square, square),
        lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], ""),
    ]
    flops = 2 * SIDE**3 / min(map(_best, products))
    yield f"one core reads {bandwidth / 1e9:.1f} GB/s and multiplies at {flops / 1e9:.0f} GFLOP/s"

    engine = EmbeddedHost(workload, frozenset(), "cpu").engine
    for batch in (1, 8, 32):
        for id in range(batch):
            engine.add(Request(id, prompts[0], id, PASSES + 2, 1.0))
        seconds = _best(engine.step, PASSES)
        while engine.busy:
            engine.step()
        yield (
            f"decode pass at batch {batch}: {seconds * 1e3:.0f} ms, "
            f"{block.nbytes / seconds / bandwidth:.0%} of the bandwidth, "
            f"{2 * weights * batch / seconds / flops:.0%} of the matrix throughput"
        )

    response, logprobs = tuple(range(RESPONSE_TOKENS)), (0.0,) * RESPONSE_TOKENS
    samples = [Sample(prompts[0], response, logprobs, 1.0, 1e-3)] * workload.rollout.group_size
    learner = Learner(model, workload)
    learner.begin([samples])
    seconds, positions = _best(lambda: learner.backward(0), 2), learner.backward(0).positions
    head = model.get_output_embeddings().weight.numel()
    useful = 6 * ((weights - head) * positions + head * RESPONSE_TOKENS * len(samples))
    yield (
        f"forward and backward over {positions} positions: {seconds:.2f} s, "
        f"{useful / seconds / flops:.0%} of the matrix throughput"
    )


def _best(work, times=4):
    work()
    seconds = []
    for _ in range(times):
        start = perf_counter()
        work()
        seconds.append(perf_counter() - start)
    return min(seconds)
