"""Whether the runs' qualities are one score, on one scale, to the end, with more being better."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from rolloutbench.analysis.cost import clear_margin
from rolloutbench.record.run import CrossingRule, Run

SAME_START = 3  # the most that two first evaluations of one model differ by, as a factor
OTHER_SCALE = 5  # the least that two runs' greatest values differ by, if one is in per cent
UNSCORED = 3  # times the widest gap between a run's evaluations, which may follow its last

_LOWER = {"loss", "nll", "perplexity", "ppl", "bpb", "error", "err", "wer", "cer", "regret"}
_LOWER |= {"losses", "ce", "xent", "entropy", "errors", "mse", "rmse", "mae", "kl"}
_HIGHER = {"acc", "accuracy", "reward", "score", "pass", "correct", "success"}
_NEGATED = {"neg", "negative", "negated", "minus"}


def why_incomparable(arms: Sequence[Sequence[Run]]) -> str | None:
    """A clause, or None if nothing is amiss. The first arm is the baseline."""
    foreign = [[run for run in arm if run.evaluations and not run.own_loop] for arm in arms]
    runs = [run for arm in foreign for run in arm]
    mend = "choose a score where higher is better, or negate this one"
    if named := next((run.metric for run in runs if _named_a_loss(run.metric or "")), None):
        return f'"{named}" is a metric where lower is better; {mend}'
    if runs and foreign[0] and all(map(_only_falls, foreign[0])):
        return (
            f"quality falls as the baseline trains, as a loss does, where lower is better; {mend}"
        )
    if run := next(filter(_unscored_steps, runs), None):
        return (
            f"{run.name} has no score for its last {_unscored_steps(run)} steps, as if it had "
            "diverged; evaluate every run to its end, or cut those steps from its log"
        )
    low, high = (pick(runs, key=_greatest, default=None) for pick in (min, max))
    if low and high and _in_per_cent(high, low):
        return (
            f"the qualities are on different scales: up to {_greatest(high):.3g} in {high.name}, "
            f"as if in per cent, and up to {_greatest(low):.3g} in {low.name}; give all one scale"
        )
    return None


def _named_a_loss(metric: str) -> bool:
    """The last telling word decides, so that val/error_finding/acc is an accuracy."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", metric)]
    telling = [word for word in words if word in _LOWER | _HIGHER]
    lower = "loss" in words or (bool(telling) and telling[-1] in _LOWER)
    return lower and _NEGATED.isdisjoint(words)


def _only_falls(run: Run) -> bool:
    """By the means of the curve's thirds, which average its noise away."""
    curve = [each.quality for each in run.evaluations]
    third = max(1, len(curve) // 3)
    first, last = fmean(curve[:third]), fmean(curve[-third:])
    margin = clear_margin(run, run.evaluations[0]) / math.sqrt(third)
    never_rose = max(curve) - curve[0] <= max(margin * math.sqrt(third), (first - last) / 4)
    return first - last > margin and never_rose


def _unscored_steps(run: Run) -> int:
    """At its end, where regular evaluations stop early: a NaN is no evaluation."""
    scored = [each.step for each in run.evaluations if each.step is not None]
    if run.crossing is CrossingRule.FIRST or len(scored) < 3 or not run.steps.count:
        return 0
    spacing = max(after - before for before, after in pairwise([0, *scored]))
    left = int(run.steps.number.max()) - scored[-1]
    return left if left > UNSCORED * spacing else 0


def _greatest(run: Run) -> float:
    return max(abs(each.quality) for each in run.evaluations)


def _in_per_cent(high: Run, low: Run) -> bool:
    start, other = abs(high.evaluations[0].quality), abs(low.evaluations[0].quality)
    if _greatest(high) <= 1 or not _greatest(low) or 0 < start <= SAME_START * other:
        return False
    larger = _greatest(high) > OTHER_SCALE * _greatest(low)
    starts_apart = start > OTHER_SCALE**2 * other > 0
    return (larger or starts_apart) if _greatest(low) <= 1 else (larger and starts_apart)
