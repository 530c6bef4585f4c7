"""What this machine has, and how it is shared among workers."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from rolloutbench.errors import InputError, first_line

CPU = "cpu"
DEFAULT_CPU_WORKERS = 2


@dataclass(frozen=True)
class Allocation:
    """Where one worker runs."""

    kind: str  # "cpu", or the GPU's name
    cores: tuple[int, ...]
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def gpu_count() -> int:
    """Raises torch's own error where CUDA cannot start.

    Until CUDA has started, torch asks NVML, which counts GPUs that CUDA may be unable to use.
    """
    import torch

    if torch.cuda.device_count():
        torch.cuda.init()
    return torch.cuda.device_count()


def gpus() -> list[str]:
    """The name of each GPU that this process may use."""
    import torch

    try:
        return [torch.cuda.get_device_name(index) for index in range(gpu_count())]
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        raise InputError(
            f"torch sees a GPU and cannot start CUDA ({first_line(error)}). This torch needs a "
            f"driver for CUDA {torch.version.cuda}, and nvidia-smi shows the newest that this "
            "driver supports. Update the driver, or install a torch that is built for it; "
            'CUDA_VISIBLE_DEVICES="" runs on the CPU'
        ) from None


def allocate(count: int, gpus_each: int = 1) -> list[Allocation]:
    """An equal share of the cores for each worker. Too few cores or GPUs are shared in turn."""
    usable, names = cores(), gpus()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = visible.split(",") if visible else [str(index) for index in range(len(names))]
    share = max(1, len(usable) // count)
    return [
        Allocation(
            names[worker * gpus_each % len(names)] if names else CPU,
            tuple(usable[(worker * share + i) % len(usable)] for i in range(share)),
            tuple(ids[(worker * gpus_each + i) % len(names)] for i in range(gpus_each) if names),
        )
        for worker in range(count)
    ]


def describe() -> str:
    names = gpus()
    parts = [f"{names.count(name)} x {name}" for name in dict.fromkeys(names)]
    count = len(cores())
    return ", ".join([*parts, f"{count} core{'s' * (count != 1)} of {_processor()}"])


def memory_bytes() -> tuple[int, int]:
    """The host's memory: all of it, and what is free."""
    ram = psutil.virtual_memory()
    total = ram.total
    for file in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's, in cgroup 2 and 1
        with suppress(OSError, ValueError):
            total = min(total, int(Path("/sys/fs/cgroup", file).read_text()))
    return total, min(ram.available, total)


def load_average() -> float | None:
    return os.getloadavg()[0] if hasattr(os, "getloadavg") else None


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
