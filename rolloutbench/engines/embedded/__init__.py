"""The embedded engine: transformers' own models, in the worker's process."""

from rolloutbench.config import Workload
from rolloutbench.engines.base import EngineHost, EngineKind
from rolloutbench.ports import EMBEDDED


def _start(workload: Workload, stop_ids: frozenset[int], device: str) -> EngineHost:
    from rolloutbench.engines.embedded.host import EmbeddedHost

    return EmbeddedHost(workload, stop_ids, device)


ENGINE = EngineKind("torch", _start, lambda on_gpu: EMBEDDED)
