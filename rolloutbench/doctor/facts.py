"""What the probe finds out, and how it is asked."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

TIMEOUT_S = 180
MARK = "rolloutbench-probe:"  # libraries write to standard output too


@dataclass(frozen=True)
class DeviceMemory:
    name: str
    memory_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class ModelShape:
    """A model's sizes."""

    parameters: int
    adapter_parameters: int  # for each unit of LoRA rank
    layers: int
    hidden: int
    intermediate: int
    cached: int  # numbers in the key-value cache, for each token and layer
    vocabulary: int
    context: int | None


@dataclass(frozen=True)
class ProbeResult:
    problem: str | None  # why nothing can be trained here
    cuda: str | None  # the version that torch was built for
    gpus: list[DeviceMemory]
    gpu_problem: str | None
    shapes: dict[str, ModelShape | str]  # by model; a string says why there is none


def gather(models: Sequence[str]) -> ProbeResult:
    """In another process, since a broken torch can crash or hang the one that imports it."""
    command = [sys.executable, "-P", "-m", "rolloutbench.doctor.probe"]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    asked = json.dumps(models).encode()
    try:
        done = subprocess.run(command, env=env, input=asked, capture_output=True, timeout=TIMEOUT_S)
        output, errors = done.stdout, done.stderr.decode(errors="replace").strip()
        # After a crash, the last line is a warning as often as it is the cause.
        raised = done.returncode == 1 and errors
        cause = _exception(errors) if raised else f"it ends Python with status {done.returncode}"
    except subprocess.TimeoutExpired as error:
        output, cause = error.stdout or b"", f"it gives no answer in {TIMEOUT_S} s"
    found: dict[str, Any] = {}
    for line in output.decode(errors="replace").splitlines():
        if line.startswith(MARK):
            found |= json.loads(line.removeprefix(MARK))
    stage = found.get("stage", "torch")
    shapes = found.get("shapes") or dict.fromkeys(models, f"{stage} does not work")
    return ProbeResult(
        None if "shapes" in found else f"{stage} does not work: {cause}",
        found.get("cuda"),
        [DeviceMemory(**each) for each in found.get("gpus", ())],
        found.get("gpu_problem"),
        {
            name: each if isinstance(each, str) else ModelShape(**each)
            for name, each in shapes.items()
        },
    )


def _exception(errors: str) -> str:
    """The first line after the last traceback's frames, which are indented."""
    lines = errors.rpartition("Traceback (most recent call last):")[2].splitlines()
    return next((line for line in lines if line[:1].strip()), errors)[:300]
