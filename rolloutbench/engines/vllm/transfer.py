"""The three ways in which weights reach vLLM, each within its update protocol.

NCCL joins one sender to any number of replicas in other processes. The calls on one line below
block until all have been made, so the workers make them at the same time:

    in the learner's worker                       in each replica's worker
    sender = NcclSender(workload, group)          engine.join(group, place)  # 0, 1, ...
    sender.send(weights)                          engine.receive(version, keep_cache)
    sender.close()                                engine.leave()

Every replica of a group takes part in every `send`. NCCL allows one member to a GPU, so an engine
on the sender's own GPU stays outside and uses `load`.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch.multiprocessing.reductions import reduce_tensor
from vllm.distributed.weight_transfer import WeightTransferTrainerFactory
from vllm.distributed.weight_transfer.base import ParamMeta, WeightSource
from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo

from rolloutbench.config import Workload
from rolloutbench.engines.vllm import environment
from rolloutbench.engines.vllm.layout import WeightLayout
from rolloutbench.errors import RunError
from rolloutbench.ports import Weights

Update = dict[str, Any]  # what one call of vLLM's `update_weights` is given

IPC_TENSORS = 16  # in one call; bounds the memory that an update borrows on each GPU


def by_file(layout: WeightLayout, weights: Weights) -> Iterator[Update]:
    with tempfile.TemporaryDirectory(prefix="rolloutbench-") as folder:
        path = Path(folder, "weights.safetensors")
        try:
            # safetensors refuses tensors that share memory, as tied ones do.
            save_file({name: each.clone() for name, each in layout.tensors(weights, "cpu")}, path)
        except (OSError, SafetensorError) as error:
            raise RunError(
                f"{path}: the weights for vLLM could not be written ({error}); set TMPDIR to a "
                "folder with room for one copy of the model"
            ) from None
        yield {"path": str(path)}


def by_ipc(layout: WeightLayout, weights: Weights, gpus: int) -> Iterator[Update]:
    """A worker of vLLM opens only handles to its own GPU, so each GPU gets a copy.

    vLLM's own IPC sender would need a learner process on each of them.
    """
    uuids = [str(torch.cuda.get_device_properties(gpu).uuid) for gpu in range(gpus)]
    tensors = layout.tensors(weights, "cuda:0")
    while batch := dict(islice(tensors, IPC_TENSORS)):
        copies = [[each.to(f"cuda:{gpu}") for gpu in range(gpus)] for each in batch.values()]
        for gpu in range(gpus):
            torch.cuda.synchronize(gpu)
        handles = [
            {uuid: reduce_tensor(copy)[1] for uuid, copy in zip(uuids, row, strict=True)}
            for row in copies
        ]
        yield {**layout.manifest(list(batch)), "ipc_handles": handles}


def free_gpu_memory() -> None:
    """Hands back what torch keeps for this process, which vLLM's workers cannot use."""
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()


@dataclass(frozen=True)
class NcclGroup:
    """Where a sender and its replicas meet. It can be sent to another process."""

    address: str  # of the sender
    port: int
    replicas: int
    tensor_parallel: int

    def sender(self) -> dict[str, Any]:
        environment.confine_collectives()
        return {
            "master_address": self.address,
            "master_port": self.port,
            "world_size": 1 + self.replicas * self.tensor_parallel,
            "packed": True,
        }

    def receiver(self, place: int) -> dict[str, Any]:
        return {**self.sender(), "rank_offset": 1 + place * self.tensor_parallel}


class NcclSender:
    def __init__(self, workload: Workload, group: NcclGroup) -> None:
        self._source = _Source(WeightLayout(workload))
        self._trainer = WeightTransferTrainerFactory.trainer_init(
            NCCLTrainerInitInfo(**group.sender(), rank=0), client=_Replicas(), source=self._source
        )

    def send(self, weights: Weights) -> None:
        """Whole tensors, by the names of `named_parameters()`."""
        self._source.layout.check(weights)
        self._source.weights = weights
        try:
            self._trainer.send_weights()
        finally:
            self._source.weights = {}

    def close(self) -> None:
        self._trainer.shutdown()


class _Source(WeightSource):
    def __init__(self, layout: WeightLayout) -> None:
        self.layout = layout
        self.weights: Weights = {}

    def _metadata(self) -> list[ParamMeta]:
        return [ParamMeta(name, self.layout.dtype, s) for name, s in self.layout.shapes.items()]

    def iter_full(self) -> Iterator[tuple[str, torch.Tensor]]:
        return self.layout.tensors(self.weights, "cuda")

    # vLLM 0.32 calls `metadata` and iterates over the source. Later ones read it as a property.
    metadata = cached_property(_metadata) if hasattr(WeightSource, "iter_full") else _metadata
    __iter__ = iter_full


class _Replicas:
    """vLLM's sender would tell the replicas each step. Their own workers do, in `receive`."""

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        pass

    def start_weight_update(self) -> None:
        pass

    def update_weights(self, update_info: Update) -> None:
        pass

    def finish_weight_update(self, weight_version: str | None = None) -> None:
        pass
