"""A worker as a Ray actor. It shares no file, no memory and no clock with the coordinator."""

import os
import shutil
import tempfile
import threading
import warnings
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import psutil
import ray

import rolloutbench
from rolloutbench.errors import InputError
from rolloutbench.ports import Weights
from rolloutbench.workers.calls import Failure


class ObjectStore:
    """Weights travel as one array, which Ray keeps in shared memory and moves between nodes."""

    def __init__(self) -> None:
        self._held: dict[int, Any] = {}
        self._folder = Path(tempfile.mkdtemp(prefix="rolloutbench-"))
        self._fetched: dict[str, Path] = {}

    def reserve(self, slots: int, like: Weights) -> None:
        """Ray finds the room."""

    def put(self, slot: int, weights: Weights) -> Any:
        import torch

        flat = torch.cat([tensor.detach().flatten().cpu() for tensor in weights.values()])
        self._held[slot] = ray.put(flat.numpy())
        return self._held[slot]

    def get(self, handle: Any, like: Weights) -> Weights:
        import torch

        from rolloutbench.workers.stores import shaped

        with warnings.catch_warnings(action="ignore"):  # read-only, and only read
            return shaped(torch.from_numpy(ray.get(handle)), like)

    def fetch(self, offered: Any) -> Path:
        """A file is written over the last one. A folder is written once, and stays."""
        if not isinstance(offered, Mapping):
            path = self._folder / "snapshot"
            path.unlink(missing_ok=True)  # tensors may still map the old one
            path.write_bytes(ray.get(offered))
            return path
        key = "".join(reference.hex() for reference in offered.values())
        if key not in self._fetched:
            self._fetched[key] = Path(tempfile.mkdtemp(dir=self._folder))
            for name, reference in offered.items():
                (self._fetched[key] / name).write_bytes(ray.get(reference))
        return self._fetched[key]

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def open_nccl(address: str) -> None:
    """Puts NCCL on the interface that holds this node's address, unless the user has named one."""
    named = os.environ.get("NCCL_SOCKET_IFNAME", "")
    if ip_address(address).is_loopback or named not in ("", "lo", "=lo"):
        return
    interfaces = psutil.net_if_addrs().items()
    own = [name for name, held in interfaces if any(each.address == address for each in held)]
    if named or not own:
        raise InputError(
            f"NCCL would not reach the Ray node at {address}; before `ray start`, set "
            "NCCL_SOCKET_IFNAME on every node to the interface that joins them"
        )
    os.environ["NCCL_SOCKET_IFNAME"] = f"={own[0]}"  # without the sign, it is a prefix


class Actor:
    def __init__(self, index: int, environment: Mapping[str, str], host: str | None) -> None:
        os.environ.update(environment)
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        self._outbox: SimpleQueue[Any] = SimpleQueue()
        self._early: dict[int, Any] = {}
        self._next, self._lock = 0, threading.Lock()
        self._store = ObjectStore()
        address = host or ray.util.get_node_ip_address()
        self._has_gpu = bool(ray.get_gpu_ids())
        threading.Thread(target=self._serve, args=(index, address), daemon=True).start()

    def version(self) -> str:
        return rolloutbench.__version__

    def deliver(self, number: int, message: Any) -> None:
        """An actor that runs calls at once does not keep their order, so they come numbered."""
        with self._lock:
            self._early[number] = message
            while self._next in self._early:
                self._inbox.put(self._early.pop(self._next))
                self._next += 1

    def collect(self) -> list[Any]:
        messages = [self._outbox.get()]
        while not self._outbox.empty():
            messages.append(self._outbox.get())
        return messages

    def tidy(self) -> None:
        self._store.remove()

    def _serve(self, index: int, address: str) -> None:
        try:
            from rolloutbench.workers.mailbox import Mailbox
            from rolloutbench.workers.worker import Worker

            if self._has_gpu:
                open_nccl(address)
            Mailbox(Worker(index, self._store, address), self._outbox.put).serve(self._inbox)
        except Exception as error:
            self._outbox.put(Failure.of(error))
