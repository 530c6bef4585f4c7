"""Loads a causal model, and tells what its architecture allows."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, PreTrainedModel

from rolloutbench.errors import InputError

# How a model fails when it is run in a way that it was not written for.
UNSUPPORTED = (NotImplementedError, RuntimeError, TypeError, ValueError, LookupError)


def load_model(source: str, dtype: str, device: str, trust_remote_code: bool) -> PreTrainedModel:
    """The model in evaluation mode: dropout would part the learner from the engine."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            source,
            dtype=getattr(torch, dtype),
            trust_remote_code=trust_remote_code,
            use_safetensors=True,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f'model "{source}" does not load as a causal model with safetensors weights: {cause}'
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f'model "{source}" has no weights for {missing[0]} ({len(missing)} missing in all); '
            "name a complete causal language model"
        )
    return model.to(device).eval()


def only_attends(model: PreTrainedModel) -> bool:
    """Whether each layer has full or sliding attention, and none is recurrent or chunked."""
    config = model.config.get_text_config()
    kinds = {
        *(getattr(config, "layer_types", None) or ()),
        *getattr(config, "attention_layers", ()),
    }
    return kinds <= {"full_attention", "sliding_attention", "global"}


def skips_logits(model: PreTrainedModel) -> bool:
    """Whether it can be told at which positions logits are wanted."""
    return "logits_to_keep" in inspect.signature(model.forward).parameters


def window_of(attention: torch.nn.Module, options: Mapping[str, Any]) -> int | None:
    """The sliding window of one call of an attention function."""
    configured = getattr(getattr(attention, "config", None), "sliding_window", None)
    if configured and "sliding_window" not in options:
        raise NotImplementedError("a sliding window that only the model's own mask knows")
    return options.get("sliding_window")
