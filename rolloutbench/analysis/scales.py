"""Whether the runs' qualities are one score, on one scale, on which more is better."""

import re
from collections.abc import Sequence

from rolloutbench.analysis.cost import clear_margin
from rolloutbench.analysis.run import Run

SAME_START = 3  # the most that two first evaluations of one model differ by, as a factor
OTHER_SCALE = 5  # the least that two runs' greatest values differ by, if one is in per cent

_LOWER = {"loss", "nll", "perplexity", "ppl", "bpb", "error", "err", "wer", "cer", "regret"}
_LOWER |= {"mse", "rmse", "mae", "kl"}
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
    return bool(telling) and telling[-1] in _LOWER and _NEGATED.isdisjoint(words)


def _only_falls(run: Run) -> bool:
    first, last = run.evaluations[0], run.evaluations[-1]
    best, margin = max(each.quality for each in run.evaluations), clear_margin(run, first)
    fall = first.quality - last.quality
    return fall > margin and best - first.quality <= max(margin, fall / 4)


def _greatest(run: Run) -> float:
    return max(abs(each.quality) for each in run.evaluations)


def _in_per_cent(high: Run, low: Run) -> bool:
    if not 0 < _greatest(low) <= 1 < _greatest(high):
        return False
    start, other = abs(high.evaluations[0].quality), abs(low.evaluations[0].quality)
    if 0 < start <= SAME_START * other:
        return False
    return start > OTHER_SCALE**2 * other > 0 or _greatest(high) > OTHER_SCALE * _greatest(low)
