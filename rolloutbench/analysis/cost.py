"""The four currencies, and C(q): what a run had spent when it reached a quality."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import median

import numpy as np

from rolloutbench.analysis.intervals import Cost
from rolloutbench.errors import InputError, suggest
from rolloutbench.record.run import CrossingRule, Evaluation, Run

LARGE_TEST_SET = 5000  # questions: all of MATH's test split
MIN_BENDS = 5
RELAPSE_ERRORS = 4  # standard errors under q; a run that hovers at q does not fall this far
JUMP = 0.5  # of a run's climb; past this between two evaluations, a straight line is a guess
LIKE_SPACING = 2  # the most by which two arms' steps between evaluations may differ, as a factor


class Currency(StrEnum):
    SECONDS = "seconds"
    DEVICE_SECONDS = "device_seconds"
    TOKENS = "tokens"
    MONEY = "money"


@dataclass(frozen=True)
class Crossing:
    """The bracket in which a run first reached a quality."""

    at: Evaluation | None  # None for a censored run
    before: Evaluation | None  # of a censored run, its last


def per_second(run: Run, currency: Currency) -> float | None:
    """What one second of the run costs. Idle devices are charged."""
    return {
        Currency.SECONDS: 1.0,
        Currency.DEVICE_SECONDS: run.devices,
        Currency.MONEY: None if run.price_per_hour is None else run.price_per_hour / 3600,
    }.get(currency)


def spent(run: Run, evaluation: Evaluation | None, currency: Currency) -> float | None:
    if evaluation is None:
        return None
    if currency is Currency.TOKENS:
        return evaluation.tokens
    rate = per_second(run, currency)
    return None if rate is None or evaluation.seconds is None else rate * evaluation.seconds


def find_crossing(run: Run, quality: float | None) -> Crossing | None:
    """None where there is no target or no evaluation."""
    if quality is None or not run.evaluations:
        return None
    before = None
    for evaluation in run.evaluations:
        if evaluation.quality >= quality:
            return Crossing(evaluation, before)
        before = evaluation
    return Crossing(None, before)


def with_crossing(runs: Sequence[Run], rule: str) -> tuple[Run, ...]:
    if rule not in (choices := (CrossingRule.INTERPOLATED, CrossingRule.FIRST)):
        raise InputError(f'there is no crossing "{rule}"; {suggest(rule, choices)}')
    return tuple(replace(run, crossing=CrossingRule(rule)) for run in runs)


def lasting_crossing(run: Run, quality: float | None) -> Crossing | None:
    """The first crossing after which the run is not clearly under q: at its end, or mostly."""
    first = find_crossing(run, quality)
    if quality is None or not (first and first.at):
        return first
    curve = [each.quality for each in run.evaluations]
    start = curve[0]
    # Scatter passes for noise, so a ragged collapse would excuse itself without this limit.
    most = (quality - start) / 2 if quality > start else math.inf
    for at, evaluation in enumerate(run.evaluations):
        if evaluation.quality >= quality and (at == 0 or curve[at - 1] < quality):
            lowest = min(curve[-1], median(curve[at:]))
            if lowest >= quality or quality - lowest <= clear_margin(
                run, run.evaluations[-1], most
            ):
                return Crossing(evaluation, run.evaluations[at - 1] if at else None)
    return Crossing(None, run.evaluations[-1])


def counted_crossing(run: Run, quality: float | None) -> Crossing | None:
    """By the run's own rule."""
    return (find_crossing if run.crossing is CrossingRule.FIRST else lasting_crossing)(run, quality)


def reaches(run: Run, quality: float | None) -> bool:
    return bool((crossing := counted_crossing(run, quality)) and crossing.at)


def interpolate(
    crossing: Crossing, quality: float, value: Callable[[Evaluation], float | None]
) -> float | None:
    """On the straight line between the evaluations around q. With none before, at the first."""
    at, before = crossing.at, crossing.before
    if at is None or before is None:
        return value(at) if at else None
    low, high = value(before), value(at)
    if low is None or high is None:
        return None
    return low + (high - low) * (quality - before.quality) / (at.quality - before.quality)


def cost_to_quality(run: Run, quality: float | None, currency: Currency) -> Cost | None:
    """C(q): infinite for a run that never got there, None where it is unknown."""
    crossing = counted_crossing(run, quality)
    if crossing is None or quality is None:
        return None
    least = spent(run, crossing.before, currency) if crossing.before else 0.0
    most = spent(run, crossing.at, currency) if crossing.at else math.inf
    if least is None or most is None:
        return None
    if run.crossing is CrossingRule.INTERPOLATED and crossing.at and crossing.before:
        value = interpolate(crossing, quality, lambda each: spent(run, each, currency))
        return None if value is None else Cost.exact(run.seed, value)
    return Cost(run.seed, most, least, most)


def on_one_rule(arms: Sequence[Sequence[Run]], quality: float | None) -> list[Sequence[Run]]:
    """Where a straight line would mislead, no arm is interpolated, so all are read alike."""
    if not why_bracketed(arms, quality):
        return list(arms)
    return [[replace(run, crossing=CrossingRule.BRACKETED) for run in arm] for arm in arms]


