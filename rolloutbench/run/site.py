"""Where a study runs: its devices, its engine, its cluster and its clock."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from rolloutbench.cluster import hardware, ray_session
from rolloutbench.cluster.crew import Crew
from rolloutbench.cluster.local import LocalCrew
from rolloutbench.cluster.profile import Profile
from rolloutbench.cluster.real import RealCluster
from rolloutbench.config import Workload
from rolloutbench.methods.base import Market
from rolloutbench.ports import EMBEDDED, Capability, Rig
from rolloutbench.run.market import market_of
from rolloutbench.tasks import Scorer, Task
from rolloutbench.types import Mode


@dataclass(frozen=True)
class Site:
    devices: tuple[str, ...]  # the type of each worker's device
    mode: Mode = Mode.MEASURED
    engine: str = "torch"
    cluster: str = "local"
    ray_address: str | None = None
    gpus_each: int = 1  # of a worker, under tensor parallelism
    capabilities: frozenset[Capability] = EMBEDDED
    # Under the wall clock it serves only to estimate; under the virtual one, None until calibrated.
    profile: Profile | None = None
    profile_name: str | None = None
    crowding: str | None = None  # why its timings are unreliable, if they are
    warnings: tuple[str, ...] = ()
    timing: str | None = None  # "turns" or "sequential"; by default turns where they are safe

    @property
    def virtual(self) -> bool:
        return self.mode is Mode.EMULATED

    @property
    def takes_turns(self) -> bool:
        """Whether arms may take turns step by step, memory allowing."""
        if self.cluster != "local" or self.engine != "torch":
            return False
        return self.timing == "turns" if self.timing else set(self.devices) == {hardware.CPU}

    def market(self, workload: Workload) -> Market | None:
        if not (self.virtual and self.profile):
            return None
        return market_of(self.profile, self.devices, workload.prices)

    @contextmanager
    def open(self, workload: Workload, task: Task) -> Iterator[Rig]:
        with self.open_many(workload, task, 1) as rigs:
            yield rigs[0]

    @contextmanager
    def open_many(self, workload: Workload, task: Task, most: int) -> Iterator[list[Rig]]:
        """Clusters of the site's size. Local ones share their devices.

        Ray gives up to `most`, each on devices of its own, and the virtual clock gives one.
        """
        with ExitStack() as stack:
            if self.virtual:
                from rolloutbench.cluster.emulated import EmulatedCluster

                assert self.profile is not None
                score = stack.enter_context(Scorer(workload, task)).score
                rig = EmulatedCluster(self.devices, self.profile, workload, task.stop_ids, score)
                yield [stack.enter_context(closing(rig))]
                return
            # All workers are launched first, so that they import at the same time.
            crews = self._crews(stack, most)
            clusters = [stack.enter_context(closing(RealCluster(crew))) for crew in crews]
            for cluster in clusters:
                scorer = stack.enter_context(Scorer(workload, task))
                cluster.start(workload, task.stop_ids, scorer, self.engine)
            yield [*clusters]

    def _crews(self, stack: ExitStack, most: int) -> Iterator[Crew]:
        if self.ray_address is None:
            seats = hardware.seats(len(self.devices), self.gpus_each)
            yield from (LocalCrew(seats) for _ in range(most))
            return
        session = ray_session.session(self.ray_address, len(self.devices), self.gpus_each)
        needs = stack.enter_context(session)

        from rolloutbench.cluster.ray_crew import RayCrew

        yield from map(RayCrew, needs[:most])
