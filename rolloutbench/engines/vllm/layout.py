"""The tensors of a complete update, the order in which they travel, and the model's sizes."""

import math
from collections.abc import Iterator

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rolloutbench.config import Workload
from rolloutbench.errors import InputError, RunError
from rolloutbench.ports import Weights


class WeightLayout:
    """Read from the model's config alone, so a sender and its receivers agree without a word."""

    def __init__(self, workload: Workload) -> None:
        source, trust = workload.model_source, workload.trust_remote_code
        try:
            config = AutoConfig.from_pretrained(source, trust_remote_code=trust)
            with torch.device("meta"):
                model = AutoModelForCausalLM.from_config(config, trust_remote_code=trust)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f'model "{source}" does not load as a causal model: {cause}') from None
        text = config.get_text_config()
        self.dtype: torch.dtype = getattr(torch, workload.dtype)
        self.context: int | None = getattr(text, "max_position_embeddings", None)
        heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
        width = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        # Of one token's keys and values.
        self.token_bytes: int = 2 * text.num_hidden_layers * heads * width * self.dtype.itemsize
        # vLLM unties the output head during an update, so a tied tensor travels under each name.
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._sources: dict[str, str] = {}
        first: dict[int, str] = {}
        for name, parameter in model.named_parameters(remove_duplicate=False):
            self.shapes[name] = tuple(parameter.shape)
            self._sources[name] = first.setdefault(id(parameter), name)
        self.weight_bytes = sum(map(math.prod, self.shapes.values())) * self.dtype.itemsize

    def check(self, weights: Weights) -> None:
        """vLLM takes a partial update in silence, and does not survive a misshapen one."""
        if odd := weights.keys() ^ set(self._sources.values()):
            raise RunError(f"the weights do not fit the model: only one of them has {min(odd)}")
        for name, tensor in weights.items():
            if tuple(tensor.shape) != self.shapes[name]:
                raise RunError(
                    f"the weights do not fit the model: {name} has the shape "
                    f"{tuple(tensor.shape)}, not {self.shapes[name]}"
                )

    def tensors(self, weights: Weights, device: str) -> Iterator[tuple[str, torch.Tensor]]:
        """In the engine's dtype, converted one at a time."""
        for name, source in self._sources.items():
            yield name, weights[source].detach().to(device, self.dtype).contiguous()

    def manifest(self, names: list[str] | None = None) -> dict[str, list]:
        """What vLLM's IPC and NCCL backends are told about the tensors that they will get."""
        names = list(self.shapes) if names is None else names
        return {
            "names": names,
            "dtype_names": [str(self.dtype).removeprefix("torch.")] * len(names),
            "shapes": [list(self.shapes[name]) for name in names],
        }
