"""What this process's devices used between two moments. The GPU side has not been run."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SAMPLE_EVERY_S = 0.5


@dataclass(frozen=True, slots=True)
class Usage:
    """None is unknown."""

    peak_memory_bytes: int | None = None  # of the fullest GPU, or of the process on a CPU
    utilisation: float | None = None  # the share of the time in which a kernel ran, 0 to 1
    energy_j: float | None = None


class Meter:
    """`read` covers the time since the last `start`, and may be called again and again."""

    def __init__(self) -> None:
        self._source: _Host | _Gpus | None = None

    def start(self) -> None:
        import torch

        self.close()
        self._source = _Gpus(torch.cuda) if torch.cuda.is_available() else _Host()

    def read(self) -> Usage:
        return self._source.read() if self._source else Usage()

    def hold(self, held: bool) -> None:
        """Energy and utilisation leave out what is done meanwhile. The peak of memory does not."""
        if isinstance(self._source, _Gpus):
            self._source.hold(held)

    def close(self) -> None:
        if isinstance(self._source, _Gpus):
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


class _Gpus:
    """All that the process sees, which under tensor parallelism is several.

    NVML counts whole devices, other processes included. It keeps no peak and no mean, so a thread
    samples it. Without it there is only torch's own memory.
    """

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        cuda.empty_cache()  # or a run would be charged what an earlier one left cached
        cuda.reset_peak_memory_stats()
        uuids = [cuda.get_device_properties(index).uuid for index in range(cuda.device_count())]
        self._nvml, self._handles = _open(uuids)
        self._peak, self._busy = 0, list[int]()
        self._first_energy_mj = self._energy_mj()
        self._held_at_mj: int | None = None
        self._closed = threading.Event()
        self._sampler = threading.Thread(target=self._sample, name="meter", daemon=True)
        if self._nvml:
            self._sampler.start()

    def read(self) -> Usage:
        # torch's own mark also holds a peak that fell between two samples.
        peak = max(self._peak, self._memory(), self._cuda.max_memory_reserved())
        busy, first, last = list(self._busy), self._first_energy_mj, self._energy_mj()
        return Usage(
            peak or None,
            sum(busy) / len(busy) / 100 if busy else None,
            # The counter moves in steps, so a short span can show nothing.
            (last - first) / 1000 if first and last > first else None,
        )

    def hold(self, held: bool) -> None:
        now_mj = self._energy_mj()
        if self._held_at_mj is not None:
            self._first_energy_mj += now_mj - self._held_at_mj
        self._held_at_mj = now_mj if held else None

    def close(self) -> None:
        self._closed.set()
        if self._nvml:
            self._sampler.join()
            with suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()

    def _sample(self) -> None:
        while not self._closed.wait(SAMPLE_EVERY_S):
            self._peak = max(self._peak, self._memory())
            if self._held_at_mj is None:
                self._busy += [rates.gpu for rates in self._ask("nvmlDeviceGetUtilizationRates")]

    def _memory(self) -> int:
        """As nvidia-smi shows it. The first version of this call adds the driver's own reserve."""
        readings = self._ask("nvmlDeviceGetMemoryInfo", self._nvml and self._nvml.nvmlMemory_v2)
        return max((memory.used for memory in readings), default=0)

    def _energy_mj(self) -> int:
        return sum(self._ask("nvmlDeviceGetTotalEnergyConsumption"))

    def _ask(self, query: str, *arguments: object) -> list[Any]:
        """Of every GPU, or of none if one lacks the counter, as MIG slices and older GPUs do."""
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                return [getattr(self._nvml, query)(each, *arguments) for each in self._handles]
        return []


def _open(uuids: Sequence[object]) -> tuple[Any, list[Any]]:
    """By UUID, as NVML ignores CUDA_VISIBLE_DEVICES and numbers the GPUs in its own order."""
    try:
        import pynvml
    except ImportError:
        return None, []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for prefix in ("GPU-", "MIG-"):
            with suppress(pynvml.NVMLError):
                return pynvml, [pynvml.nvmlDeviceGetHandleByUUID(f"{prefix}{id}") for id in uuids]
        pynvml.nvmlShutdown()
    return None, []
