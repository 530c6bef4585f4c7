"""What an engine's folder provides. `ports.Engine` is the replica itself."""

from collections.abc import Callable
from dataclasses import dataclass

from rolloutbench.config import Workload
from rolloutbench.ports import Address, Capability, Chunk, Engine, RunOptions, Sample, Weights


class EngineHost:
    """Keeps the engine of one worker, from run to run. Only `reset` must be written."""

    engine: Engine
    drafter: str | None = None  # in words, where the engine drafts by itself
    verifies = False  # whether it wants `verify` after a run's first new weights

    def reset(self, workload: Workload, options: RunOptions) -> None:
        """Have an `engine` that remembers nothing of the last run. Its weights come next."""
        raise NotImplementedError

    def restore_drafter(self, weights: Weights) -> None:
        """For a draft model that is a version of the policy."""

    def unreported(self) -> list[Chunk]:
        """For a checkpoint: what each request has made since its last chunk. Nothing changes."""
        return []

    def make_room(self) -> None:
        """The learner on this device is about to work."""

    def verify(self, sample: Sample) -> None:
        """Raise RunError unless the engine gives the sample's log-probs, at temperature 1."""

    def connect(self, lead: Address, replicas: int, place: int | None, leads: bool) -> bool:
        """Whether this run's weights go by `send` and `receive`, and not through host memory.

        Every worker of an overlapped run is asked. `place` is None on one that learns.
        """
        return False

    def send(self, weights: Weights) -> None:
        raise NotImplementedError

    def receive(self, version: int, keep_cache: bool) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class EngineKind:
    """A folder's `ENGINE`. Studies are planned with it, so only `start` imports anything slow."""

    name: str  # for --engine
    start: Callable[[Workload, frozenset[int], str], EngineHost]  # with stop ids and torch's device
    capabilities: Callable[[bool], frozenset[Capability]]  # given whether there are GPUs
    require: Callable[[], None] = lambda: None  # raises InputError if it cannot run here
    default_on_gpu: Callable[[], bool] = lambda: False
    gpus_each: Callable[[Workload], int] = lambda workload: 1  # of one replica
