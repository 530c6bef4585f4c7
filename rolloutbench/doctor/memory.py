"""The memory of one worker, which holds a learner and an embedded engine, by arithmetic."""

from rolloutbench.config import Workload
from rolloutbench.doctor.facts import ModelShape
from rolloutbench.learn.batching import LOGITS_AT_ONCE

PROMPT_TOKENS = 256
RUNTIME_BYTES = 2**29  # the libraries, or a CUDA context
METHOD = (
    "Memory is estimated from each model's config, not measured. It is for one worker with a "
    f"learner and the torch engine, prompts of {PROMPT_TOKENS} tokens, and a full batch in which "
    "every response reaches its cap."
)

_BYTES = {"bfloat16": 2, "float32": 4, "float64": 8}


def estimate(workload: Workload, shape: ModelShape, devices: int, on_gpu: bool) -> dict[str, int]:
    """Bytes, by what they hold."""
    train, rollout = workload.train, workload.rollout
    served = _BYTES[workload.dtype]
    exact = max(4, served)
    shards = devices if train.sharded else 1
    model = shape.parameters * exact
    trained = train.lora_rank * shape.adapter_parameters * exact or model
    length = PROMPT_TOKENS + rollout.max_new_tokens
    length = min(length, shape.context or length)
    rows = min(rollout.max_batch, rollout.prompts_per_step * rollout.group_size)
    tokens = max(train.micro_batch_tokens, length)

    # What a Llama block keeps of one token: norms and attention, then the feed-forward layer.
    block = 4 * shape.hidden * exact + (10 * shape.hidden + 4 * shape.intermediate) * served
    if train.gradient_checkpointing:
        kept = shape.layers * shape.hidden * exact + 2 * block
    else:
        kept = shape.layers * block
    copies = [
        model // shards if train.kl_coef and not train.lora_rank else 0,  # the reference policy
        model if train.lora_rank and not train.sharded else 0,  # merged, to be published
        shape.parameters * served if served < exact else 0,  # autocast's
        0 if on_gpu else model,  # the starting weights, which stay on the host
        model if workload.dtype == "float32" and not on_gpu else 0,  # the engine's packed weights
        2 * shape.vocabulary * shape.hidden * exact if train.sharded else 0,  # the whole head
    ]
    return {
        "weights": (model + trained * bool(train.lora_rank)) // shards + shape.parameters * served,
        "optimizer": 3 * trained // shards,  # the gradient and AdamW's two moments
        "copies": sum(copies),
        "activations": tokens * kept,
        # The learner's logits, log-probs and gradient; the sampler's three arrays of float64.
        "logits": 3 * min(tokens * shape.vocabulary, LOGITS_AT_ONCE) * exact
        + 3 * rows * shape.vocabulary * 8,
        "kv_cache": rows * length * shape.layers * shape.cached * served * 5 // 4,  # grows by 1/4
        "runtime": RUNTIME_BYTES,
    }


def mend(workload: Workload, parts: dict[str, int]) -> str:
    """What shrinks the largest part."""
    train = workload.train
    match max(parts, key=parts.__getitem__):
        case "kv_cache":
            return "lower rollout.max_batch"
        case "activations" if not train.gradient_checkpointing:
            return "set train.gradient_checkpointing = true"
        case "activations" | "logits":
            return "lower train.micro_batch_tokens, rollout.max_new_tokens or rollout.max_batch"
        case "optimizer" if not train.lora_rank:
            return "set train.lora_rank, or train.sharded = true over more devices"
    return "use a smaller model, or devices with more memory"
