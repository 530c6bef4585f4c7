"""The real loop on a simulated cluster whose costs a test writes down by hand."""

from rolloutbench.config import Workload
from rolloutbench.loop.coordinator import Coordinator
from rolloutbench.methods.stack import Stack
from rolloutbench.types import Prompt
from rolloutbench.virtual.profile import Profile
from rolloutbench.virtual.simulation.cluster import SimulatedCluster
from tests.scripts import Outcome, costs, method

PROMPT_TOKENS = 11


def profile(kv_tokens=None, **seconds):
    cache = {"gpu": kv_tokens} if kv_tokens else {}
    return Profile(format_version=1, reward_s=0, device={"gpu": costs(**seconds)}, kv_tokens=cache)


def cluster(length, devices=1, max_batch=256, acceptance=0.0, **profiled):
    """`length` gives that of a request's whole response. Its reward is that length's parity."""

    def outcome(request):
        tokens = length(request)
        return tokens, float(tokens % 2)

    return SimulatedCluster(["gpu"] * devices, profile(**profiled), outcome, max_batch, acceptance)


def run(on, methods=None, *, batch, size=1, steps=1, cap=10_000, prompts=None):
    """`methods` has each one's parameters."""
    workload = Workload(
        model="none",
        data={"train": "none"},
        rollout={"prompts_per_step": batch, "group_size": size, "max_new_tokens": cap},
        train={"steps": steps, "eval_every": 0},
    )
    given = [Prompt(p, (p + 1,) * PROMPT_TOKENS, "", "") for p in range(prompts or batch)]
    stack = Stack({name: method(name, **params) for name, params in (methods or {}).items()})
    tables = list(Coordinator(on, workload, given, stack, 0).steps())
    joined = {name: [row for step in tables for row in step[name]] for name in tables[0]}
    return Outcome(**joined, activations=stack.activations, updates=[])
