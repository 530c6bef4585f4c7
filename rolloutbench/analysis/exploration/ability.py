"""Sharpening against new ability: which prompts an early and a late policy solve in k tries."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np
import pyarrow as pa

from rolloutbench.analysis.exploration.groups import Groups
from rolloutbench.analysis.exploration.pass_at_k import pass_at
from rolloutbench.importers.trace_order import changes
from rolloutbench.record.run import Ints

MAX_LISTED = 1000  # prompts named as new or lost; all are counted


@dataclass(frozen=True)
class Ability:
    """Prompts by whether k tries solve them early and late. From `k` on, means over prompts."""

    prompts: int
    kept: float
    new: float
    lost: float
    unsolved: float
    by_chance: float  # as many would be new, and as many lost, had the policy not changed
    k: float
    start_step: float
    end_step: float
    start_pass_at_1: float
    end_pass_at_1: float
    start_pass_at_k: float
    end_pass_at_k: float


@dataclass(frozen=True)
class ChangedPrompt:
    run: str
    prompt_id: int | str
    change: str  # new or lost
    start_step: int
    start_successes: int
    start_samples: int
    end_step: int
    end_successes: int
    end_samples: int


@dataclass(frozen=True)
class Tries:
    """One entry for each prompt."""

    prompt_id: pa.Array | pa.ChunkedArray
    step: Ints
    samples: Ints
    successes: Ints


def first_and_last(groups: Groups) -> tuple[Tries, Tries]:
    """Of the prompts that were scored at two steps or more."""
    scored = np.flatnonzero(groups.scored)
    starts = np.flatnonzero(changes(groups.new_prompt.cumsum()[scored]))
    first, last = scored[starts], scored[np.r_[starts[1:], len(scored)][: len(starts)] - 1]
    apart = groups.step[first] < groups.step[last]
    prompts = groups.prompt_id.take(first[apart])
    start, end = (
        Tries(prompts, groups.step[each], groups.scored[each], groups.successes[each])
        for each in (first[apart], last[apart])
    )
    return start, end


def ability_sums(start: Tries, end: Tries) -> dict[str, float]:
    """Both policies get the same k tries, so where one had more the counts are expectations."""
    k = np.minimum(start.samples, end.samples)
    early, late = (pass_at(k, tries.samples, tries.successes) for tries in (start, end))
    pooled = start.samples + end.samples, start.successes + end.successes
    columns = {
        "kept": early * late,
        "new": (1 - early) * late,
        "lost": early * (1 - late),
        "unsolved": (1 - early) * (1 - late),
        # Were the two policies one, any split of the samples would be as likely as this one.
        "by_chance": pass_at(2 * k, *pooled) - pass_at(k, *pooled),
        "k": k,
        "start_step": start.step,
        "end_step": end.step,
        "start_pass_at_1": start.successes / start.samples,
        "end_pass_at_1": end.successes / end.samples,
    }
    return {"prompts": len(k), **{name: float(each.sum()) for name, each in columns.items()}}


def describe_ability(sums: Mapping[str, float]) -> Ability | None:
    if not (prompts := int(sums["prompts"])):
        return None
    counts = ("kept", "new", "lost", "unsolved", "by_chance")
    means = ("k", "start_step", "end_step", "start_pass_at_1", "end_pass_at_1")
    return Ability(
        prompts,
        **{name: round(sums[name], 6) for name in counts},
        **{name: sums[name] / prompts for name in means},
        start_pass_at_k=(sums["kept"] + sums["lost"]) / prompts,
        end_pass_at_k=(sums["kept"] + sums["new"]) / prompts,
    )


def changed_prompts(run: str, start: Tries, end: Tries) -> list[ChangedPrompt]:
    """The first of those that only one of the two policies solved."""
    changed = np.flatnonzero((start.successes > 0) != (end.successes > 0))[:MAX_LISTED]
    sides = (start.step, start.successes, start.samples, end.step, end.successes, end.samples)
    return list(
        map(
            partial(ChangedPrompt, run),
            start.prompt_id.take(changed).to_pylist(),
            np.where(end.successes[changed] > 0, "new", "lost").tolist(),
            *(column[changed].tolist() for column in sides),
        )
    )


def first_listed(prompts: list[ChangedPrompt]) -> list[ChangedPrompt]:
    return sorted(prompts, key=attrgetter("run", "prompt_id"))[:MAX_LISTED]
