"""How many seeds a fresh study needs to decide a gain, if the runs so far are typical."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, stdtrit

from rolloutbench.analysis.intervals import CONFIRMATORY_PAIRS, Evidence, Interval
from rolloutbench.record.run import Floats

POWER = 0.8
MAX_SEEDS = 1000
ROUNDING = 1e-9  # so that a gain of exactly 2 reaches a level of 2


def seeds_needed(evidence: Evidence, level: float, alpha: float) -> int | None:
    """The fewest with which a bound clears `level` with a chance of POWER.

    None where the spread is unknown, or MAX_SEEDS would not do.
    """
    if evidence.interval is None:
        return None
    counts = range(evidence.n + 1, MAX_SEEDS + 1)
    if evidence.interval is Interval.ORDER:
        clear = max(np.sum(evidence.lows[0] >= level), np.sum(evidence.highs[0] < level))
        # Half a pair goes to each side, because a few pairs that agree are no certainty.
        share = float(clear + 0.5) / (evidence.n + 1)
        enough = (n for n in counts if share > 0.5 and _sign_power(n, share, alpha) >= POWER)
    else:
        below = [-high for high in evidence.highs]
        effect = max(_effect_size(evidence.lows, level), _effect_size(below, -level))
        enough = (n for n in counts if effect > 0 and effect >= _detectable(n, alpha))
    return next(enough, None)


def advice(evidence: Evidence, level: float, seeds: int | None) -> str:
    """What to do next, given what `seeds_needed` said."""
    if seeds:
        return f"A fresh study of about {seeds} seeds has an {POWER:.0%} chance to decide it."
    if evidence.n == 1:
        return (
            "An arm has one distinct run, which shows no spread; make a fresh study of at least "
            f"{CONFIRMATORY_PAIRS} seeds."
        )
    if evidence.interval is None:
        return "With misses, the arms must have the same seeds."
    if evidence.interval is Interval.ORDER:
        return "More seeds would not decide it; train for longer, or evaluate more often."
    if _total(evidence.lows) < level - ROUNDING and _total(evidence.highs) > level + ROUNDING:
        return "The evaluations are too far apart for more seeds to decide it; evaluate more often."
    return f"The estimate is too near the level for {MAX_SEEDS:,} seeds to decide it."


def _total(samples: Sequence[np.ndarray]) -> float:
    return float(sum(sample.mean() for sample in samples))


def _effect_size(samples: Sequence[Floats], level: float) -> float:
    """How far the samples lie above the level, in standard deviations of one pair."""
    if not all(np.isfinite(sample).all() for sample in samples):
        return 0.0
    margin = _total(samples) - level
    spread = math.sqrt(sum(sample.var(ddof=1) for sample in samples))
    return margin / spread if spread else 0.0


def _detectable(n: int, alpha: float) -> float:
    return float(stdtrit(n - 1, 1 - alpha) + stdtrit(n - 1, POWER)) / math.sqrt(n)


def _sign_power(n: int, share: float, alpha: float) -> float:
    """`share` is the chance that a pair lies on the deciding side."""
    tolerated = np.flatnonzero(bdtr(np.arange(n), n, 0.5) <= alpha)  # pairs on the other side
    return float(bdtr(tolerated[-1], n, 1 - share)) if len(tolerated) else 0.0
