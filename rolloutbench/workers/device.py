"""The models on one real device: a learner, and an engine with its own copy of the policy."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import torch
from transformers import PreTrainedModel

from rolloutbench.config import Workload
from rolloutbench.engines.base import EngineHost
from rolloutbench.learn.group import ProcessGroup
from rolloutbench.learn.learner import Learner
from rolloutbench.learn.sharded import ShardedLearner
from rolloutbench.models import load_model
from rolloutbench.ports import Address, RunOptions, Sample, Weights
from rolloutbench.weights import read_weights, weights_of
from rolloutbench.workers.quantize import Quantizer

Kind = TypeVar("Kind", bound=EngineHost)


class Device(Generic[Kind]):
    learner: Learner  # sharded, it is made by `shard`, and only on the devices that learn

    def __init__(self, workload: Workload, host: Callable[[str], Kind]) -> None:
        self._workload, self._options = workload, RunOptions()
        self.name = "cuda" if torch.cuda.is_available() else "cpu"
        # cuDNN plans every new shape of attention, and the first arm would pay for most plans.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.host = host(self.name)
        self._built: object = None  # the settings that went into the learner's structure
        self._shard: ShardedLearner | None = None
        self.peers: ProcessGroup | None = None  # of learners that each hold the whole policy
        self._joined: Sequence[int] = ()
        model = self._load("cpu" if workload.train.sharded else self.name)
        self._quantize = Quantizer(model)
        self.start: Weights = weights_of(model)
        if not workload.train.sharded:
            self._build(model)

    def reset(self, workload: Workload, options: RunOptions) -> None:
        self._workload, self._options = workload, options
        if not workload.train.sharded and self._built != _adapters(workload):
            del self.learner  # first, so that the two are never in memory together
            self._build(self._load(self.name))
        if self._shard or not workload.train.sharded:
            self.learner.reset(workload)
        self.host.reset(workload, options)
        self.host.restore_drafter(self.start)
        self.host.engine.load(self.served(self.start), 0)

    def shard(self, workload: Workload, index: int, learners: Sequence[int], at: Address) -> None:
        """Together with the other learners. `index` is this device's."""
        if self._built == (wanted := (learners, _adapters(workload))):
            return
        if self._shard:
            self._shard.close()
            del self.learner
        self._built, self._shard = wanted, None
        if index in learners:
            self.learner = self._shard = ShardedLearner(
                self._load("cpu"), workload, learners.index(index), len(learners), at, self.name
            )

    def join(self, index: int, learners: Sequence[int], at: Address) -> None:
        """Together with the other learners, if any, so as to sum gradients between the devices."""
        if self._joined == learners:
            return
        if self.peers:
            self.peers.close()
        self._joined, self.peers = learners, None
        if index in learners and len(learners) > 1:
            place = (learners.index(index), len(learners))
            self.peers = ProcessGroup(*place, at, torch.device(self.name))
            self.peers.values(0)  # NCCL connects at its first collective, which no step may pay for

    def served(self, weights: Weights) -> Weights:
        """The weights as the engines hold them."""
        bits = self._options.weight_bits
        return self._quantize(weights, bits) if bits else weights

    def restore(self, snapshot: Path | None) -> None:
        self.host.engine.load(self.read(snapshot), 0)

    def restore_drafter(self, snapshot: Path | None) -> None:
        self.host.restore_drafter(self.read(snapshot))

    def divergence(self, snapshot: Path | None, samples: Sequence[Sample]) -> float:
        self.learner.load_policy(self.read(snapshot))
        return self.learner.divergence(samples)

    def synchronize(self) -> None:
        if self.name == "cuda":
            torch.cuda.synchronize()

    def _build(self, model: PreTrainedModel) -> None:
        self.learner, self._built = Learner(model, self._workload), _adapters(self._workload)
        self.start = self.learner.start

    def read(self, snapshot: Path | None) -> Weights:
        return self.start if snapshot is None else read_weights(snapshot)

    def _load(self, device: str) -> PreTrainedModel:
        workload = self._workload
        # Steps of the size of a learning rate vanish in bfloat16, so the learner keeps float32.
        dtype = "float64" if workload.dtype == "float64" else "float32"
        return load_model(workload.model_source, dtype, device, workload.trust_remote_code)


def _adapters(workload: Workload) -> tuple[int, float | None]:
    return workload.train.lora_rank, workload.train.lora_alpha
