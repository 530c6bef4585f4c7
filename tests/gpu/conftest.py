"""These tests need one CUDA device, and no network, vLLM or Ray. Without one they skip.

ROLLOUTBENCH_TEST_DEVICE=cuda makes a missing GPU a failure instead.
ROLLOUTBENCH_TEST_DEVICE=fake runs them on `fake_device`, and =cpu on the plain CPU.
"""

import os

import pytest
import torch

from tests.gpu import fake_device


@pytest.fixture(scope="session")
def device():
    named = os.environ.get("ROLLOUTBENCH_TEST_DEVICE")
    if not named and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if named == "cuda" and not torch.cuda.is_available():
        pytest.fail("torch sees no CUDA device; `rolloutbench doctor` says why", pytrace=False)
    if named == fake_device.NAME:
        fake_device.register()
    return named or "cuda"


@pytest.fixture(scope="session")
def real_device(device):
    """For what the fake device lacks: collectives, memory of its own, and other processes."""
    return "cpu" if device == fake_device.NAME else device
