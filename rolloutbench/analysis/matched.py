"""Two arms' quality after the same steps, and after the same spend."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rolloutbench.analysis.contrasts import Contrast, contrast
from rolloutbench.analysis.cost import Currency, spent
from rolloutbench.analysis.gains import Runs
from rolloutbench.analysis.replicates import replicates
from rolloutbench.record.run import Run

SHARES = (0.25, 0.5, 0.75, 1.0)  # of the steps, or the spend, that both arms have


@dataclass(frozen=True)
class Standing:
    at: float  # a step, or a spend; the mean over seeds
    baseline: float
    candidate: float
    lead: Contrast  # of the candidate


def mixed_devices(runs: Runs) -> bool:
    """Whether the runs hold more than one type of device, so that device-seconds are unalike."""
    fleets = (str(run.setup.settings.get("devices") or "") for run in runs)
    parts = (part for fleet in fleets for part in fleet.split(", ") if " x " in part)
    return len({part.partition(" x ")[2] for part in parts}) > 1


def priced_apart(runs: Runs) -> bool:
    """Whether money must stand in for device-seconds, and can."""
    return mixed_devices(runs) and all(run.price_per_hour for run in runs)


def standings(baseline: Runs, candidate: Runs, currency: Currency | None) -> list[Standing]:
    """At each of `SHARES` of the spend in `currency`, or of the steps where that is None.

    Quality is read off the straight line between two evaluations. The last evaluation would
    credit an arm with the step that took it past the budget, and the one before would rob it.
    """
    ours, theirs = (
        {run.seed or 0: run for run in replicates(arm) if run.evaluations}
        for arm in (baseline, candidate)
    )
    if not (seeds := sorted(ours.keys() & theirs.keys())):
        return []
    ends = {s: min(_axis(arm[s], currency)[-1] for arm in (ours, theirs)) for s in seeds}
    rows = []
    for share in SHARES:
        marks = {seed: share * end for seed, end in ends.items()}
        base, other = (
            {seed: _quality_at(arm[seed], currency, mark) for seed, mark in marks.items()}
            for arm in (ours, theirs)
        )
        at, theirs_mean, ours_mean = (fmean(each.values()) for each in (marks, other, base))
        rows.append(Standing(at, ours_mean, theirs_mean, contrast(other, base)))
    return rows


def ranking_change(at_steps: Contrast, at_spend: Contrast) -> tuple[bool, bool]:
    """Whether the order of two arms differs between the views, and whether beyond noise.

    Arms that learn from the same samples are level at equal steps, and any jitter of the clock
    parts them at equal spend. So a tie changes only to a lead that is beyond noise.
    """
    one, other = at_steps.difference or 0.0, at_spend.difference or 0.0
    if one == 0 or other == 0:
        clear = bool(at_steps.side or at_spend.side)
        return clear, clear and (at_steps.level or at_spend.level)
    return one * other < 0, at_steps.side * at_spend.side < 0


def _axis(run: Run, currency: Currency | None) -> Sequence[float]:
    return [
        (spent(run, each, currency) if currency else each.step) or 0 for each in run.evaluations
    ]


def _quality_at(run: Run, currency: Currency | None, mark: float) -> float:
    return float(np.interp(mark, _axis(run, currency), [e.quality for e in run.evaluations]))
