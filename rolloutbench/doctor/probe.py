"""`python -m rolloutbench.doctor.probe`: tries torch, and sizes the models on standard input.

It says what it is about to try, so that a crash can be laid at the right door.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rolloutbench.doctor.facts import MARK, DeviceMemory, ModelShape
from rolloutbench.errors import first_line
from rolloutbench.workers.hardware import gpu_count

MAX_LAYERS = 1000  # each is built, though without its weights


def main(models: list[str]) -> None:
    import torch

    torch.ones(2, 2) @ torch.ones(2, 2)
    _say(stage="CUDA", cuda=torch.version.cuda)
    try:
        _say(gpus=[asdict(_gpu(index)) for index in range(gpu_count())])
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        _say(gpu_problem=first_line(error))
    _say(stage="transformers")
    import rolloutbench.learn.learner  # noqa: F401

    _say(shapes={model: _shape(model) for model in models})


def _say(**facts: Any) -> None:
    print(f"\n{MARK}{json.dumps(facts)}", flush=True)


def _gpu(index: int) -> DeviceMemory:
    import torch

    free, total = torch.cuda.mem_get_info(index)
    torch.ones(2, device=f"cuda:{index}").sum().item()  # fails if torch has no kernels for it
    return DeviceMemory(torch.cuda.get_device_name(index), total, free)


def _shape(source: str) -> dict[str, Any] | str:
    import torch
    from huggingface_hub import try_to_load_from_cache
    from transformers import AutoConfig, AutoModelForCausalLM

    from rolloutbench.learn.lora import adaptable

    try:
        if not Path(source).is_dir() and not isinstance(
            try_to_load_from_cache(source, "config.json"), str
        ):
            return "its model is neither a folder here nor in the hub's cache"
        config = AutoConfig.from_pretrained(source, local_files_only=True, trust_remote_code=False)
        text = config.get_text_config()
        if text.num_hidden_layers > MAX_LAYERS:
            return f"its model has more than {MAX_LAYERS} layers"
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        hidden, heads = text.hidden_size, text.num_attention_heads
        head_size = getattr(text, "head_dim", None) or hidden // heads
        shape = ModelShape(
            sum(parameter.numel() for parameter in model.parameters()),
            sum(sum(layer.get_parameter("weight").shape) for layer in adaptable(model).values()),
            text.num_hidden_layers,
            hidden,
            int(getattr(text, "intermediate_size", None) or 4 * hidden),
            2 * (getattr(text, "num_key_value_heads", None) or heads) * head_size,
            text.vocab_size,
            getattr(text, "max_position_embeddings", None),
        )
    except Exception as error:  # each architecture's config fails in its own way
        if "trust_remote_code" in str(error):
            return "its model has code of its own, which doctor never runs"
        return f"its model cannot be sized ({first_line(error)})"
    return asdict(shape)


if __name__ == "__main__":
    main(json.load(sys.stdin))
