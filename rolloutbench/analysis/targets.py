"""C(q) over a range of targets, because the verdict often turns on the target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rolloutbench.analysis.cost import Currency, count_reached, median_cost
from rolloutbench.analysis.gains import GainName, Runs, gain
from rolloutbench.analysis.intervals import Gain

SHOWN_TARGETS = 6
PROBED_TARGETS = 60
FLIP_MARGIN = 1.05  # a gain nearer to 1 than this takes no side


@dataclass(frozen=True)
class TargetCost:
    """One arm at one target. A median that is unknown or infinite is None."""

    target: float
    arm: str
    reached: int
    runs: int
    seconds: float | None
    device_seconds: float | None
    tokens: int | float | None
    money: float | None
    gain: Gain | None  # over the baseline


def shown_targets(runs: Runs, quality: float | None = None) -> list[float]:
    """A few round targets, densest where the runs set their records, and `quality` itself."""
    return sorted({*_targets(runs, SHOWN_TARGETS, 2), *([] if quality is None else [quality])})


def _targets(runs: Runs, count: int, digits: int) -> list[float]:
    """C(q) changes only at a record. Each is rounded down, so that it can be typed and is met."""
    if not (records := _records(runs)):
        return []
    start = _start(runs)
    places = min(digits - 1 + math.ceil(-math.log10(records[-1] - start)), 15)
    picks = (records[round(i)] for i in np.linspace(0, len(records) - 1, count))
    floors = {round(math.floor(p * 10.0**places + 1e-9) / 10.0**places, places) for p in picks}
    return sorted(target for target in floors if target > start)


def target_costs(
    arms: Mapping[str, Runs], quality: float | None, baseline: str | None = None
) -> list[TargetCost]:
    """At the shown targets."""
    every = [run for arm in arms.values() for run in arm]
    targets = shown_targets(every, quality) if any(run.evaluations for run in every) else []
    return [
        TargetCost(
            target,
            name,
            *count_reached(runs, target),
            seconds=finite(median_cost(runs, target, Currency.SECONDS)),
            device_seconds=finite(median_cost(runs, target, Currency.DEVICE_SECONDS)),
            tokens=finite(median_cost(runs, target, Currency.TOKENS)),
            money=finite(median_cost(runs, target, Currency.MONEY)),
            gain=None
            if baseline is None or name == baseline
            else gain(GainName.TO_QUALITY, [arms[baseline]], [runs], target),
        )
        for target in targets
        for name, runs in arms.items()
    ]


def flip(ratios: Mapping[float, float | None]) -> tuple[float, float] | None:
    """The targets of the least and the greatest ratio, if they lie on opposite sides of 1."""
    known = {target: ratio for target, ratio in ratios.items() if ratio is not None}
    if not known or min(known.values()) > 1 / FLIP_MARGIN or max(known.values()) < FLIP_MARGIN:
        return None
    return min(known, key=known.__getitem__), max(known, key=known.__getitem__)


def ratios_by_target(over: Sequence[Runs], under: Sequence[Runs]) -> dict[float, float | None]:
    """Not in the first tenth of the climb, where C(q) is the noise of the first evaluations."""
    runs = [run for arm in (*over, *under) for run in arm]
    first = max((run.evaluations[0].quality for run in runs if run.evaluations), default=0.0)
    targets = _targets(runs, PROBED_TARGETS, 3)
    targets = [target for target in targets if target > first + (targets[-1] - first) / 10]
    return {target: gain(GainName.TO_QUALITY, over, under, target).ratio for target in targets}


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _start(runs: Runs) -> float:
    """The quality that some run has at no cost, or just under the worst where none is known."""
    firsts = [run.evaluations[0] for run in runs if run.evaluations]
    free = [first.quality for first in firsts if first.seconds == 0]
    worst = min(first.quality for first in firsts)
    return max(free) if free else worst - max(abs(worst) / 10, 1e-3)


def _records(runs: Runs) -> list[float]:
    """Every quality that was a run's best so far, and took training to reach."""
    curves = [[each.quality for each in run.evaluations] for run in runs if run.evaluations]
    if not curves:
        return []
    start = _start(runs)
    bests = {best for curve in curves for best in np.maximum.accumulate(curve).tolist()}
    return sorted(best for best in bests if best > start)
