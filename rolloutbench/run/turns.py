"""Runs that take turns, step by step, so that the machine's drift falls on all of them alike.

Each run has a cluster of its own on the same devices. While one takes a step, the others are
paused: their clocks, workers and rewards stand still, so nothing works for free.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from itertools import count
from uuid import uuid4

from rolloutbench import seeds
from rolloutbench.run.job import Job
from rolloutbench.run.runner import Runner


def train_in_turns(
    jobs: Sequence[Job], runners: Sequence[Runner], on_step: Callable[[Job, int], None]
) -> None:
    """The order is drawn anew for each step, so that no run always follows the same other."""
    name = uuid4().hex[:12]
    runs = {
        index: _turns(job, runner, name, on_step)
        for index, (job, runner) in enumerate(zip(jobs, runners, strict=True))
    }
    with ExitStack() as stack:
        for run in runs.values():
            stack.callback(run.close)
        for turn in count():
            if not runs:
                return
            for index in sorted(runs, key=lambda i: seeds.stream("turns", jobs[i].seed, turn, i)):
                if next(runs[index], None) is None:
                    del runs[index]


def _turns(
    job: Job, runner: Runner, name: str, on_step: Callable[[Job, int], None]
) -> Generator[int, None, None]:
    for step in runner.train(job, name):
        with runner.paused():
            if step:
                on_step(job, step)
            yield step
