import json
import os
import subprocess
import sys
from importlib import metadata

import pytest

from rolloutbench.config import load_workload
from rolloutbench.engines.vllm import support
from rolloutbench.errors import InputError
from rolloutbench.loop.arm import ArmConfig
from rolloutbench.methods import registry
from rolloutbench.ports import Capability


def have(monkeypatch, **versions):
    def version(name):
        if name not in versions:
            raise metadata.PackageNotFoundError(name)
        return versions[name]

    monkeypatch.setattr(metadata, "version", version)


def test_a_missing_extra_is_named(monkeypatch):
    have(monkeypatch)
    assert not support.installed()
    with pytest.raises(InputError, match=r'pip install "\.\[vllm\]"'):
        support.require()


@pytest.mark.parametrize("version", ["0.9.2", "0.31.1", "0.36.0rc1", "1.32.0", "dev"])
def test_an_unsupported_version_is_told_what_to_install(monkeypatch, version):
    have(monkeypatch, vllm=version)
    with pytest.raises(InputError, match=rf'vLLM {version} .* "vllm>=0.32,<0.36"'):
        support.require()


@pytest.mark.parametrize("version", ["0.32.0", "0.32.1+cu130", "0.35.0"])
def test_a_supported_version_passes(monkeypatch, version):
    have(monkeypatch, vllm=version)
    support.require()
    assert support.installed()


def test_only_a_gpu_drafts_and_never_from_a_requests_history():
    assert support.capabilities(True) - support.capabilities(False) == {Capability.OWN_DRAFTS}
    assert support.capabilities(True).isdisjoint({Capability.DRAFTS, Capability.DRAFT_MODEL})


@pytest.mark.parametrize("method", ["history-draft", "tailsieve+history-draft"])
def test_a_gpu_takes_the_arms_of_protocol_3_and_drafts_at_one_depth_in_both(method):
    arm, devices = (
        ArmConfig("arm", load_workload("tiny"), tuple(registry.parse(method))),
        ["GPU"] * 2,
    )
    arm.on(devices).require(support.capabilities(on_gpu=True), "vllm")
    assert arm.on(devices).plan.engine.draft_depth == 4
    with pytest.raises(InputError, match="use --engine torch"):
        arm.on(devices).require(support.capabilities(on_gpu=False), "vllm")


def test_telemetry_is_off_and_the_address_local_before_vllm_can_be_imported():
    code = (
        "import json, os, sys, rolloutbench.engines.vllm.support\n"
        "print(json.dumps([dict(os.environ), sorted({'vllm', 'torch'} & set(sys.modules))]))"
    )
    bare = {name: value for name, value in os.environ.items() if not name.startswith("VLLM_")}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=bare | {"VLLM_NO_USAGE_STATS": "0", "VLLM_HOST_IP": ""},
        capture_output=True,
        check=True,
    )
    variables, imported = json.loads(done.stdout)
    assert (variables["VLLM_NO_USAGE_STATS"], variables["VLLM_HOST_IP"]) == ("1", "127.0.0.1")
    assert imported == []
