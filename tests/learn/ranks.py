"""One rank of the sharded learner's tests: `python -m tests.learn.ranks RANK FOLDER PORT...`."""

import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
from safetensors.torch import save_file

from rolloutbench.learn import batching
from rolloutbench.learn.sharded import ShardedLearner
from rolloutbench.weights import weights_of
from tests.learn.steps import SAMPLES
from tests.toys import toy_model, toy_workload

CASES = {
    "plain": ("llama", {}),
    "tied-checkpointed": ("qwen2", {"gradient_checkpointing": True, "kl_coef": 0.1}),
    # Of an adapter with one row, the second rank holds nothing.
    "lora": ("gpt2", {"lora_rank": 1, "kl_coef": 0.1, "gradient_checkpointing": True}),
}
# By rank, then by minibatch. The ranks differ in tokens and in passes; one is once left idle.
SHARES = [[SAMPLES[:1], [], SAMPLES[2:]], [SAMPLES[1:], SAMPLES[:3], SAMPLES[:2]]]


def setting(case):
    architecture, train = CASES[case]
    workload = toy_workload(0.8, learning_rate=0.01, micro_batch_tokens=24, **train)
    return toy_model(architecture, dtype=torch.float64), workload


def history(learner, case, minibatches):
    """All that a learner shows on its way through an update, a snapshot and a reset."""
    seen = {}

    def note(title, tensors):
        seen.update({f"{title}/{name}": tensor.clone() for name, tensor in tensors.items()})

    def number(value):
        return torch.tensor(value, dtype=torch.float64)

    learner.begin(minibatches)
    for index in range(len(minibatches)):
        totals = learner.backward(index)
        note("sum", {f"{index}": number([totals.tokens, totals.loss, totals.kl])})
        note(f"rows/{index}", learner.gradients())
        note("same", {f"norm-{index}": number(learner.apply())})
    note("last/trained", learner.policy())
    note("same", {"trained": number(learner.divergence(minibatches[1]))})
    learner.load_policy(weights_of(toy_model(CASES[case][0], seed=1)))
    note("same", {"loaded": number(learner.divergence(minibatches[0]))})
    learner.reset(setting(case)[1])
    learner.begin(minibatches[:1])
    learner.backward(0)
    learner.apply()
    note("last/again", learner.policy())
    return seen


def main(rank, folder, *ports):
    rank = int(rank)
    batching.LOGITS_AT_ONCE = 23 * 12  # so that some passes take the head in pieces, and some not
    for case, port in zip(CASES, ports, strict=True):
        if case == "lora" and not find_spec("peft"):
            continue
        if case == "tied-checkpointed":  # as an in-process vLLM does
            assert not dist.is_initialized()
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        learner = ShardedLearner(*setting(case), rank, 2, ("127.0.0.1", int(port)))
        save_file(history(learner, case, SHARES[rank]), Path(folder, f"{case}-{rank}"))
        for connection in psutil.Process().net_connections():
            print(connection.laddr.ip.removeprefix("::ffff:"))
        learner.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
