"""Rounds a policy's weights to a few bits, as a quantized engine would hold them."""

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from rolloutbench.ports import Weights


class Quantizer:
    """Symmetric, with one scale for each output channel. Embeddings, norms and the head stay."""

    def __init__(self, model: PreTrainedModel) -> None:
        head = model.get_output_embeddings()
        self._input_axes = {
            f"{name}.weight": 0 if isinstance(module, Conv1D) else 1
            for name, module in model.named_modules()
            if isinstance(module, torch.nn.Linear | Conv1D) and module is not head
        }

    def __call__(self, weights: Weights, bits: int) -> Weights:
        levels, result = 2 ** (bits - 1) - 1, dict(weights)
        for name in self._input_axes.keys() & weights.keys():
            peak = weights[name].abs().amax(self._input_axes[name], keepdim=True)
            scale = peak.clamp(min=1e-12) / levels
            result[name] = (weights[name] / scale).round() * scale
        return result
