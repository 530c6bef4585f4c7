import json
from unittest.mock import PropertyMock

import pytest

from rolloutbench.workers.device import Device


@pytest.mark.slow
def test_an_emulated_study_trains_evaluates_and_probes_on_the_device(
    device, cli, tmp_path, monkeypatch
):
    name = PropertyMock(return_value=device)
    monkeypatch.setattr(Device, "name", name, raising=False)
    job = ["run", "protocol-3", "--method", "tailsieve", "--clock", "virtual", "--devices", "2"]
    sizes = ["data.train_limit=4", "data.eval_limit=4", "rollout.prompts_per_step=4"]
    sizes += ["rollout.group_size=4", "rollout.max_new_tokens=16"]
    short = ["--steps", "1", "--seeds", "1", *(f"--set={each}" for each in sizes)]
    code, _, err = cli(*job, *short, "--out", tmp_path)
    assert (code, name.called) == (0, True), err
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert len(summary["arms"]) == 4
    assert all(arm["runs"][0]["tokens"]["trained"] for arm in summary["arms"].values())
    drifts = summary["findings"]["acceptance"]
    assert drifts[0]["kl"] == pytest.approx(0, abs=1e-6)
    assert drifts[-1]["kl"] > 1e-5
    assert 0 < drifts[0]["acceptance"] < 1
