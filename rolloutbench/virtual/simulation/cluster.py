"""The virtual cluster over engines that know only lengths.

A replica's turn is a stretch of passes up to its next completion. A command that arrives meanwhile
cuts the stretch at the end of the pass under way, so times are those of going pass by pass.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from rolloutbench import ports
from rolloutbench.types import Phase, Prompt, Work
from rolloutbench.virtual.cluster import PASS_END, TURN, VirtualCluster, Weightless
from rolloutbench.virtual.profile import Profile
from rolloutbench.virtual.simulation.engine import Respond, SimulatedEngine


class _Lengths(Weightless):
    engines: Sequence[SimulatedEngine]

    def __init__(self, engines: Sequence[SimulatedEngine]) -> None:
        self.engines = engines

    def begin(self, replica: int) -> None:
        self.engines[replica].begin()

    def end(self, replica: int) -> list[ports.Chunk]:
        return self.engines[replica].end()

    def score(self, responses: Sequence[tuple[Prompt, Any]]) -> list[float]:
        return [response.tag for _, response in responses]


class SimulatedCluster(VirtualCluster):
    def __init__(
        self,
        devices: Sequence[str],
        profile: Profile,
        outcome: Respond,
        max_batch: int,
        acceptance: float = 0.0,
    ) -> None:
        self._engines = [
            SimulatedEngine(outcome, max_batch, profile.kv_tokens.get(kind), acceptance)
            for kind in devices
        ]
        self._stretches: dict[int, tuple[float, float]] = {}  # start and end, by replica
        super().__init__(devices, profile, _Lengths(self._engines))

    @property
    def preemptions(self) -> int:
        return sum(engine.preemptions for engine in self._engines)

    def _deliver(self, index: int, command: ports.Generate | ports.Abort | ports.Load) -> None:
        self._interrupt(index)
        super()._deliver(index, command)

    def _occupy(self, index: int, phase: Phase, earliest: float, seconds: float) -> ports.Span:
        self._interrupt(index)
        return super()._occupy(index, phase, earliest, seconds)

    def _begin_pass(self, index: int, now: float) -> None:
        self._backend.begin(index)
        self._end_after(index, now, self._engines[index].ahead)

    def _interrupt(self, index: int) -> None:
        if index not in self._stretches:
            return
        start, ahead = self._stretches[index][0], self._engines[index].ahead
        needed = 1 + bisect_left(
            range(1, ahead), self._now, key=lambda passes: start + self._seconds(index, passes)
        )
        if needed < ahead:
            self._end_after(index, start, needed)

    def _seconds(self, index: int, passes: int) -> float:
        return self._replicas[index].costs.generation(self._engines[index].outlook(passes))

    def _end_after(self, index: int, start: float, passes: int) -> None:
        self._engines[index].ahead = passes
        end = self._replicas[index].free_at = start + self._seconds(index, passes)
        self._stretches[index] = start, end
        self._plan(end, index, PASS_END)

    def _end_pass(self, index: int) -> None:
        stretch = self._stretches.get(index)
        if stretch is None or stretch[1] != self._now:  # it was cut short, and has ended
            return
        del self._stretches[index]
        if chunks := self._backend.end(index):
            self._report(index, self._now, chunks)
        self._plan(self._now, index, TURN)

    def _take_work(self, index: int) -> Work:
        return self._engines[index].take_work()
