"""The vLLM engine. `support` needs neither vLLM nor torch, so a study is planned without them."""

from rolloutbench.config import Workload
from rolloutbench.engines.base import EngineHost, EngineKind
from rolloutbench.engines.vllm import support
from rolloutbench.engines.vllm.environment import confine

confine()  # here, so that no module of the package can import vLLM before it


def _start(workload: Workload, stop_ids: frozenset[int], device: str) -> EngineHost:
    from rolloutbench.engines.vllm.host import VllmHost

    return VllmHost(workload, stop_ids, device)


ENGINE = EngineKind(
    "vllm",
    _start,
    support.capabilities,
    support.require,
    default_on_gpu=support.installed,
    gpus_each=lambda workload: workload.vllm.tensor_parallel,
)
