"""Takes the first step's one-time costs before any run's clock starts."""

import gc
from time import perf_counter

from rolloutbench.config import Workload
from rolloutbench.loop.coordinator import Coordinator
from rolloutbench.methods.stack import Stack
from rolloutbench.ports import ManagedCluster, RunOptions
from rolloutbench.tasks import Task

_TOKENS = 16


def warm_up(cluster: ManagedCluster, workload: Workload, task: Task) -> float:
    """One short step on every device. The reset before a run undoes all that it learnt."""
    start = perf_counter()
    tokens = min(workload.rollout.max_new_tokens, _TOKENS)
    brief = workload.changed(
        rollout={"max_new_tokens": tokens, "prompts_per_step": cluster.samplers}, train={"steps": 1}
    )
    cluster.reset(brief, RunOptions())
    list(Coordinator(cluster, brief, task.train, Stack({}), seed=-1).steps())
    gc.freeze()  # or each full collection walks all of torch, inside some arm's step
    return perf_counter() - start
