import json
import shutil
from pathlib import Path

import pytest

from rolloutbench.config import load_workload
from rolloutbench.record.reader import read_run_info
from rolloutbench.virtual.profile import GENERATION, load_profile

FORMAT_1 = Path(__file__).parents[1] / "virtual" / "profile-format-1.toml"
SMALL = [
    *("--clock", "virtual", "--seeds", "1", "--steps", "3", "--set", "train.eval_every=0"),
    *("--set", "rollout.prompts_per_step=4", "--set", "rollout.max_new_tokens=16"),
]


@pytest.mark.slow
def test_a_workload_with_no_profile_calibrates_and_its_study_keeps_the_result(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("rolloutbench.run.calibration.MAX_STEPS", 2)
    model = shutil.copytree(load_workload("tiny").model_source, tmp_path / "model")
    out = tmp_path / "out"
    code, _, err = cli("run", "baseline", *SMALL, "--set", f"model={model}", "--out", out)
    assert (code, "calibrates its own" in err) == (0, True)
    costs = load_profile(str(out / "profile.toml")).device["cpu"]
    # In so short a fit, one stall can move the time from one of these costs to another.
    assert sum(getattr(costs, name) for name in GENERATION) > 1e-6
    assert json.loads((out / "summary.json").read_text())["mode"] == "emulated"


def test_calibrate_does_not_overwrite_what_is_not_a_profile(cli, tmp_path):
    (tmp_path / "notes.toml").write_text("mine = 1")
    code, _, _ = cli("calibrate", "--out", tmp_path / "notes.toml")
    assert (code, (tmp_path / "notes.toml").read_text()) == (2, "mine = 1")


def test_areal_hex_runs_on_mixed_devices_for_no_more_than_the_baselines_price(cli, tmp_path):
    text = FORMAT_1.read_text()
    wide = text[text.index("[device") :].replace('"cpu"', "wide").replace("6e-05", "6e-03")
    (tmp_path / "mixed.toml").write_text(f"{text}\n{wide}")
    words = [
        "--profile",
        tmp_path / "mixed.toml",
        "--set",
        "prices.cpu=2",
        "--set",
        "prices.wide=1",
    ]
    out = tmp_path / "out"
    code, *_ = cli(
        "run", "speedup", "--method", "areal-hex", *SMALL, *words, "--devices", 4, "--out", out
    )
    assert code == 0
    devices = read_run_info(out / "areal-hex" / "seed-0").devices
    assert set(devices) == {"cpu", "wide"}
    assert 2 * devices.count("cpu") + devices.count("wide") == 2 * 4
    gains = json.loads((out / "summary.json").read_text())["arms"]["areal-hex"]["gains"]
    assert gains["money"]["ratio"] == pytest.approx(gains["step"]["ratio"])
    assert gains["device_seconds"]["ratio"] < gains["step"]["ratio"]
