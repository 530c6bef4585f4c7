"""A learner whose weights, gradients and optimizer state are spread over processes by FSDP2."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.fsdp import fully_shard
from transformers import PreTrainedModel

from rolloutbench.config import Workload
from rolloutbench.learn.blocks import blocks
from rolloutbench.learn.group import ProcessGroup
from rolloutbench.learn.learner import FILLER, Learner
from rolloutbench.ports import Sample, Weights


class ShardedLearner(Learner):
    """Every rank makes the same calls in the same order, each with its own samples.

    `weights` and `gradients()` hold this rank's rows of each tensor. With `device`, the model may
    come on the host, and only one block at a time is ever whole on the device.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        workload: Workload,
        rank: int,
        world: int,
        address: tuple[str, int],
        device: str | None = None,
    ) -> None:
        self._group = ProcessGroup(rank, world, address, torch.device(device or model.device))
        super().__init__(model, workload)

    def policy(self) -> Weights:
        """On the last rank, in host memory. The other ranks help, and get nothing."""
        last = self._group.rank == self._group.world - 1
        return {name: tensor.cpu() for name, tensor in self._merged() if last}

    def load_policy(self, weights: Weights) -> None:
        # A pass without a backward leaves a whole copy of the head, which the next would reuse.
        self.model.reshard()
        super().load_policy(weights)

    def apply(self, others: Sequence[Weights] = ()) -> float:
        if others:
            raise ValueError("a sharded learner has summed the ranks' gradients already")
        self.model.reshard()
        return super().apply()

    def close(self) -> None:
        self._group.close()

    def _place(self, model: PreTrainedModel) -> None:
        for module in [*blocks(model, "train.sharded"), model]:
            # The head stays whole after the model's forward pass, as it is applied later.
            unit = fully_shard(
                module, mesh=self._group.mesh, reshard_after_forward=module is not model
            )
            # A sample's weight holds the loss's denominator, so the gradients are summed.
            unit.set_gradient_divide_factor(1.0)
            unit.set_force_sum_reduction_for_comms(True)

    def _micro_batches(self, samples: Sequence[Sample]) -> list[list[Sample]]:
        """Each pass is a collective, so every rank makes as many as the busiest."""
        batches = super()._micro_batches(samples)
        return batches + [FILLER] * (int(max(self._group.values(len(batches)))) - len(batches))

    def _local(self, tensor: Any) -> torch.Tensor:
        with torch.no_grad():
            return tensor.to_local().detach()

    def _part(self, whole: torch.Tensor) -> torch.Tensor:
        rows = self._rows(len(whole))
        return whole[self._group.rank * rows : (self._group.rank + 1) * rows]

    def _whole(self, name: str) -> torch.Tensor:
        held = self._held[name]
        length, *rest = (self.start if name in self.start else self._first_adapters)[name].shape
        padded = held.new_zeros((self._rows(length), *rest))
        padded[: len(held)] = held
        return self._group.gather(padded)[:length]

    def _whole_norm(self, norm: torch.Tensor) -> torch.Tensor:
        return norm.new_tensor(math.hypot(*self._group.values(float(norm))))

    def _total(self, value: float) -> float:
        return sum(self._group.values(value))

    def _rows(self, length: int) -> int:
        """FSDP2 splits as torch.chunk does: the last ranks may hold fewer rows, or none."""
        return math.ceil(length / self._group.world)
