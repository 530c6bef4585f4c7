"""Which runs take turns, on runners that only note what they are asked."""

from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from rolloutbench.loop.arm import ArmConfig
from rolloutbench.run.job import Job
from rolloutbench.run.pool import Pool, Silence
from rolloutbench.run.resources import Resources
from rolloutbench.workers import hardware

STEPS = 12


@pytest.fixture
def made(monkeypatch):
    """Gives each step as the arm that took it, and the arms that were paused meanwhile."""
    steps, paused = [], set()

    class Runner:
        def __init__(self, *parts): ...
        def warm_up(self, workload): ...
        def examine(self, job): ...

        def run(self, job, on_step):
            list(self.train(job))

        def train(self, job, turns=None):
            self.arm = job.arm.name
            yield 0
            for step in range(1, STEPS + 1):
                steps.append((self.arm, set(paused)))
                yield step

        @contextmanager
        def paused(self):
            paused.add(self.arm)
            yield
            paused.remove(self.arm)

    cluster = SimpleNamespace(memory_bytes=lambda: 10)
    monkeypatch.setattr("rolloutbench.run.pool.Runner", Runner)
    monkeypatch.setattr(Resources, "open_many", lambda *args: nullcontext([cluster] * args[-1]))

    def make(free=100, devices=("cpu",), **resources):
        monkeypatch.setattr(hardware, "memory_bytes", lambda: (1000, free))
        arms = [
            ArmConfig("a", None),
            ArmConfig("b", None),
            ArmConfig("control", None, control_of="b"),
        ]
        with Pool(
            Resources(devices, **resources), None, None, Silence(), lambda cluster: None
        ) as pool:
            pool.make("run", [[Job(arm, 0, Path()) for arm in arms]])
        return steps

    return make


def test_arms_take_turns_in_changing_order_and_a_control_comes_after(made):
    steps = made()
    turns = [steps[at][0] + steps[at + 1][0] for at in range(0, 2 * STEPS, 2)]
    assert set(turns) == {"ab", "ba"}
    assert all(paused == {"a", "b"} - {arm} for arm, paused in steps[: 2 * STEPS])
    assert steps[2 * STEPS :] == [("control", set())] * STEPS


@pytest.mark.parametrize(
    ("machine", "turns"),
    [
        ({"free": 20}, False),
        ({"free": 20, "timing": "turns"}, True),
        ({"timing": "sequential"}, False),
        ({"devices": ("H100",)}, False),
        ({"devices": ("H100",), "timing": "turns"}, True),
        ({"engine": "vllm"}, False),
    ],
    ids=str,
)
def test_turns_are_the_default_only_where_they_are_safe(made, machine, turns):
    assert any(paused for _, paused in made(**machine)) == turns
