"""The host's meter for real. The GPU's arithmetic is tested on made-up readings."""

import mmap
import sys
import threading
from types import SimpleNamespace
from unittest.mock import create_autospec

import psutil
import pytest
import torch

from rolloutbench.workers import meter
from rolloutbench.workers.meter import Meter, Usage

MIB = 2**20


def test_nothing_is_known_before_the_start():
    assert Meter().read() == Usage(None, None, None)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_peak_of_resident_memory_outlasts_the_memory_and_not_the_next_start(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    host = Meter()
    host.start()
    before = psutil.Process().memory_info().rss
    with mmap.mmap(-1, 200 * MIB, mmap.MAP_PRIVATE) as block:  # the heap may be resident already
        block[::4096] = b"x" * (200 * MIB // 4096)
    usage = host.read()
    assert usage.peak_memory_bytes == pytest.approx(before + 200 * MIB, abs=30 * MIB)
    assert (usage.utilisation, usage.energy_j) == (None, None)
    host.start()
    assert host.read().peak_memory_bytes < before + 100 * MIB


@pytest.fixture
def gpu(monkeypatch):
    """A meter in a process whose torch speaks of a GPU."""
    for name, value in {
        "is_available": True,
        "empty_cache": None,
        "reset_peak_memory_stats": None,
        "device_count": 1,
        "get_device_properties": SimpleNamespace(uuid="1234-abcd"),
        "max_memory_reserved": 5 * MIB,
    }.items():
        stand_in = create_autospec(getattr(torch.cuda, name), return_value=value)
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(meter, "SAMPLE_EVERY_S", 0.001)
    each = Meter()
    yield each
    each.close()


@pytest.fixture
def nvml(monkeypatch):
    """The real library's signatures and errors, over no driver."""
    real = pytest.importorskip("pynvml")
    names = [name for name in dir(real) if name.startswith("nvmlDeviceGet")]
    wanted = ("HandleByUUID", "MemoryInfo", "UtilizationRates", "TotalEnergyConsumption")
    made = SimpleNamespace(NVMLError=real.NVMLError, lacking=real.NVMLError_NotSupported())
    made.nvmlMemory_v2 = real.nvmlMemory_v2
    for name in ["nvmlInit", "nvmlShutdown", *(n for n in names if n.endswith(wanted))]:
        setattr(made, name, create_autospec(getattr(real, name), side_effect=made.lacking))
    made.nvmlInit.side_effect = made.nvmlDeviceGetHandleByUUID.side_effect = None
    monkeypatch.setitem(sys.modules, "pynvml", made)
    return made


def test_readings_become_a_peak_a_mean_and_joules(gpu, nvml):
    busy, used, drained = [100, 50, 0], [7, 9, 8], threading.Event()

    def rates(_):
        if not busy:
            drained.set()
            raise nvml.lacking
        return SimpleNamespace(gpu=busy.pop())

    nvml.nvmlDeviceGetUtilizationRates.side_effect = rates
    nvml.nvmlDeviceGetMemoryInfo.side_effect = lambda *_: SimpleNamespace(
        used=MIB * (used.pop() if used else 1)
    )
    nvml.nvmlDeviceGetTotalEnergyConsumption.side_effect = [1_000_000, 1_012_500]
    gpu.start()
    assert drained.wait(30)
    assert gpu.read() == Usage(9 * MIB, 0.5, 12.5)
    nvml.nvmlDeviceGetHandleByUUID.assert_called_once_with("GPU-1234-abcd")
    gpu.close()
    assert "meter" not in [thread.name for thread in threading.enumerate()]


def test_a_worker_with_two_gpus_is_charged_for_both_without_the_drivers_reserve(gpu, nvml):
    torch.cuda.device_count.return_value = 2
    torch.cuda.get_device_properties.side_effect = lambda index: SimpleNamespace(uuid=index)
    nvml.nvmlDeviceGetHandleByUUID.side_effect = lambda uuid: uuid
    nvml.nvmlDeviceGetMemoryInfo.side_effect = lambda handle, version=None: SimpleNamespace(
        used=MIB * ({"GPU-0": 20, "GPU-1": 30}[handle] + (0 if version else 500))
    )
    nvml.nvmlDeviceGetTotalEnergyConsumption.side_effect = [1000, 5000, 3000, 9000]
    gpu.start()
    assert gpu.read() == Usage(30 * MIB, None, 6.0)


def test_energy_spent_while_the_clock_stands_is_not_the_runs(gpu, nvml):
    nvml.nvmlDeviceGetTotalEnergyConsumption.side_effect = [1000, 3000, 50_000, 54_000]
    gpu.start()
    gpu.hold(True)
    gpu.hold(False)
    assert gpu.read().energy_j == 2 + 4


def test_a_peak_between_two_samples_is_known_from_torch(gpu, nvml):
    nvml.nvmlDeviceGetMemoryInfo.side_effect = lambda *_: SimpleNamespace(used=MIB)
    gpu.start()
    assert gpu.read().peak_memory_bytes == 5 * MIB


def test_a_counter_that_is_lacking_or_has_not_moved_is_unknown(gpu, nvml):
    nvml.nvmlDeviceGetTotalEnergyConsumption.side_effect = [1_000_000, 1_000_000]
    gpu.start()
    assert gpu.read() == Usage(5 * MIB, None, None)


@pytest.mark.parametrize("library", ["as installed", "absent"])
def test_without_nvml_only_torchs_own_peak_is_known(gpu, monkeypatch, library):
    if library == "absent":
        monkeypatch.setitem(sys.modules, "pynvml", None)
    gpu.start()  # no driver knows this UUID
    assert gpu.read() == Usage(5 * MIB, None, None)
