"""How weights and gradients get from one worker to another, and files to a worker."""

import mmap
import os
from pathlib import Path
from typing import Any, NewType, Protocol, cast

import torch

from rolloutbench.ports import Weights
from rolloutbench.weights import copy_weights

# Each is whatever its store needs, and only that store looks inside.
Handle = NewType("Handle", object)  # of weights or gradients
Offered = NewType("Offered", object)  # a file or a folder


class Store(Protocol):
    def reserve(self, slots: int, like: Weights) -> None:
        """Make room in each slot for tensors as large as these."""

    def put(self, slot: int, weights: Weights) -> Handle:
        """A handle, which holds until the slot is written again."""

    def get(self, handle: Handle, like: Weights) -> Weights: ...

    def fetch(self, offered: Offered) -> Path:
        """What `WorkerGroup.offer` gave, as a path on this host."""


def shaped(flat: torch.Tensor, like: Weights) -> Weights:
    sizes = [tensor.numel() for tensor in like.values()]
    parts = flat[: sum(sizes)].split(sizes)
    return {name: part.view(like[name].shape) for name, part in zip(like, parts, strict=True)}


class SharedMemory:
    """One file that all local workers map. Only the pages that are written take memory."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def reserve(self, slots: int, like: Weights) -> None:
        dtype = next(iter(like.values())).dtype
        length = sum(tensor.numel() for tensor in like.values()) * dtype.itemsize * slots
        os.ftruncate(self._descriptor, length)
        memory = mmap.mmap(self._descriptor, length)
        self._slots = torch.frombuffer(memory, dtype=dtype).view(slots, -1)

    def put(self, slot: int, weights: Weights) -> Handle:
        copy_weights(weights, self.get(slot, weights))
        return Handle(slot)

    def get(self, handle: Any, like: Weights) -> Weights:
        return shaped(self._slots[handle], like)

    def fetch(self, offered: Offered) -> Path:
        return cast(Path, offered)
