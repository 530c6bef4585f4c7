"""Starts and stops vLLM."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing.connection import wait
from typing import Any

import numpy as np
import psutil
import torch
from vllm import LLM
from vllm.config import WeightTransferConfig

from rolloutbench.config import Workload
from rolloutbench.engines.vllm import environment, plugins
from rolloutbench.engines.vllm.layout import WeightLayout
from rolloutbench.errors import InputError, RunError

CPU_CACHE_BYTES = 2**31  # for one replica; left alone, vLLM takes most of the machine's memory
CPU_PROMPT_TOKENS = 1024  # sizes that cache; with longer prompts, fewer responses run at once
CPU_BLOCK_TOKENS = 128
NGRAM_MATCH = (2, 8)  # the shortest and the longest suffix that is looked up

MEMORY_MEND = (
    "vllm.gpu_memory is its share of the device: raise it if the model and its cache do not fit, "
    "and lower it if the learner needs the room. Or lower rollout.max_batch, or raise "
    "vllm.tensor_parallel"
)


def arguments(
    workload: Workload, layout: WeightLayout, backend: str, draft_depth: int | None, on_gpu: bool
) -> dict[str, Any]:
    settings = workload.vllm
    # vLLM's workers take over torch.distributed, and cannot open an IPC handle made in their own
    # process. So they share the learner's process only where neither matters.
    apart = on_gpu or settings.tensor_parallel > 1 or workload.train.sharded
    common = {
        "model": workload.model_source,
        "dtype": workload.dtype,
        "trust_remote_code": workload.trust_remote_code,
        "load_format": "safetensors",
        "use_tqdm_on_load": False,
        "skip_tokenizer_init": True,
        "generation_config": "vllm",  # not the sampling defaults that the model ships with
        "logprobs_mode": "processed_logprobs",  # after temperature, top-k and top-p
        "max_model_len": -1,  # the model's context, or as much of it as the cache holds
        "max_num_seqs": workload.rollout.max_batch,
        "enable_prefix_caching": True,
        # A pass still in flight at an update or an abort would give tokens of no certain version.
        "async_scheduling": False,
        "scheduler_cls": f"{plugins.__name__}.WatchedScheduler",
        "worker_extension_cls": f"{plugins.__name__}.Backends",
        "weight_transfer_config": WeightTransferConfig(backend=backend),
        "tensor_parallel_size": settings.tensor_parallel,
        "distributed_executor_backend": "mp" if apart else "uni",
        "speculative_config": _speculation(workload, draft_depth) if draft_depth else None,
    }
    if on_gpu:
        return common | {
            "gpu_memory_utilization": settings.gpu_memory,
            "enforce_eager": settings.eager,
            "enable_sleep_mode": True,
        }
    return common | {
        "kv_cache_memory_bytes": _cpu_cache_bytes(workload, layout),
        "enforce_eager": True,
        # After part of a prompt vLLM rewinds the request's generator, which only CUDA's can do.
        "enable_chunked_prefill": False,
    }


def start(settings: dict[str, Any]) -> LLM:
    environment.confine_collectives()
    try:
        with _same_threads(), _process_kept():
            return LLM(**settings)
    except Exception as error:
        if "arctic" in str(error).lower():
            raise InputError(
                'vllm.speculation = "suffix" needs the package arctic-inference; install it, or '
                'set vllm.speculation = "ngram"'
            ) from None
        if short_of_memory(error):
            raise RunError(f"vLLM ran out of memory as it started; {MEMORY_MEND}") from None
        if isinstance(error, ValueError):
            raise InputError(
                f'vLLM does not run model "{settings["model"]}" with these settings '
                f"({_cause(error)}); change them, or use --engine torch"
            ) from None
        # Of a failure in one of its own processes, vLLM hands back no cause.
        raise RunError(
            f"vLLM did not start ({_cause(error)}). If its log speaks of memory: {MEMORY_MEND}"
        ) from None


def stop(llm: LLM) -> None:
    client = llm.llm_engine.engine_core
    if llm.llm_engine.vllm_config.parallel_config.distributed_executor_backend == "uni":
        client.shutdown()
    else:
        # A whole shutdown would also destroy this process's group, which is the learner's.
        client._finalizer.detach()
        client.engine_core.model_executor.shutdown()


@contextmanager
def working(llm: LLM) -> Iterator[None]:
    """Around any call that runs the model. A lack of memory or a lost process gets a message."""
    try:
        # Even in eager mode vLLM's sampler compiles a helper, which on the CPU needs a C++
        # compiler and would land in some arm's step. Workers in other processes are not affected.
        with torch.compiler.set_stance("force_eager"), _same_threads():
            yield
    except (InputError, RunError):
        raise
    except Exception as error:
        if short_of_memory(error):
            raise RunError(f"vLLM ran out of memory; {MEMORY_MEND}") from None
        workers = getattr(llm.llm_engine.engine_core.engine_core.model_executor, "workers", ())
        # The others may notice its end a moment before this process can.
        if workers and wait([worker.proc.sentinel for worker in workers], timeout=1):
            raise RunError("a process of vLLM was killed, perhaps for want of memory") from None
        raise


def short_of_memory(error: Exception) -> bool:
    signs = ("out of memory", "allocate memory", "free memory", "available memory", "gpu memory")
    text = str(error).lower()
    return isinstance(error, MemoryError) or any(sign in text for sign in signs)


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _speculation(workload: Workload, depth: int) -> dict[str, Any]:
    config = {"method": workload.vllm.speculation, "num_speculative_tokens": depth}
    if workload.vllm.speculation == "ngram":
        config["prompt_lookup_min"], config["prompt_lookup_max"] = NGRAM_MATCH
    return config


def _cpu_cache_bytes(workload: Workload, layout: WeightLayout) -> int:
    config, rollout = layout.config, workload.rollout
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    token_bytes = 2 * config.num_hidden_layers * heads * width * layout.dtype.itemsize
    length = rollout.max_new_tokens + CPU_PROMPT_TOKENS
    context = getattr(config, "max_position_embeddings", None) or length
    tokens = rollout.max_batch * (min(length, context) + CPU_BLOCK_TOKENS) + CPU_BLOCK_TOKENS
    share = int(workload.vllm.gpu_memory * psutil.virtual_memory().total)
    return max(
        1, min(max(tokens, context + 2 * CPU_BLOCK_TOKENS) * token_bytes, CPU_CACHE_BYTES, share)
    )


@cache
def _first_threads() -> int:
    return torch.get_num_threads()


@contextmanager
def _same_threads() -> Iterator[None]:
    """vLLM's CPU kernels give wrong logits, in silence, on more threads than they first had.

    Its own n-gram drafter changes that count, through numba.
    """
    own = torch.get_num_threads()
    _use_threads(_first_threads())
    try:
        yield
    finally:
        _use_threads(own)


def _use_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


@contextmanager
def _process_kept() -> Iterator[None]:
    """vLLM reseeds the process's generators, and on the CPU replaces `torch.set_num_threads`."""
    python, numpy, tensors = random.getstate(), np.random.get_state(), torch.get_rng_state()
    set_threads, threads = torch.set_num_threads, torch.get_num_threads()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(tensors)
        torch.set_num_threads = set_threads
        set_threads(threads)
