"""What vLLM is told about its drafter. Imports neither vLLM nor torch."""

from collections.abc import Sequence
from typing import Any

from rolloutbench.config import Workload
from rolloutbench.engines.vllm import support

NGRAM_MATCH = (2, 8)  # the shortest and the longest suffix that is looked up
# Before it, `suffix` needs the package arctic-inference and an older, slower model runner.
SUFFIX_BUILT_IN = (0, 34)
_WORDS = {"ngram": "n-gram", "mtp": "MTP", "eagle": "EAGLE", "eagle3": "EAGLE-3"}


def method(workload: Workload) -> str:
    """By default the nearest to `history-draft`: `suffix` remembers finished responses."""
    default = "suffix" if support.release() >= SUFFIX_BUILT_IN else "ngram"
    return workload.vllm.speculation or default


def needs_old_runner(workload: Workload) -> bool:
    return method(workload) == "suffix" and support.release() < SUFFIX_BUILT_IN


def words(workload: Workload, depths: Sequence[int]) -> str:
    name, model = method(workload), workload.vllm.draft_model
    span = f"depth {depths[0]}" if len(depths) == 1 else f"depths up to {max(depths)}"
    return f"vLLM {_WORDS.get(name, name)}{f' ({model})' if model else ''}, {span}"


def settings(workload: Workload, depths: Sequence[int]) -> dict[str, Any]:
    """vLLM's `speculative_config`."""
    config: dict[str, Any] = {"method": method(workload), "num_speculative_tokens": max(depths)}
    if method(workload) == "ngram":
        config["prompt_lookup_min"], config["prompt_lookup_max"] = NGRAM_MATCH
    if model := workload.vllm.draft_model:
        folder = workload.path("vllm.draft_model", model)
        config["model"] = str(folder) if folder.is_dir() else model
    if len(depths) > 1:
        config["num_speculative_tokens_per_batch_size"] = _every_depth(
            depths, workload.rollout.max_batch
        )
    return config | workload.vllm.speculation_options


def _every_depth(depths: Sequence[int], max_batch: int) -> list[tuple[int, int, int]]:
    """A schedule of depth by batch size, which `WatchedScheduler` overrules.

    vLLM captures CUDA graphs only for the depths in it, each up to the largest batch that has it.
    So all of them stand at its top.
    """
    deepest, *others = sorted(depths, reverse=True)
    top = max(1, max_batch - len(others))
    return [(1, top, deepest), *((size, size, each) for size, each in enumerate(others, top + 1))]
