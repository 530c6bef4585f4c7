"""Studies of `tiny` on two vLLM replicas."""

import json
from pathlib import Path

import psutil

from rolloutbench.record.reader import read_run_info, read_table
from tests.cluster.runs import isolated, killed
from tests.vllm_engine.engines import needs_vllm

pytestmark = needs_vllm
PROTOCOL_3 = Path(__file__).parents[2] / "protocols" / "protocol-3.toml"
SMALL = ["data.train_limit=8", "data.eval_limit=8", "rollout.prompts_per_step=4"]
SMALL += ["rollout.group_size=4", "rollout.max_new_tokens=48", "train.learning_rate=2e-3"]


def workers():
    children = psutil.Process().children()
    return [each for each in children if "rolloutbench.workers.process" in each.cmdline()]


def test_protocol_3_and_an_asynchronous_arm_finish_after_an_engine_was_killed(cli, tmp_path):
    protocol, out = tmp_path / "mine.toml", tmp_path / "study"
    protocol.write_text(PROTOCOL_3.read_text() + '\n[[arm]]\nmethods = ["pipeline-rl"]\n')
    words = ["run", protocol, "--method", "tailsieve", "--engine", "vllm", "--out", out]
    words += ["--seeds", "1", "--steps", "6", *(w for each in SMALL for w in ("--set", each))]
    assert len(killed(cli, words, out, workers)) == 2
    (broken,) = out.glob("*/seed-0")
    finished = len(read_table(broken, "steps"))

    code, _, err = cli(*words)
    assert code == 0, err
    assert len(read_table(broken / "interrupted" / "attempt-1", "steps")) == finished >= 2
    summary = json.loads((out / "summary.json").read_text())
    assert list(summary["arms"]) == ["baseline", "tailsieve", "pipeline-rl"]
    assert "No drafter ran" in (out / "report.md").read_text()
    for name, arm in summary["arms"].items():
        run = out / name / "seed-0"
        steps = read_table(run, "steps").to_pydict()
        assert (read_run_info(run).engine, len(steps["step"]), arm["inert"]) == ("vllm", 6, False)
        assert sum(read_table(run, "rollouts")["tokens"].to_pylist()) == sum(steps["tokens"])
        lags = max(steps["max_lag"]) > 0
        assert lags == (name == "pipeline-rl")
        # The weights move at every step, so an engine that missed one would part from the learner.
        assert (max(steps["logprob_gap_max"]) > 1e-3) == lags


@isolated
def test_a_sharded_learner_trains_vllm_replicas_in_ray_actors(cli, tmp_path):
    """As on a GPU, vLLM's workers are processes that the actor starts."""
    words = ["run", "baseline", "--engine", "vllm", "--cluster", "ray", "--ray-address", "local"]
    words += ["--seeds", "1", "--steps", "2", "--out", tmp_path / "study"]
    settings = [*SMALL, "train.sharded=true", "train.eval_every=0"]
    code, _, err = cli(*words, *(word for each in settings for word in ("--set", each)))
    assert code == 0, err
    run = tmp_path / "study" / "baseline" / "seed-0"
    info, steps = read_run_info(run), read_table(run, "steps").to_pydict()
    assert (info.engine, info.cluster, len(info.devices)) == ("vllm", "ray", 2)
    # The first update moved the weights, and the second step's responses came from them.
    assert steps["grad_norm"][0] > 0 and steps["logprob_gap_max"][1] < 1e-3


def test_a_drafter_that_was_asked_for_is_refused_before_the_run(cli, tmp_path):
    words = ["--method", "model-draft", "--engine", "vllm", "--out", tmp_path / "study"]
    code, _, err = cli("run", "speedup", *words)
    assert (code, "model-draft needs" in err, "use --engine torch" in err) == (2, True, True)
    assert not (tmp_path / "study").exists()
