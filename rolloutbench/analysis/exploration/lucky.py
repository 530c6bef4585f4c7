"""Lucky explorations: successes on prompts that, so far, have mostly failed."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rolloutbench.analysis.exploration.groups import NO_STEP, Groups
from rolloutbench.importers.trace_order import changes
from rolloutbench.record.run import Floats, Ints
from rolloutbench.types import Fate

RARE = 0.25  # the highest pass rate at which a success is lucky
MAX_EVENTS = 1000  # listed one by one; all are counted

# What became of a group's successes: the first of these that holds for any of them.
OUTCOMES = ("trained", "outstanding", "discarded", "unknown")
_FATES = ([Fate.TRAINED], [Fate.OUTSTANDING], [Fate.DROPPED, Fate.UNSELECTED, Fate.RESTARTED])


@dataclass(frozen=True)
class LuckyEvent:
    run: str
    step: int | None
    prompt_id: int | str
    successes: int
    samples: int
    outcome: str
    pass_rate_until: float
    pass_rate_after: float | None


@dataclass(frozen=True)
class LuckyOutcome:
    """Both rates are means over the groups whose prompt was seen again."""

    outcome: str
    count: int
    seen_again: int
    pass_rate_until: float | None
    pass_rate_after: float | None


@dataclass(frozen=True)
class LuckySummary:
    count: int
    discarded_share: float | None
    by_outcome: list[LuckyOutcome]


@dataclass(frozen=True)
class LuckyListing(LuckySummary):
    events: list[LuckyEvent]


@dataclass(frozen=True)
class Lucky:
    """One entry for each lucky group."""

    group: Ints
    outcome: Ints  # a place in OUTCOMES
    until: Floats  # the prompt's pass rate up to this step, and with it
    after: Floats  # at all later steps; NaN if it never came up again


def find_lucky(groups: Groups) -> Lucky:
    def ends(first: np.ndarray) -> tuple[Ints, Ints]:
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


def lucky_sums(lucky: Lucky) -> Floats:
    """A row for each outcome: its groups, those seen again, and the sums of their two rates."""
    rows = []
    for place in range(len(OUTCOMES)):
        these = lucky.outcome == place
        again = these & ~np.isnan(lucky.after)
        rows.append([these.sum(), again.sum(), lucky.until[again].sum(), lucky.after[again].sum()])
    return np.array(rows)


def describe_lucky(sums: Floats) -> LuckySummary:
    by_outcome = [
        LuckyOutcome(
            outcome, int(count), int(again), *(r / again if again else None for r in rates)
        )
        for outcome, (count, again, *rates) in zip(OUTCOMES, sums.tolist(), strict=True)
        if count
    ]
    trained, outstanding, discarded, unknown = map(int, sums[:, 0])
    known = trained + outstanding + discarded
    return LuckySummary(known + unknown, discarded / known if known else None, by_outcome)


def lucky_events(run: str, groups: Groups, lucky: Lucky) -> list[LuckyEvent]:
    first = np.lexsort((lucky.until, groups.step[lucky.group]))[:MAX_EVENTS]
    group = lucky.group[first]
    columns = (
        [None if step == NO_STEP else step for step in groups.step[group].tolist()],
        groups.prompt_id.take(group).to_pylist(),
        groups.successes[group].tolist(),
        groups.scored[group].tolist(),
        [OUTCOMES[place] for place in lucky.outcome[first]],
        lucky.until[first].tolist(),
        [None if rate != rate else rate for rate in lucky.after[first].tolist()],
    )
    return list(map(partial(LuckyEvent, run), *columns))


def earliest(events: list[LuckyEvent]) -> list[LuckyEvent]:
    """Within a step, the rarest first."""
    ordered = sorted(events, key=lambda e: (e.step or 0, e.pass_rate_until, e.run, e.prompt_id))
    return ordered[:MAX_EVENTS]
