"""The learner's options for large models, through real workers."""

from contextlib import closing

import pytest

from rolloutbench.cluster.local import LocalWorkers
from rolloutbench.cluster.real import RealCluster
from rolloutbench.config import load_workload
from rolloutbench.run.choice import choose_resources
from rolloutbench.tasks import Scorer, load_task
from rolloutbench.workers import hardware
from rolloutbench.workers.calls import Failure
from tests.cluster.runs import SMALL, samples, train

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def worker_group():
    """Its processes are slow to import, so each case starts new models in the same two."""
    with closing(LocalWorkers(hardware.allocate(2))) as worker_group:
        yield worker_group


@pytest.mark.parametrize(
    "option", [{"train.lora_rank": 4}, {"train.sharded": True}], ids=["lora", "sharded"]
)
def test_two_workers_train_as_one_device_does(worker_group, option, tmp_path):
    options = {**option, "train.steps": 3, "train.learning_rate": 1e-2}
    workload = load_workload("tiny", {**SMALL, **options})
    task = load_task(workload)
    saving = {"snapshot": lambda step, last: tmp_path / "weights", **options}
    with choose_resources(workload, 1, "virtual").open(workload, task) as one:
        expected = samples(train(one, task, **options))
        assert expected != samples(train(one, task, **options | {"train.learning_rate": 0}))
        other = options | {"train.lora_rank": 4 - workload.train.lora_rank}
        switched = samples(train(one, task, **other))
    with Scorer(workload, task) as scorer:
        two = RealCluster(worker_group)
        two.start(workload, task.stop_ids, scorer, "torch")
        together = train(two, task, **saving)
        apart = train(two, task, "areal", params={"bound": 0}, **saving)
        two.restore(tmp_path / "weights")
        assert samples(train(two, task, **other)) == switched != expected
    assert samples(together) == samples(apart) == expected
    assert max(row["logprob_gap_max"] for row in together["steps"]) < 1e-5


def test_a_reward_remembers_nothing_of_the_run_before(worker_group, tmp_path):
    (tmp_path / "my.py").write_text(
        "seen = []\ndef score(prompt, response, answer):\n"
        "    seen.append(response)\n    return len(seen)\n"
    )
    options = {"data.reward": f"{tmp_path / 'my.py'}:score", "train.steps": 1}
    workload = load_workload("tiny", {**SMALL, **options})
    task = load_task(workload)
    with Scorer(workload, task) as scorer:
        two = RealCluster(worker_group)
        two.start(workload, task.stop_ids, scorer, "torch")
        first, second = (train(two, task, **options)["rollouts"] for _ in range(2))
    # The trial before training is call 1.
    assert {r["reward"] for r in first} == {r["reward"] for r in second} == set(range(2, 18))


def test_running_out_of_memory_names_the_mend():
    failure = Failure.of(RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"))
    assert "train.micro_batch_tokens" in failure.message
    assert "Traceback" not in failure.message
