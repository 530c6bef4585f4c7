import json
import re
import subprocess
import sys

import pytest

from rolloutbench.cli import main
from rolloutbench.record.reader import read_table

SMALL = [
    *("--steps", "4", "--seeds", "1"),
    *("--set", "data.train_limit=8", "--set", "data.eval_limit=8"),
    *("--set", "rollout.prompts_per_step=4", "--set", "rollout.group_size=4"),
]
MAIN_JOB = ["run", "protocol-3", "--method", "tailsieve", *SMALL]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    with pytest.raises(SystemExit) as end:
        main([*MAIN_JOB, "--out", str(out)])
    assert end.value.code == 0
    return out


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_main_job_writes_four_arms_and_its_reports(study):
    summary = json.loads((study / "summary.json").read_text())
    assert (summary["protocol"], summary["mode"]) == ("protocol-3", "measured")
    assert list(summary["arms"]) == [
        "baseline",
        "tailsieve",
        "history-draft",
        "tailsieve+history-draft",
    ]
    for arm in summary["arms"].values():
        (run,) = arm["runs"]
        tokens = dict(run["tokens"])
        assert tokens.pop("generated") == sum(tokens.values()) > 0
        assert sum(run["phases"].values()) == pytest.approx(run["train_seconds"], rel=0.01)
    assert "data:image/svg+xml" in (study / "report.html").read_text()
    assert "tailsieve" in (study / "report.md").read_text()
    assert not list(study.rglob("*.safetensors"))


@pytest.mark.slow
def test_the_arms_took_turns_and_the_report_says_so(study):
    summary = json.loads((study / "summary.json").read_text())
    assert summary["timing"]["took_turns"] == list(summary["arms"])[1:]
    assert "took turns step by step" in (study / "report.md").read_text()


@pytest.mark.slow
def test_acceptance_is_measured_at_every_doubling_on_fresh_streams(study):
    rows = json.loads((study / "summary.json").read_text())["findings"]["acceptance"]
    assert [row["drift"] for row in rows] == [0, 1, 2, 4]
    assert rows[0]["kl"] == pytest.approx(0, abs=1e-6)
    assert all(row["kl"] > 1e-5 for row in rows[1:])
    assert 0 < rows[0]["acceptance"] < 1
    assert rows[0]["acceptance"] == pytest.approx(rows[0]["refreshed_acceptance"])
    drift = read_table(study / "tailsieve+history-draft" / "seed-0", "drift").to_pylist()
    depths = {row["pool"]: row["depth"] for row in drift}
    assert (depths["tail"], depths["bulk"]) == (5, 3)


@pytest.mark.slow
def test_a_finished_study_is_not_run_again(study, cli):
    before = contents(study / "baseline")
    code, _, err = cli(*MAIN_JOB, "--out", study)
    assert (code, contents(study / "baseline")) == (0, before)
    assert "0 of 4 runs" in err


@pytest.mark.slow
def test_other_settings_are_refused_and_nothing_is_overwritten(study, cli):
    before = contents(study)
    code, _, err = cli(*MAIN_JOB, "--set", "train.learning_rate=0.1", "--out", study)
    assert (code, contents(study)) == (2, before)
    assert "train.learning_rate was" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("protocol3 --method tailsieve", 'did you mean "protocol-3"'),
        ("protocol-3 --method tailseive", 'did you mean "tailsieve"'),
        ("protocol-3", "needs a method"),
        ("baseline --method tailsieve", "no arm for --method"),
        ("speedup --method tailsieve+tailsieve", "twice"),
        ("speedup --method tailsieve --devices 1", "needs 2 replicas"),
        ("speedup --method tailsieve --set tailsieve.margn=0.1", "margin"),
        ("speedup --method tailsieve --set tailsieve.margin=3", "margin"),
        ("speedup --method tailsieve --set history-draft.depth=3", "no arm of this study"),
        ("baseline --set rolout.group_size=4", 'did you mean "rollout"'),
        ("baseline --set rollout.groupsize=4", "group_size"),
        ("baseline --workload tinny", 'did you mean "tiny"'),
        ("baseline --workload absent.toml", "no such workload file"),
        ("baseline --set model=./absent", "absent"),
        ("baseline --set data.train=absent.jsonl", "absent.jsonl"),
        ("baseline --set rollout.max_new_tokens=99999", "context"),
        ("baseline --devices 4096", "--devices"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_is_written(cli, tmp_path, words, message):
    code, _, err = cli("run", *words.split(), "--out", tmp_path / "out")
    assert code == 2
    assert message in err
    assert not (tmp_path / "out").exists()


def test_a_reward_that_returns_nan_is_refused_before_training(cli, tmp_path):
    (tmp_path / "my.py").write_text("def score(prompt, response, answer): return float('nan')")
    reward = f"data.reward={tmp_path / 'my.py'}:score"
    code, _, err = cli("run", "baseline", "--set", reward, "--out", tmp_path / "out")
    assert (code, (tmp_path / "out").exists()) == (2, False)
    assert "nan" in err.lower()


def test_a_folder_with_someone_elses_report_is_left_alone(cli, tmp_path):
    (tmp_path / "report.md").write_text("mine")
    code, _, _ = cli("run", "baseline", "--out", tmp_path)
    assert (code, contents(tmp_path)) == (2, {tmp_path / "report.md": b"mine"})


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["list", "--json"]])
def test_help_and_list_import_no_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "rolloutbench", *words]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imported
    assert " torch" not in imported


def test_list_names_each_method_with_its_place_in_the_survey(cli):
    listing = json.loads(cli("list", "--json")[1])
    tailsieve = next(method for method in listing["methods"] if method["name"] == "tailsieve")
    assert (tailsieve["bottleneck"], tailsieve["lever"]) == ("long-tail generation", "system")
    assert "tiny" in [workload["name"] for workload in listing["workloads"]]


def test_a_pilot_can_have_seeds_of_its_own(cli, tmp_path):
    words = ["run", "baseline", "--seeds", 2, "--first-seed", 100, "--dry-run"]
    code, out, _ = cli(*words, "--out", tmp_path / "pilot")
    assert (code, re.findall(r"seed (\d+)", out)) == (0, ["100", "101"])
