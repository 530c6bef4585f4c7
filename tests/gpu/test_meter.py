import time
from contextlib import closing
from importlib.util import find_spec

import torch

from rolloutbench.workers.meter import Meter

MIB = 2**20


def test_the_meter_sees_the_memory_and_the_work_of_this_process(real_device):
    device = real_device
    square = torch.ones(1024, 1024, device=device)
    with closing(Meter()) as meter:
        meter.start()
        idle = meter.read().peak_memory_bytes
        block = torch.ones(256 * MIB, dtype=torch.uint8, device=device)
        end = time.monotonic() + 2
        while time.monotonic() < end:
            (square @ square).sum().item()
        del block
        usage = meter.read()
    assert usage.peak_memory_bytes - idle > 200 * MIB
    whole_gpu = device == "cuda" and "MIG" not in torch.cuda.get_device_name()
    if whole_gpu and find_spec("pynvml"):
        assert 0 < usage.utilisation <= 1
        assert 2 < usage.energy_j < 6000  # between 1 W and 3 kW
    else:
        assert (usage.utilisation, usage.energy_j) == (None, None)
