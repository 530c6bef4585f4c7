"""Short runs of `tiny` in float64, where the shape of a batch cannot flip a token."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rolloutbench.config import load_workload
from rolloutbench.loop.arm import ArmConfig
from rolloutbench.loop.coordinator import Coordinator
from rolloutbench.methods import registry
from tests.cli.test_interruptions import gone, lines, until

SMALL = {
    "dtype": "float64",
    "data.train_limit": 8,
    "rollout.prompts_per_step": 4,
    "rollout.group_size": 4,
    "rollout.max_new_tokens": 48,
    "train.steps": 4,
    "train.learning_rate": 2e-3,
    "record.token_ids": True,
}


# Ray's defaults reach past this machine, so its tests run only where nothing else can be reached.
isolated = pytest.mark.skipif(
    [name for name, each in psutil.net_if_stats().items() if each.isup] != ["lo"],
    reason="needs a network of loopback alone; .ci/ray makes one",
)


def train(
    cluster, task, method="", seed=0, snapshot=lambda step, last: None, params=(), **overrides
):
    workload = load_workload("tiny", {**SMALL, **overrides})
    recipes = [each.with_params(dict(params)) for each in registry.parse(method)] if method else []
    arm = ArmConfig("arm", workload, tuple(recipes))
    cluster.reset(workload, arm.on(cluster.devices).plan.engine)
    steps = list(Coordinator(cluster, workload, task.train, arm.stack(), seed, snapshot).steps())
    return {name: [row for step in steps for row in step[name]] for name in steps[0]}


def samples(tables):
    rows = [row for row in tables["rollouts"] if row["fate"] == "trained"]
    return {(r["step"], r["prompt_id"], r["sample"]): r["token_ids"] for r in rows}


def killed(cli, words, out, find_workers):
    """Runs a study, and kills a worker once some run has two steps. Gives each one's parent."""
    ended = False

    def kill():
        # The evaluation before training takes a line of the journal too.
        until(lambda: ended or any(lines(path) >= 3 for path in out.glob("*/*/journal-*.jsonl")))
        workers = find_workers()
        parents = {worker: worker.ppid() for worker in workers}
        for worker in workers[:1]:
            worker.kill()
        return parents

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill)
        code, _, err = cli(*words)
        ended = True
    assert (code, "was killed" in err, "Traceback" in err) == (1, True, False), err
    until(lambda: all(map(gone, killing.result())))
    return killing.result()
