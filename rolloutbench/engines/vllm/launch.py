"""Starts and stops vLLM."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from multiprocessing.connection import wait
from typing import Any

import numpy as np
import psutil
import torch
from vllm import LLM, EngineArgs
from vllm.config import SpeculativeConfig, WeightTransferConfig
from vllm.platforms import current_platform

from rolloutbench.config import Workload, has_weights
from rolloutbench.engines.vllm import environment, plugins, speculation
from rolloutbench.engines.vllm.layout import WeightLayout
from rolloutbench.errors import InputError, RunError

CPU_CACHE_BYTES = 2**31  # for one replica; left alone, vLLM takes most of the machine's memory
CPU_PROMPT_TOKENS = 1024  # sizes that cache; with longer prompts, fewer responses run at once
BLOCK_TOKENS = 128  # of the CPU's cache; a GPU's blocks are smaller

MEMORY_MEND = (
    "vllm.gpu_memory is its share of the device: raise it if the model and its cache do not fit, "
    "and lower it if the learner needs the room. Or lower rollout.max_batch, or raise "
    "vllm.tensor_parallel"
)


def arguments(
    workload: Workload, layout: WeightLayout, backend: str, depths: Sequence[int], on_gpu: bool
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
        "worker_extension_cls": f"{plugins.__name__}.WorkerExtension",
        "weight_transfer_config": WeightTransferConfig(backend=backend),
        "tensor_parallel_size": settings.tensor_parallel,
        "distributed_executor_backend": "mp" if apart else "uni",
        "speculative_config": speculation.settings(workload, depths) if depths else None,
    }
    if hasattr(EngineArgs, "enable_extensible_kv_cache"):
        # Such a cache shrinks to what the learner has left free, so arms would get unequal ones.
        common["enable_extensible_kv_cache"] = False
    if on_gpu:
        return common | {
            "gpu_memory_utilization": settings.gpu_memory,
            "kv_cache_memory_bytes": _gpu_cache_bytes(workload, layout, drafts=bool(depths)),
            "enforce_eager": settings.eager,
            "enable_sleep_mode": True,
            # Sleep discards weights, and an update brings back only the policy's.
            "sleep_preserve_parameter_names": ["draft.*"],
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
            llm = LLM(**settings)
        if current_platform.is_cpu() and settings["distributed_executor_backend"] == "mp":
            llm.collective_rpc("stay_eager")  # as `working` does for this process
        return llm
    except Exception as error:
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


def check_drafter(llm: LLM, workload: Workload) -> None:
    """Has vLLM read the drafter's settings and its model's config, without loading it."""
    config = llm.llm_engine.vllm_config
    depths = [max(workload.rollout.draft_depths.values(), default=1)]
    try:
        drafter = SpeculativeConfig(
            target_model_config=deepcopy(config.model_config),
            target_parallel_config=deepcopy(config.parallel_config),
            **speculation.settings(workload, depths),
        )
        own = config.model_config.architectures
        if drafter.method == "mtp" and drafter.draft_model_config.architectures == own:
            raise ValueError("the model has no MTP heads")  # vLLM finds out only as it loads them
    except Exception as error:
        raise InputError(
            f'vLLM does not draft with vllm.speculation = "{workload.vllm.speculation}" '
            f"({_cause(error)}); change it, vllm.draft_model, vllm.speculation_options or "
            "rollout.draft_depths"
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
        # compiler and would land in some arm's step.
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


def _cpu_cache_bytes(workload: Workload, layout: WeightLayout) -> int:
    length = workload.rollout.max_new_tokens + CPU_PROMPT_TOKENS
    context = layout.context or length
    batch = _batch_tokens(workload.rollout.max_batch, min(length, context))
    wanted = max(batch, _batch_tokens(1, context)) * layout.token_bytes
    share = int(workload.vllm.gpu_memory * psutil.virtual_memory().total)
    return max(1, min(wanted, CPU_CACHE_BYTES, share))


def _gpu_cache_bytes(workload: Workload, layout: WeightLayout, drafts: bool) -> int | None:
    """None lets vLLM fill its share, which for a small model is millions of Python objects.

    vLLM disregards the share once it is given a size. So it gets one only where a full batch at
    the model's whole context, with the weights, leaves half of the share free.
    """
    if layout.context is None:
        return None
    # A drafter's model has weights and a cache too, taken to be no larger than the policy's.
    models = 2 if drafts and has_weights(workload.vllm.speculation) else 1
    cache = _batch_tokens(workload.rollout.max_batch, layout.context) * layout.token_bytes
    share = workload.vllm.gpu_memory * torch.cuda.get_device_properties(0).total_memory
    return models * cache if models * (cache + layout.weight_bytes) <= share / 2 else None


def _batch_tokens(rows: int, length: int) -> int:
    """Each row may leave a block nearly empty, and vLLM keeps one for itself."""
    return rows * (length + BLOCK_TOKENS) + BLOCK_TOKENS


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
