"""One result, many headlines: the speedups that could be quoted from the same two arms."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from rolloutbench.analysis.gains import Runs, rollout_seconds
from rolloutbench.analysis.replicates import replicates
from rolloutbench.analysis.window import common_window
from rolloutbench.record.run import Floats, Run


class Boundary(StrEnum):
    ROLLOUT = "rollout phase"
    STEP = "whole step"
    DEVICES = "whole step on all devices"


class Unit(StrEnum):
    STEP = "step"
    TOKEN = "generated token"
    SAMPLE = "trained sample"


@dataclass(frozen=True)
class Headline:
    """The baseline's time for one unit over the candidate's, under three statistics."""

    arm: str
    boundary: Boundary
    unit: Unit
    mean: float  # of the totals
    median: float  # of each run's median step
    best: float  # at the step that flatters the candidate most


def headlines(baseline: Runs, candidate: Runs, arm: str = "candidate") -> list[Headline]:
    """Those that the runs support. Runs are combined by their geometric mean, as in the gains."""
    shared = common_window([replicates(baseline), replicates(candidate)])
    arms, window = shared.arms, np.array(shared.steps)
    if not (all(arms) and len(window)):
        return []
    same_devices = len({run.devices for runs in arms for run in runs}) == 1
    boundaries = [b for b in Boundary if not (b is Boundary.DEVICES and same_devices)]
    found = (_headline(arm, arms, window, each, unit) for each in boundaries for unit in Unit)
    return [headline for headline in found if headline]


def _headline(
    name: str, arms: Sequence[Runs], window: np.ndarray, boundary: Boundary, unit: Unit
) -> Headline | None:
    logs = []
    for arm in arms:
        series = [_series(run, window, boundary, unit) for run in arm]
        if any(each is None for each in series):
            return None
        seconds, units = np.array(series).transpose(1, 0, 2)  # each by run and step
        with np.errstate(divide="ignore", invalid="ignore"):
            by_step = np.where(units > 0, seconds / units, np.inf)
            totals = np.log(seconds.sum(1) / units.sum(1)).mean()
            medians = np.log(np.median(by_step, 1)).mean()
            logs.append(np.r_[totals, medians, np.log(by_step).mean(0)])
    with np.errstate(invalid="ignore", over="ignore"):
        mean, median, *steps = np.exp(logs[0] - logs[1]).tolist()
    steps = [ratio for ratio in steps if 0 < ratio < np.inf]
    if not (steps and 0 < mean < np.inf and 0 < median < np.inf):
        return None
    return Headline(name, boundary, unit, mean, median, max(steps))


def _series(
    run: Run, window: np.ndarray, boundary: Boundary, unit: Unit
) -> tuple[Floats, Floats] | None:
    """Seconds and units at each step of the window, with a repeated step's rows added up."""
    steps = run.steps
    seconds = rollout_seconds(run) if boundary is Boundary.ROLLOUT else steps.seconds
    rate = run.devices if boundary is Boundary.DEVICES else 1
    counts = steps.tokens if unit is Unit.TOKEN else steps.samples
    if seconds is None or rate is None or (counts is None and unit is not Unit.STEP):
        return None
    inside = np.isin(steps.ordinal, window)
    place = np.searchsorted(window, steps.ordinal[inside])
    spent = rate * np.bincount(place, seconds[inside]).astype(float)
    if counts is None or unit is Unit.STEP:
        return spent, np.ones(len(window))
    return spent, np.bincount(place, counts[inside]).astype(float)
