"""What the training process runs on. Nothing here imports torch or starts CUDA."""

import os
import platform
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import rolloutbench
from rolloutbench.record.schema import Provenance
from rolloutbench.workers import hardware

_TRAINING_LIBRARIES = ("torch", "transformers", "accelerate", "deepspeed", "peft", "trl", "vllm")


def rank_and_world() -> tuple[int, int | None]:
    """The world size is None outside a distributed job."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    # Without LOCAL_RANK, a cluster's scheduler may have set the other two to count nodes.
    if "LOCAL_RANK" in os.environ:
        with suppress(KeyError, ValueError):
            return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, None


def settle() -> None:
    """Wait for the kernels queued on each GPU that this process uses."""
    for cuda, index in _gpus_in_use():
        cuda.synchronize(index)


def gpu_name() -> str | None:
    names = dict.fromkeys(cuda.get_device_name(index) for cuda, index in _gpus_in_use())
    return " and ".join(names) or None


def describe() -> str:
    count = len(hardware.cores())
    processor = f"{count} core{'s' * (count != 1)} of {hardware._processor()}"
    return ", ".join(filter(None, [gpu_name(), processor]))


def provenance(machine: str) -> Provenance:
    versions = {"rolloutbench": rolloutbench.__version__, "python": platform.python_version()}
    for name in filter(sys.modules.__contains__, _TRAINING_LIBRARIES):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return Provenance(
        started_at=datetime.now(UTC).isoformat(timespec="seconds"),
        hardware=machine,
        platform=f"{platform.system()} {platform.machine()}",
        load=hardware.load_average(),
        cores=len(hardware.cores()),
        versions=versions,
        commit=None,
        data_digest=None,
    )


def _gpus_in_use() -> list[tuple[Any, int]]:
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return []
    # Synchronising a GPU that the process has not touched would create a context on it.
    return [(cuda, index) for index in range(cuda.device_count()) if cuda.memory_reserved(index)]