def why_bracketed(arms: Sequence[Sequence[Run]], quality: float | None) -> str | None:
    """A clause, or None where C(q) may be interpolated."""
    spacings = []
    for arm in arms:
        runs = [run for run in arm if run.crossing is CrossingRule.INTERPOLATED]
        crossed = [(r, c) for r in runs if (c := lasting_crossing(r, quality)) and c.at]
        if crossed and 2 * sum(_jumps(*each) for each in crossed) >= len(crossed):
            return "one interval between evaluations holds over half of the climb"
        ends = [(c.before.step, c.at.step) for _, c in crossed if c.at and c.before]
        if gaps := [at - before for before, at in ends if at is not None and before is not None]:
            spacings.append(median(gaps))
    if spacings and max(spacings) > LIKE_SPACING * min(spacings):
        return "one arm is evaluated far less often than another"
    return None


def _jumps(run: Run, crossing: Crossing) -> bool:
    """In the interval that holds q, or beside it, where it would bend the line as much."""
    if crossing.before is None:
        return False
    curve = np.array([each.quality for each in run.evaluations])
    at = next(index for index, each in enumerate(run.evaluations) if each is crossing.at)
    places = [each.seconds if each.step is None else each.step for each in run.evaluations]
    lengths = np.nan_to_num(np.diff(np.array(places, float)), nan=1.0).clip(min=1e-9)
    rises = np.diff(curve) * np.minimum(1, lengths[at - 1] / lengths)
    climb = curve.max() - curve[:at].min()
    return bool(rises[max(at - 2, 0) : at + 1].max() > JUMP * climb * (1 + 1e-9))


def median_cost(runs: Sequence[Run], quality: float | None, currency: Currency) -> float | None:
    """The median C(q), with misses as infinite."""
    costs = [cost_to_quality(run, quality, currency) for run in on_one_rule([runs], quality)[0]]
    values = [cost.value for cost in costs if cost]
    return median(values) if values and len(values) == len(costs) else None


def count_reached(runs: Sequence[Run], quality: float | None) -> tuple[int, int]:
    """How many runs reached the quality, of those that were evaluated."""
    evaluated = [run for run in runs if find_crossing(run, quality)]
    return sum(reaches(run, quality) for run in evaluated), len(evaluated)


def met_before_training(run: Run, quality: float | None) -> bool:
    crossing = find_crossing(run, quality)
    if not (crossing and crossing.at):
        return False
    # A trainer that counts from 0 has paid for a step by its evaluation at step 0.
    return crossing.at.step == 0 if crossing.at.seconds is None else crossing.at.seconds == 0


def near_miss(run: Run, quality: float | None) -> Evaluation | None:
    """The first evaluation, up to the crossing, that is within one standard error of q."""
    if quality is None:
        return None
    scatter = _scatter(run)
    for evaluation in run.evaluations:
        if abs(evaluation.quality - quality) < _error(evaluation, scatter):
            return evaluation
        if evaluation.quality >= quality:
            break
    return None


def relapse(run: Run, quality: float | None) -> Evaluation | None:
    """The last evaluation of a run that reached q, and did not stay there."""
    first, lasting = find_crossing(run, quality), lasting_crossing(run, quality)
    return run.evaluations[-1] if first and first.at and lasting and not lasting.at else None


def clear_margin(run: Run, evaluation: Evaluation, most: float = math.inf) -> float:
    """How far from this evaluation a quality is clearly another. `most` limits an estimate."""
    return RELAPSE_ERRORS * _error(evaluation, min(_scatter(run), most / RELAPSE_ERRORS))


def _error(evaluation: Evaluation, scatter: float) -> float:
    """Unless recorded, it is the curve's scatter, and for a share at least a large test set's."""
    if evaluation.standard_error is not None:
        return evaluation.standard_error
    share = min(max(evaluation.quality, 0.0), 1.0)
    return max(scatter, math.sqrt(share * (1 - share) / LARGE_TEST_SET))


def _scatter(run: Run) -> float:
    """A robust standard deviation of the evaluations about their trend."""
    bends = np.diff([evaluation.quality for evaluation in run.evaluations], n=2)
    if len(bends) < MIN_BENDS:
        return 0.0
    # A second difference has six times the variance of a point; 0.6745 turns a MAD into a sigma.
    return round(float(np.median(np.abs(bends - np.median(bends)))) / 0.6745 / math.sqrt(6), 12)


def quality_range(runs: Sequence[Run], points: int = 80) -> list[float]:
    """Targets over which C(q) changes, up to the best quality; empty if nothing improved."""
    curves = [[e.quality for e in run.evaluations] for run in runs if run.evaluations]
    if not any(max(curve) > curve[0] for curve in curves):
        return []
    lowest, best = min(curve[0] for curve in curves), max(map(max, curves))
    # Where every run leaps by its first paid evaluation, all targets below that cost the same.
    paid = min((e.quality for r in runs for e in r.evaluations if e.seconds != 0), default=best)
    start = max(lowest, paid - (best - paid) / 4) if paid < best else lowest
    return np.linspace(start, best, points).tolist()


def default_currency(runs: Sequence[Run]) -> Currency:
    known = all(run.devices is not None for run in runs)
    return Currency.DEVICE_SECONDS if known else Currency.SECONDS


def default_quality(runs: Sequence[Run]) -> float | None:
    """The first stated target among the runs that were evaluated."""
    return next((run.target for run in runs if run.target is not None and run.evaluations), None)
