"""Time and memory at ten times the steps, and the share of a step that recording takes."""

import tempfile
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import psutil

from rolloutbench.loop import rows
from rolloutbench.loop.arm import ArmConfig
from rolloutbench.loop.ledger import Ledger
from rolloutbench.record.store import RunWriter
from rolloutbench.run.choice import choose_resources
from rolloutbench.run.job import Job
from rolloutbench.run.runner import Runner
from rolloutbench.tasks import load_task

# All that turns a step into rows, and writes them.
RECORDING = [
    (RunWriter, "append"),
    (Ledger, "train"),
    *((rows, name) for name in ("batch_columns", "time_columns", "loss_columns", "span_rows")),
]


def ten_times_the_steps(workload):
    """The policy stands still, so that a late step has as much to do as an early one."""
    workload = workload.changed(train={"learning_rate": 0.0})
    task, resources = load_task(workload), choose_resources(workload, None)
    usual = workload.train.steps
    with resources.open(workload, task) as cluster:
        runner = Runner(resources, cluster, task, 0.0)
        runner.warm_up(workload)
        short = _run(runner, resources, workload)
        long = _run(runner, resources, workload.changed(train={"steps": 10 * usual}))
    return [
        f"{usual} steps: {short[0]:.1f} s, peak {short[1] / 2**20:.0f} MiB in all processes",
        f"{10 * usual} steps: {long[0] / short[0]:.2f}x time, {long[1] / short[1]:.2f}x memory",
        f"recording, timed directly: {long[2] / long[0]:.2%} of the steps' time",
    ]


def _run(runner, resources, workload):
    family = [psutil.Process(), *psutil.Process().children()]
    recording, peak = [0.0], [0]

    def timed(function):
        def call(*args, **options):
            start = perf_counter()
            try:
                return function(*args, **options)
            finally:
                recording[0] += perf_counter() - start

        return call

    def on_step(step):
        peak[0] = max(peak[0], sum(process.memory_info().rss for process in family))

    patches = [patch.object(owner, name, timed(getattr(owner, name))) for owner, name in RECORDING]
    with tempfile.TemporaryDirectory() as folder:
        for each in patches:
            each.start()
        start = perf_counter()
        runner.run(Job(resources.place(ArmConfig("baseline", workload)), 0, Path(folder)), on_step)
        seconds = perf_counter() - start
        patch.stopall()
    return seconds, peak[0], recording[0]
