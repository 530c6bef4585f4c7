import json
import os
import subprocess
import sys
import tomllib
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

from rolloutbench.config import load_workload
from rolloutbench.engines.vllm import speculation, support
from rolloutbench.errors import InputError
from rolloutbench.groups import Group, Spec
from rolloutbench.loop.arm import ArmConfig
from rolloutbench.loop.coordinator import first_view
from rolloutbench.methods import registry
from rolloutbench.ports import Capability
from rolloutbench.types import Prompt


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
    with pytest.raises(InputError, match=rf'vLLM {version} .* "vllm>=0.32.0,<=0.35.0"'):
        support.require()


@pytest.mark.parametrize("version", ["0.32.0", "0.32.1+cu130", "0.35.0"])
def test_a_supported_version_passes(monkeypatch, version):
    have(monkeypatch, vllm=version)
    support.require()
    assert support.installed()


def test_only_a_gpu_drafts_and_never_from_a_requests_history():
    assert support.capabilities(True) - support.capabilities(False) == {Capability.OWN_DRAFTS}
    assert support.capabilities(True).isdisjoint({Capability.DRAFTS, Capability.DRAFT_MODEL})


def test_the_extra_allows_only_the_versions_that_are_checked():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["vllm"] == [support.REQUIREMENT]
    minors = [int(version.split(".")[1]) for version in support.CHECKED]
    assert sorted(set(minors)) == list(range(minors[0], minors[-1] + 1))


@pytest.mark.parametrize(
    ("method", "pools", "depths"),
    [
        ("history-draft", {}, (4,)),
        ("tailsieve+history-draft", {}, (3, 4, 5)),
        ("tailsieve+history-draft", {"tail": 8}, (3, 4, 5, 8)),
    ],
)
def test_a_gpu_takes_the_arms_of_protocol_3_with_every_depth_they_may_ask(method, pools, depths):
    workload = load_workload("tiny", {"rollout.draft_depths": pools})
    arm = ArmConfig("arm", workload, tuple(registry.parse(method))).on(["GPU"] * 2)
    arm.require(support.capabilities(on_gpu=True), "vllm")
    assert arm.plan.engine.draft_depths == depths
    with pytest.raises(InputError, match="use --engine torch"):
        arm.require(support.capabilities(on_gpu=False), "vllm")


def test_the_workloads_depth_for_a_pool_stands_in_place_of_the_methods():
    workload = load_workload("tiny", {"rollout.draft_depths.tail": 8})
    stack = ArmConfig("arm", workload, tuple(registry.parse("tailsieve+history-draft"))).stack()
    view = replace(first_view(workload, ["GPU"] * 2, 0), backlog=1)
    groups = [Group(Prompt(0, (0,), "", ""), 0, 0, Spec(1), recalled=r) for r in (True, False)]
    specs = [stack.prepare(group, view) for group in groups]
    assert [(spec.pool, spec.draft.depth) for spec in specs] == [("tail", 8), ("bulk", 3)]


@pytest.mark.parametrize(
    ("version", "named", "method", "old_runner"),
    [
        ("0.33.0", None, "ngram", False),
        ("0.33.0", "suffix", "suffix", True),
        ("0.34.0", None, "suffix", False),  # which refuses to start with the older runner
        ("0.35.0", "mtp", "mtp", False),
    ],
)
def test_the_drafter_is_suffix_where_vllm_has_it(monkeypatch, version, named, method, old_runner):
    have(monkeypatch, vllm=version)
    workload = load_workload("tiny", {"vllm.speculation": named} if named else {})
    assert speculation.settings(workload, [4])["method"] == method
    assert speculation.needs_old_runner(workload) == old_runner


@pytest.mark.parametrize(
    ("key", "value", "mend"),
    [
        ("draft_model", "some/head", "a vllm.speculation that has a model"),
        ("speculation_options.num_speculative_tokens", 3, "set rollout.draft_depths instead"),
        ("speculation_options.rejection_sample_method", "fly", "does not sample from the policy"),
    ],
)
def test_drafter_settings_that_would_be_ignored_or_bend_the_policy_are_refused(key, value, mend):
    with pytest.raises(InputError, match=mend):
        load_workload("tiny", {f"vllm.{key}": value})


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
