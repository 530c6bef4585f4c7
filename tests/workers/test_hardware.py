"""torch's count of GPUs, before and after CUDA starts, on machines that this one stands in for."""

import json

import pytest
import torch

from rolloutbench.doctor import probe
from rolloutbench.doctor.facts import MARK
from rolloutbench.workers import hardware

TOO_OLD = "The NVIDIA driver on your system is too old (found version 11040)."


@pytest.fixture(params=[RuntimeError, torch.cuda.DeferredCudaCallError])
def old_driver(request, monkeypatch):
    def start():
        raise request.param(f"{TOO_OLD}\nPlease update your GPU driver.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)


@pytest.mark.parametrize("words", [["run", "baseline"], ["calibrate"]])
def test_an_old_driver_gets_one_message_with_the_mend(old_driver, cli, tmp_path, words):
    code, _, err = cli(*words, "--out", tmp_path / "out")
    assert code == 2
    assert all(part in err for part in (TOO_OLD, "Update the driver", 'CUDA_VISIBLE_DEVICES=""'))
    assert not (tmp_path / "out").exists()


def test_doctor_names_an_old_driver_and_goes_on(old_driver, capsys):
    probe.main([])
    said = [json.loads(line) for line in capsys.readouterr().out.split(MARK)[1:]]
    assert {"gpu_problem": TOO_OLD} in said
    assert said[-1] == {"shapes": {}}


def test_only_the_gpus_that_cuda_can_use_are_counted(monkeypatch):
    started = []
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: started.append(True))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1 if started else 4)
    monkeypatch.setattr(torch.cuda, "get_device_name", ["A100 MIG 3g.40gb"].__getitem__)
    assert hardware.gpus() == ["A100 MIG 3g.40gb"]
