"""Lucky explorations: successes on prompts that, so far, have mostly failed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rolloutbench.analysis.exploration.groups import NO_STEP, Groups, listed
from rolloutbench.importers.trace_order import Integers, changes
from rolloutbench.record.run import Floats
from rolloutbench.types import Fate

RARE = 0.25  # the highest pass rate at which a success is lucky
MAX_EVENTS = 1000  # listed one by one; all are counted

# What became of a group's successes: the first of these that holds for any of them.
OUTCOMES = ("trained", "outstanding", "discarded", "unknown")
_FATES = ([Fate.TRAINED], [Fate.OUTSTANDING], [Fate.DROPPED, Fate.UNSELECTED, Fate.RESTARTED])


@dataclass(frozen=True)
class Lucky:
    """One entry for each lucky group."""

    group: Integers
    outcome: Integers  # a place in OUTCOMES
    until: Floats  # the prompt's pass rate up to this step, and with it
    after: Floats  # at all later steps; NaN if it never came up again


def find_lucky(groups: Groups) -> Lucky:
    def ends(first: np.ndarray) -> tuple[Integers, Integers]:
        starts = np.flatnonzero(first)
        stretch = first.cumsum()[hits] - 1
        return starts[stretch], np.r_[starts[1:], len(first)][stretch]

    hits = np.flatnonzero(groups.successes)
    start, end = ends(groups.new_prompt)
    _, now = ends(groups.new_prompt | changes(groups.step))
    successes, scored = (np.r_[0, each.cumsum()] for each in (groups.successes, groups.scored))
    until = (successes[now] - successes[start]) / (scored[now] - scored[start])
    rare = until <= RARE
    group, now, end = hits[rare], now[rare], end[rare]
    with np.errstate(invalid="ignore"):
        after = (successes[end] - successes[now]) / (scored[end] - scored[now])
    outcome = np.full(len(group), len(_FATES))
    for place, fates in reversed(list(enumerate(_FATES)) if groups.successes_by_fate else []):
        outcome[sum(groups.successes_by_fate[fate][group] for fate in fates) > 0] = place
    return Lucky(group, outcome, until[rare], after)


def lucky_sums(lucky: Lucky) -> dict[str, float]:
    sums: dict[str, float] = {}
    for place, outcome in enumerate(OUTCOMES):
        these = lucky.outcome == place
        followed = these & ~np.isnan(lucky.after)
        sums |= {
            outcome: float(these.sum()),
            f"{outcome} followed": float(followed.sum()),
            f"{outcome} until": float(lucky.until[followed].sum()),
            f"{outcome} after": float(lucky.after[followed].sum()),
        }
    return sums


def describe_lucky(sums: Mapping[str, float]) -> dict[str, Any]:
    def mean(outcome: str, rate: str) -> float | None:
        followed = sums[f"{outcome} followed"]
        return sums[f"{outcome} {rate}"] / followed if followed else None

    count = int(sum(sums[outcome] for outcome in OUTCOMES))
    known = count - sums["unknown"]
    return {
        "count": count,
        "discarded_share": sums["discarded"] / known if known else None,
        "by_outcome": [
            {
                "outcome": outcome,
                "count": int(sums[outcome]),
                "seen_again": int(sums[f"{outcome} followed"]),
                "pass_rate_until": mean(outcome, "until"),
                "pass_rate_after": mean(outcome, "after"),
            }
            for outcome in OUTCOMES
            if sums[outcome]
        ],
    }


def lucky_events(run: str, groups: Groups, lucky: Lucky) -> list[dict[str, Any]]:
    first = np.lexsort((lucky.until, groups.step[lucky.group]))[:MAX_EVENTS]
    group = lucky.group[first]
    columns = {
        "step": [None if step == NO_STEP else step for step in groups.step[group].tolist()],
        "prompt_id": groups.prompt_id.take(group).to_pylist(),
        "successes": groups.successes[group].tolist(),
        "samples": groups.scored[group].tolist(),
        "outcome": [OUTCOMES[place] for place in lucky.outcome[first]],
        "pass_rate_until": lucky.until[first].tolist(),
        "pass_rate_after": [None if rate != rate else rate for rate in lucky.after[first].tolist()],
    }
    return listed(run, columns)


def earliest(events: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Within a step, the rarest first."""
    return sorted(
        events, key=lambda e: (e["step"] or 0, e["pass_rate_until"], e["run"], e["prompt_id"])
    )[:MAX_EVENTS]
