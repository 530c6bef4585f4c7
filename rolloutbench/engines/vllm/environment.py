"""The variables that keep vLLM quiet, in this process and on this machine."""

import os

FORCED = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    # The scheduler stays in this process, so that `step` is one pass and an abort loses no token.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    # The learner has started CUDA, which does not survive a fork.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # standard output is kept for --json
}
DEFAULTS = {
    # Without an address, vLLM finds one by opening a socket towards a public DNS server.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # a worker has pinned itself already
    "VLLM_LOGGING_LEVEL": "ERROR",
}
# These also govern the learner's collectives, so only a process that starts vLLM gets them.
# A worker that must reach other nodes has named NCCL's by then.
INTERFACES = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def confine() -> None:
    """No telemetry, and loopback unless the user has named an address. Only vLLM reads these."""
    os.environ.update(FORCED)
    _fill(DEFAULTS)


def confine_collectives() -> None:
    _fill(INTERFACES)


def use_old_model_runner() -> None:
    _fill({"VLLM_USE_V2_MODEL_RUNNER": "0"})


def _fill(values: dict[str, str]) -> None:
    for name, value in values.items():
        os.environ[name] = os.environ.get(name) or value
