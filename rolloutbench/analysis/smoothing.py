"""Two checks on C(q) that do not take each evaluation at its word. Neither replaces it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rolloutbench.analysis.cost import Currency, spent
from rolloutbench.analysis.gains import Runs
from rolloutbench.record.run import Floats, Run

MIN_FIT_EVALUATIONS = 6  # in a run; the sigmoid has four parameters
MIN_EXPLAINED = 0.5  # of the variance; a worse fit describes noise
MAX_EXTRAPOLATION = 10  # times the cost of the longest run


@dataclass(frozen=True)
class Sigmoid:
    """quality = start + (ceiling - start) / (1 + (midpoint / cost) ** steepness)"""

    start: float
    ceiling: float
    midpoint: float
    steepness: float
    seen: float  # the greatest cost among the fitted points
    levels_off: bool  # false where the ceiling is only the limit that the fit was given

    def cost(self, quality: float) -> float | None:
        """None where the curve does not rise through `quality` within the limit."""
        if not self.start < quality < self.ceiling:
            return None
        odds = (quality - self.start) / (self.ceiling - quality)
        log = math.log(self.midpoint) + math.log(odds) / self.steepness
        return math.exp(log) if log <= math.log(MAX_EXTRAPOLATION * self.seen) else None


def isotonic(run: Run) -> Run:
    """The run with the nearest curve that never falls, so that one lucky score decides less."""
    from scipy.optimize import isotonic_regression  # deferred: slow to import

    if not run.evaluations:
        return run
    levels = isotonic_regression([each.quality for each in run.evaluations]).x
    smooth = (
        replace(each, quality=each.quality if math.isclose(level, each.quality) else level)
        for each, level in zip(run.evaluations, levels.tolist(), strict=True)
    )
    return replace(run, evaluations=tuple(smooth))


def fit_sigmoid(runs: Runs, currency: Currency) -> Sigmoid | None:
    """One least-squares curve through every run of an arm. None where the points support none."""
    from scipy.optimize import least_squares
    from scipy.special import expit

    points = [(spent(r, each, currency), each.quality) for r in runs for each in r.evaluations]
    if not runs or min(len(run.evaluations) for run in runs) < MIN_FIT_EVALUATIONS:
        return None
    costs, qualities = np.array(points, float).T
    seen, least, span = costs.max(), qualities.min(), np.ptp(qualities)
    if not (seen > 0 and span > 0):  # false too for an unknown cost, which is NaN here
        return None
    with np.errstate(divide="ignore"):
        logs, scaled = np.log(costs / seen), (qualities - least) / span

    def misfit(x: Floats) -> Floats:
        start, ceiling, log_midpoint, steepness = x
        return start + (ceiling - start) * expit(steepness * (logs - log_midpoint)) - scaled

    # Qualities between 0 and 1 are taken to be shares, which cannot rise above 1.
    top = (1 - least) / span if least >= 0 and qualities.max() <= 1 else 10.0
    fit = least_squares(misfit, [0, 0.99, -1, 1.5], bounds=([-1, 0, -12, 0.2], [1, top, 5, 20]))
    start, ceiling, log_midpoint, steepness = fit.x.tolist()
    explained = 1 - (fit.fun**2).mean() / scaled.var()
    if not fit.success or ceiling <= start or explained < MIN_EXPLAINED:
        return None
    return Sigmoid(
        float(least + span * start),
        float(least + span * ceiling),
        float(seen * math.exp(log_midpoint)),
        steepness,
        float(seen),
        bool(ceiling < top * 0.999),
    )
