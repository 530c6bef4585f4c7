"""Works out the GPU cost profiles from data sheets. They are estimates: none was measured.

    python profiles/make.py

A decode pass reads the weights once and each sequence's cache once, and does two operations for
each parameter and token. The three times are added, although a GPU overlaps some of them.
"""

from dataclasses import dataclass
from pathlib import Path

from rolloutbench.virtual.profile import DeviceCosts, Profile

# Assumptions: round figures, the same for every GPU and model, and fitted to nothing.
BANDWIDTH_REACHED = 0.7  # of the data sheet's
FLOPS_REACHED, FLOPS_REACHED_LEARNING = 0.5, 0.4
MEMORY_USED = 0.85  # by weights and cache; the rest is activations and slack
PASS_OVERHEAD_S = 1e-3  # scheduling, launches and sampling
LOOKUP_S = 1e-5  # a search of a history
REWARD_S = 1e-5  # for each response: 10 ms of checking, spread over a thousand processes
LINK_BYTES_PER_S = 25e9  # 200 Gb/s between machines, for gradients and weights
BYTES = 2  # bfloat16


@dataclass(frozen=True)
class Gpu:
    name: str
    flops: float  # dense bfloat16
    bytes_per_s: float
    memory_bytes: float


@dataclass(frozen=True)
class Model:
    name: str
    parameters: float
    layers: int
    kv_heads: int
    head_size: int = 128


# NVIDIA's data sheets for the SXM parts. The H20 has no public one; its figures are as reported.
GPUS = {
    "a100": Gpu("A100", 312e12, 2.039e12, 80e9),
    "h100": Gpu("H100", 989e12, 3.35e12, 80e9),
    "h200": Gpu("H200", 989e12, 4.8e12, 141e9),
    "h20": Gpu("H20", 148e12, 4.0e12, 96e9),
}
MODELS = {
    "1.5b": Model("Qwen/Qwen2.5-1.5B", 1.54e9, 28, 2),
    "7b": Model("Qwen/Qwen2.5-7B", 7.61e9, 28, 4),
    "32b": Model("Qwen/Qwen2.5-32B", 32.5e9, 64, 8),
}


def estimate(gpu: Gpu, model: Model, gpus: int | None = None) -> Profile:
    """A replica has `gpus`, or else as many as leave half its memory to the cache."""
    weights = BYTES * model.parameters
    cached_token = 2 * BYTES * model.layers * model.kv_heads * model.head_size
    gpus = gpus or next(
        n for n in (1, 2, 4, 8) if 2 * weights <= n * MEMORY_USED * gpu.memory_bytes
    )
    bandwidth = gpus * gpu.bytes_per_s * BANDWIDTH_REACHED
    pass_s = PASS_OVERHEAD_S + weights / bandwidth
    token_s = 2 * model.parameters / (gpus * gpu.flops * FLOPS_REACHED)
    costs = {
        "pass_s": pass_s,
        "row_s": token_s,
        "context_token_s": cached_token / bandwidth,
        "verify_pass_s": 0.0,
        "draft_token_s": token_s,
        "lookup_s": LOOKUP_S,
        "draft_pass_s": pass_s,
        "draft_row_s": token_s,
        "prefill_pass_s": pass_s,
        "prefill_token_s": token_s,
        "update_s": 0.0,
        # Forward and backward are 6 operations a parameter, and the old log-probs 2 more.
        "update_token_s": 8 * model.parameters / (gpus * gpu.flops * FLOPS_REACHED_LEARNING),
        "optimizer_s": 2 * weights / gpus / LINK_BYTES_PER_S,  # a ring all-reduce of the gradients
        "publish_s": weights / bandwidth,
        "load_s": weights / gpus / LINK_BYTES_PER_S,
    }
    kind = gpu.name if gpus == 1 else f"{gpus}x{gpu.name}"
    return Profile(
        format_version=1,  # an estimate needs no later key, and stored studies hold this number
        description=f"An estimate from data sheets, not a measurement: {model.name} in bfloat16, "
        f"with {gpus} {gpu.name} for each replica.",
        estimated=True,
        model=model.name,
        reward_s=REWARD_S,
        kv_tokens={kind: int((gpus * MEMORY_USED * gpu.memory_bytes - weights) / cached_token)},
        device={kind: DeviceCosts(**{key: float(f"{s:.3g}") for key, s in costs.items()})},
    )


def main(folder: Path = Path(__file__).parent) -> None:
    for gpu_key, gpu in GPUS.items():
        for model_key, model in MODELS.items():
            estimate(gpu, model).write(folder / f"{gpu_key}-{model_key}.toml")


if __name__ == "__main__":
    main()
