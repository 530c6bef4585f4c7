import json

import pytest

from rolloutbench import engines
from rolloutbench.engines import registry
from rolloutbench.errors import InputError

TOY = """
from rolloutbench.engines.base import EngineKind
from rolloutbench.ports import EMBEDDED

def start(workload, stop_ids, device):
    from rolloutbench.engines.embedded.host import EmbeddedHost

    host = EmbeddedHost(workload, stop_ids, device)
    host.drafter = "the toy's own"
    return host

ENGINE = EngineKind("toy", start, lambda on_gpu: EMBEDDED)
"""


def test_a_new_folder_is_an_engine(tmp_path, monkeypatch):
    with pytest.raises(InputError, match='unknown engine "toy": choose from torch, vllm'):
        registry.find("toy")
    (tmp_path / "toy_folder").mkdir()
    (tmp_path / "toy_folder" / "__init__.py").write_text(TOY)
    monkeypatch.setattr(engines, "__path__", [*engines.__path__, str(tmp_path)])
    assert registry.find("toy").name == "toy"


@pytest.mark.slow
def test_an_installed_engine_serves_a_real_run(cli, tmp_path, monkeypatch):
    (tmp_path / "toy_engine.py").write_text(TOY)
    (info := tmp_path / "toy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rolloutbench.engines]\ntoy = toy_engine:ENGINE\n")
    monkeypatch.syspath_prepend(tmp_path)
    small = ["--seeds", 1, "--steps", 1, "--devices", 1, "--set", "train.eval_every=0"]

    code, _, err = cli("run", "baseline", "--engine", "toy", *small, "--out", tmp_path / "out")

    assert code == 0, err
    run = json.loads((tmp_path / "out" / "baseline" / "seed-0" / "run.json").read_text())
    assert (run["engine"], run["drafter"]) == ("toy", "the toy's own")
