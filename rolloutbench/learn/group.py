"""The process group of the learners of a run. Its NCCL side has not been run.

It is never torch's default group. An in-process vLLM takes the default group for its own world if
there is one, makes one of a single rank if there is none, and destroys it when it shuts down.
Torch has no public way to do without, so its private names are used here, and only here.
"""

import ipaddress
import os
import socket
from collections.abc import Iterable
from datetime import timedelta
from itertools import count
from typing import Any, cast

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _register_process_group, _unregister_process_group
from torch.distributed.device_mesh import DeviceMesh

from rolloutbench.errors import RunError

JOIN_TIMEOUT = timedelta(minutes=10)  # the other ranks may still be loading the model
COLLECTIVE_TIMEOUT = timedelta(minutes=30)

_serials = count()


class ProcessGroup:
    """Rank 0 listens at `address`, and on no other interface."""

    def __init__(
        self, rank: int, world: int, address: tuple[str, int], device: torch.device
    ) -> None:
        self.rank, self.world, self.device = rank, world, device
        self._name = cast(Any, f"rolloutbench-learner-{next(_serials)}")
        try:
            self._group = _join(rank, world, address, device)
        except (OSError, dist.DistError) as error:
            cause = str(error).partition("\n")[0]
            raise RunError(
                f"learner {rank} of {world} cannot meet the others at {address[0]}:{address[1]} "
                f"({cause}); check that the port is free and that the machines reach one another"
            ) from None
        self._group._set_group_name(self._name)
        _register_process_group(self._name, self._group)
        self.mesh = DeviceMesh(device.type, list(range(world)), _init_backend=False, _rank=rank)
        self.mesh._dim_group_names = [self._name]

    def gather(self, tensor: torch.Tensor) -> torch.Tensor:
        """Every rank's tensor, all of one shape, joined along the first dimension."""
        joined = tensor.new_empty((self.world * len(tensor), *tensor.shape[1:]))
        self._group._allgather_base(joined, tensor).wait()
        return joined

    def sum(self, tensors: Iterable[torch.Tensor]) -> None:
        """Over the ranks, in place. Every rank ends with the same bits."""
        for work in [self._group.allreduce([tensor]) for tensor in tensors]:
            work.wait()

    def values(self, value: float) -> list[float]:
        return self.gather(torch.tensor([value], dtype=torch.float64, device=self.device)).tolist()

    def close(self) -> None:
        _unregister_process_group(self._name)
        self._group.shutdown()


def _join(rank: int, world: int, address: tuple[str, int], device: torch.device) -> Any:
    family, _, _, _, target = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect(target)  # sends nothing; it picks the interface that leads there
        own = route.getsockname()[0]
    # Left to itself, the store listens on every interface.
    listener = socket.create_server(target, family=family).detach() if rank == 0 else None
    store = dist.TCPStore(
        str(target[0]), address[1], world, rank == 0, JOIN_TIMEOUT, master_listen_fd=listener
    )
    options: Any
    backend: Any
    if device.type == "cuda":
        if ipaddress.ip_address(own).is_loopback:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        options = dist.ProcessGroupNCCL.Options()
        options._timeout = COLLECTIVE_TIMEOUT
        kind = dist.ProcessGroup.BackendType.NCCL
        backend = dist.ProcessGroupNCCL(store, rank, world, options)
    else:
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()
        options._timeout = COLLECTIVE_TIMEOUT
        options._devices = [gloo.create_device(hostname=own)]
        kind = dist.ProcessGroup.BackendType.GLOO
        backend = gloo(store, rank, world, options)
    backend._set_sequence_number_for_group()
    group = dist.ProcessGroup(store, rank, world)
    group._set_default_backend(kind)
    group._register_backend(torch.device(device.type), kind, backend)
    return group
