"""Chooses each arm's settings: from one grid, on the same pilot seeds, by the same rule."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from rolloutbench.analysis.cost import Currency, cost_to_quality
from rolloutbench.analysis.targets import finite
from rolloutbench.loop.arm import ArmConfig
from rolloutbench.protocol.arms import nature
from rolloutbench.protocol.folder import folder_name
from rolloutbench.protocol.grid import beyond, value_of, with_settings
from rolloutbench.record.native import read_run
from rolloutbench.record.schema import PILOT_FOLDER, ArmTuning, Grid, Trial
from rolloutbench.run.job import Job

FIRST_PILOT_SEED = 500_000  # a study's seeds end before this, and calibration's begin after
HOPELESS = 1.3  # times the cost of a rival on the same seeds

Point = tuple[tuple[str, Any], ...]  # a value for each key
Values = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Pilot:
    cost: float  # device-seconds to a lasting q; infinite for a miss
    quality: float  # at its end
    spent: float  # device-seconds


# Makes these runs, or finds them made. Those of one list are compared with each other.
RunPilots = Callable[[list[list[Job]]], Mapping[Path, Pilot]]


def read_pilot(folder: Path) -> Pilot:
    """One that diverged has no evaluation, and is the worst of misses."""
    run = read_run(folder)
    spent = (run.devices or 0) * (run.train_seconds or 0.0)
    if not (cost := cost_to_quality(run, run.target, Currency.DEVICE_SECONDS)):
        return Pilot(math.inf, -math.inf, spent)
    return Pilot(cost.value, run.evaluations[-1].quality, spent)


def tune(
    arms: Sequence[ArmConfig], grid: Grid, study: Path, run: RunPilots
) -> dict[str, ArmTuning]:
    """Seed by seed. A winner at the edge of the grid extends it, for every arm."""
    leaders = tuning_leaders(arms)
    races = {arm.name: _Race(arm, study) for arm in arms if leaders.get(arm.name) == arm.name}
    values = {key: list(each) for key, each in grid.values.items()}
    extensions = grid.extensions
    for seeds in range(1, grid.seeds + 1):
        while True:
            due = [(race, point) for race in races.values() for point in race.due(values, seeds)]
            if due:
                _run_next_seed(due, run)
                continue
            edges = {edge for race in races.values() for edge in race.past_edges(values)}
            if not (edges and extensions):
                break
            extensions -= 1
            for key, value in sorted(edges):
                values[key].append(value)
    results = {name: race.result(values) for name, race in races.items()}
    return {
        name: results[name]
        if name == leader
        else results[leader].model_copy(update={"same_as": leader, "device_seconds": 0.0})
        for name, leader in leaders.items()
    }


def tuning_leaders(arms: Sequence[ArmConfig]) -> dict[str, str]:
    """For each arm that is tuned, the arm whose pilots choose for it.

    Fewer devices, a matched cost and a random control take the choice of the arm that they copy.
    """
    firsts: dict[str, str] = {}
    return {
        arm.name: firsts.setdefault(nature(_as_pilot(arm)), arm.name) for arm in arms if arm.tunable
    }


def tuned_arms(arms: Sequence[ArmConfig], tuning: Mapping[str, ArmTuning]) -> list[ArmConfig]:
    """With their chosen settings. An untuned arm that now equals a tuned one is run only once."""
    kept: dict[str, ArmConfig] = {}
    for arm in sorted(arms, key=lambda arm: not arm.tunable):
        chosen = tuning[arm.name].chosen if arm.name in tuning else {}
        changed = {k: value for k, value in chosen.items() if value != value_of(arm.workload, k)}
        arm = replace(arm, workload=with_settings(arm.workload, changed), tuned=changed)
        same = (a for a in kept.values() if nature(a) == nature(replace(arm, tunable=True)))
        if not arm.tunable and (twin := next(same, None)):
            arm = replace(twin, roles=(*twin.roles, *arm.roles))
        kept[arm.name] = arm
    return [kept[arm.name] for arm in arms if arm.name in kept]


def _as_pilot(arm: ArmConfig) -> ArmConfig:
    return replace(arm, probe_drift=False, control_of=None, budget_of=None, device_share=1.0)


def _run_next_seed(due: Sequence[tuple["_Race", Point]], run: RunPilots) -> None:
    jobs = [race.next_job(point) for race, point in due]
    groups: dict[tuple[str, int], list[Job]] = {}
    for (race, _), job in zip(due, jobs, strict=True):
        groups.setdefault((race.arm.name, job.seed), []).append(job)
    made = run(list(groups.values()))
    for (race, point), job in zip(due, jobs, strict=True):
        race.pilots[point].append(made[job.folder])


class _Race:
    """One arm's pilots. A key that the protocol sets for the arm stays as it is."""

    def __init__(self, arm: ArmConfig, study: Path) -> None:
        self.arm = _as_pilot(arm)
        self.pilots: dict[Point, list[Pilot]] = {}  # in the order of their seeds
        self._folder = study / PILOT_FOLDER / folder_name(arm.name)

    def due(self, values: Values, seeds: int) -> list[Point]:
        """The points that have had fewer seeds than this, and are not hopeless."""
        own = {key.lower() for key in self.arm.overrides}
        axes = [[(key, value) for value in each] for key, each in values.items() if key not in own]
        for point in product(*axes):
            self.pilots.setdefault(point, [])
        return [
            p for p, runs in self.pilots.items() if len(runs) < seeds and not self._beaten(runs)
        ]

    def next_job(self, point: Point) -> Job:
        seed = FIRST_PILOT_SEED + len(self.pilots[point])
        words = " ".join(f"{key.partition('.')[2]}={value}" for key, value in point)
        workload = with_settings(self.arm.workload, dict(point))
        pilot = replace(self.arm, name=f"{self.arm.name} {words}".strip(), workload=workload)
        return Job(pilot, seed, self._folder / folder_name(words) / f"seed-{seed}")

    def past_edges(self, values: Values) -> Iterator[tuple[str, Any]]:
        for key, chosen in self._winner():
            if (value := beyond(self.arm.workload, key, values[key], chosen)) is not None:
                yield key, value

    def result(self, values: Values) -> ArmTuning:
        return ArmTuning(
            chosen=dict(self._winner()),
            tried=[
                Trial(
                    settings=dict(point),
                    cost=finite(_cost(runs)),
                    runs=len(runs),
                    reached=sum(math.isfinite(run.cost) for run in runs),
                    quality=finite(_quality(runs)),
                )
                for point, runs in self.pilots.items()
            ],
            at_edge=any(self.past_edges(values)),
            device_seconds=sum(run.spent for runs in self.pilots.values() for run in runs),
        )

    def _beaten(self, runs: Sequence[Pilot]) -> bool:
        """A rival that goes on to fail beats nobody, so those that it had dropped come back."""

        def beats(rival: Sequence[Pilot]) -> bool:
            then = rival[: len(runs)]
            if math.isfinite(_cost(rival)):
                limit = max(HOPELESS * _cost(then), _cost(rival))
                return _cost(runs) > limit or math.isinf(_cost(runs))
            return math.isinf(_cost(runs)) and _quality(runs) < min(_quality(then), _quality(rival))

        rivals = (rival for rival in self.pilots.values() if len(rival) >= len(runs))
        return bool(runs) and any(map(beats, rivals))

    def _winner(self) -> Point:
        """Of those that had every seed so far. If all miss, the one that ends highest."""
        pilots = self.pilots
        return min(pilots, key=lambda p: (-len(pilots[p]), _cost(pilots[p]), -_quality(pilots[p])))


def _cost(runs: Sequence[Pilot]) -> float:
    return median(run.cost for run in runs)


def _quality(runs: Sequence[Pilot]) -> float:
    return median(run.quality for run in runs)
