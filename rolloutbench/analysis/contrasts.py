"""Differences between two arms, paired by seed, for quantities that have no useful ratio."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from pydantic import computed_field

from rolloutbench.analysis.gains import Runs
from rolloutbench.analysis.intervals import CONFIDENCE, CONFIRMATORY_PAIRS, gather
from rolloutbench.analysis.replicates import replicates

BySeed = Mapping[int, float]

_DIGITS = 9  # past these, a difference is the rounding of an interpolation


@dataclass(frozen=True)
class Contrast:
    """One arm's value less another's. What the runs cannot give is None."""

    difference: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    confidence: float = CONFIDENCE
    level: bool = False  # the arms are equal on every seed

    @property
    def side(self) -> int:
        """1 or -1 where the whole interval is above or below zero, and otherwise 0."""
        return int((self.low or 0) > 0) - int((self.high or 0) < 0)

    @computed_field
    @property
    def exploratory(self) -> bool:
        return self.n < CONFIRMATORY_PAIRS


def contrast(ours: BySeed, theirs: BySeed, confidence: float = CONFIDENCE) -> Contrast:
    """A t interval over the seeds that both have."""
    if not (seeds := sorted(ours.keys() & theirs.keys())):
        return Contrast(confidence=confidence)
    gaps = np.array([ours[seed] - theirs[seed] for seed in seeds]).round(_DIGITS) + 0.0
    low, high = gather([seeds], [gaps], [gaps]).bounds((1 - confidence) / 2)
    # Scores lie on a grid, so a few gaps can be equal by chance, and would pass for certainty.
    tied = gaps.min() == gaps.max() and len(seeds) < CONFIRMATORY_PAIRS
    lower, upper = (None, None) if tied or not math.isfinite(low) else (low, high)
    difference = round(float(gaps.mean()), _DIGITS) + 0.0
    return Contrast(difference, lower, upper, len(seeds), confidence, level=not gaps.any())


def shared_confidence(tests: int) -> float:
    """The level of each of several intervals that must all hold (Bonferroni)."""
    return 1 - (1 - CONFIDENCE) / max(tests, 1)


def final_qualities(runs: Runs) -> dict[int, float]:
    scored = (run for run in replicates(runs) if run.evaluations)
    return {run.seed: run.evaluations[-1].quality for run in scored if run.seed is not None}


def mean_of(values: BySeed) -> float | None:
    return sum(values.values()) / len(values) if values else None


def mean(values: Iterable[float | None]) -> float | None:
    """Unknown if any value is, or if there is none."""
    given = list(values)
    known = [value for value in given if value is not None]
    return fmean(known) if 0 < len(known) == len(given) else None
