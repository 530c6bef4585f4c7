"""Linear layers for a few rows at a time on a CPU.

A matrix product first rearranges its weights, which for a few rows is much of its time. These
layers keep a copy that oneDNN has arranged once.
"""

import torch

from rolloutbench.ports import Weights
from rolloutbench.weights import copy_weights, weights_of

MIN_WEIGHTS = 2**18  # below this, the call costs more than it saves
_USUAL_ROWS = 16


@torch.jit.script_if_tracing  # the tracer alone cannot record this operator
def _product(rows: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")
    return output


class PackedLinear(torch.nn.Linear):
    packed: torch.Tensor

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return _product(input, self.packed, self.bias)


def pack(model: torch.nn.Module) -> None:
    """For a model that only generates. From here on, its weights must change through `load`."""
    try:
        _product(torch.ones(1, 1), _packed(torch.ones(1, 1)), None)
    except (AttributeError, RuntimeError):  # this build of torch has no such operators
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            weight = module.weight
            if weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= MIN_WEIGHTS:
                module.__class__ = PackedLinear
                module.register_buffer("packed", _packed(module.weight), persistent=False)


@torch.inference_mode()
def load(model: torch.nn.Module, weights: Weights) -> None:
    copy_weights(weights, weights_of(model))
    for module in model.modules():
        if isinstance(module, PackedLinear):
            module.packed.copy_(_packed(module.weight))  # in place, as a trace holds the tensor


def _packed(weight: torch.Tensor) -> torch.Tensor:
    packed: torch.Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _USUAL_ROWS)
    return packed
