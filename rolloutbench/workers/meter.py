"""What this process's device used between two moments. The GPU side has not been run."""

import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SAMPLE_EVERY_S = 0.5


@dataclass(frozen=True, slots=True)
class Usage:
    """None is unknown."""

    peak_memory_bytes: int | None = None
    utilisation: float | None = None  # the share of the time in which a kernel ran, 0 to 1
    energy_j: float | None = None


class Meter:
    """`read` covers the time since the last `start`, and may be called again and again."""

    def __init__(self) -> None:
        self._source: _Host | _Gpu | None = None

    def start(self) -> None:
        import torch

        self.close()
        self._source = _Gpu(torch.cuda) if torch.cuda.is_available() else _Host()

    def read(self) -> Usage:
        return self._source.read() if self._source else Usage()

    def close(self) -> None:
        if isinstance(self._source, _Gpu):
            self._source.close()
        self._source = None


class _Host:
    """Linux's high-water mark of resident memory."""

    def __init__(self) -> None:
        self._floor = 0
        try:
            Path("/proc/self/clear_refs").write_text("5")  # lowers the mark to the present size
        except OSError:
            self._floor = _high_water() or 0  # a mark no higher than this is an earlier run's

    def read(self) -> Usage:
        peak = _high_water()
        return Usage(peak if peak and peak > self._floor else None)


def _high_water() -> int | None:
    with suppress(OSError):
        if found := re.search(rb"^VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes(), re.M):
            return int(found[1]) * 1024
    return None


class _Gpu:
    """NVML counts the whole device, other processes included. Without it, torch's own memory.

    NVML keeps no peak and no mean, so a thread samples it.
    """

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        cuda.empty_cache()  # or a run would be charged what an earlier one left cached
        cuda.reset_peak_memory_stats()
        self._nvml, self._handle = _open(cuda.get_device_properties(cuda.current_device()).uuid)
        self._peak, self._busy = 0, list[int]()
        self._first_energy = self._energy_mj()
        self._closed = threading.Event()
        self._sampler = threading.Thread(target=self._sample, name="meter", daemon=True)
        if self._nvml:
            self._sampler.start()

    def read(self) -> Usage:
        peak = max(self._peak, self._memory()) or self._cuda.max_memory_reserved()
        busy, first, last = list(self._busy), self._first_energy, self._energy_mj()
        # The energy counter moves in steps, so a short span can show nothing.
        counted = first is not None and last is not None and last > first
        return Usage(
            peak or None,
            sum(busy) / len(busy) / 100 if busy else None,
            (last - first) / 1000 if counted else None,
        )

    def close(self) -> None:
        self._closed.set()
        if self._nvml:
            self._sampler.join()
            with suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()

    def _sample(self) -> None:
        while not self._closed.wait(SAMPLE_EVERY_S):
            self._peak = max(self._peak, self._memory())
            if rates := self._ask("nvmlDeviceGetUtilizationRates"):
                self._busy.append(rates.gpu)

    def _memory(self) -> int:
        memory = self._ask("nvmlDeviceGetMemoryInfo")
        return memory.used if memory else 0

    def _energy_mj(self) -> Any:
        return self._ask("nvmlDeviceGetTotalEnergyConsumption")

    def _ask(self, query: str) -> Any:
        """None where the device lacks the counter, as MIG slices and older GPUs do."""
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                return getattr(self._nvml, query)(self._handle)
        return None


def _open(uuid: object) -> tuple[Any, Any]:
    """By UUID, as NVML ignores CUDA_VISIBLE_DEVICES and numbers the GPUs in its own order."""
    try:
        import pynvml
    except ImportError:
        return None, None
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for prefix in ("GPU-", "MIG-"):
            with suppress(pynvml.NVMLError):
                return pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"{prefix}{uuid}")
        pynvml.nvmlShutdown()
    return None, None
