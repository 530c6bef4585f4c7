"""The rules that the fake device copies. On a GPU, this holds them against CUDA's own."""

import pytest
import torch

MIXED = {
    "sum": lambda there, host: there + host,
    "in place": lambda there, host: host.add_(there),
    "product": lambda there, host: there @ host,
    "join": lambda there, host: torch.cat([there, host]),
    "gather": lambda there, host: there.index_select(0, host.long()),
    "index into the host": lambda there, host: host[there.long()],
    "numpy": lambda there, host: there.numpy(),
}


@pytest.mark.parametrize("mix", MIXED.values(), ids=MIXED)
def test_tensors_of_the_device_and_the_host_do_not_mix(device, mix):
    if device == "cpu":
        pytest.skip("the CPU is the host")
    with pytest.raises((AssertionError, RuntimeError, TypeError)):
        mix(torch.ones(2, device=device), torch.ones(2))


def test_scalars_copies_and_host_indices_are_let_in(device):
    there = torch.arange(3.0, device=device) * torch.tensor(2.0)
    there[:1].copy_(torch.tensor([7.0]))
    assert there.device.type == device
    assert torch.empty(2).copy_(there[torch.tensor([2, 0])]).tolist() == [4.0, 7.0]
