"""Sums that add up over the parts of a trace, and the figures that are made of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rolloutbench.analysis.exploration.ability import Tries, ability_sums, describe_ability
from rolloutbench.analysis.exploration.groups import NO_STEP, Groups
from rolloutbench.analysis.exploration.lucky import Lucky, describe_lucky, lucky_sums
from rolloutbench.analysis.exploration.pass_at_k import doublings, pass_at
from rolloutbench.importers.trace_order import Integers
from rolloutbench.record.run import Floats

_DIGITS = 12  # past these, a figure would depend on the order in which its parts were added


class Tally:
    """Of one run or several. Its size grows with the steps, and not with the rollouts."""

    def __init__(self, ks: Sequence[int] = ()) -> None:
        self.steps: Integers = np.zeros(0, np.int64)
        self.most_samples = 0  # scored in one group
        self._ks = ks
        self._by_step: dict[str, Floats] = {}
        self._lucky: dict[str, float] = defaultdict(float)
        self._ability: dict[str, float] = defaultdict(float)

    @classmethod
    def of(cls, groups: Groups, lucky: Lucky, ends: Sequence[Tries], ks: Sequence[int]) -> "Tally":
        tally = cls(ks)
        tally.most_samples = int(groups.scored.max())
        tally.steps, place = np.unique(groups.step, return_inverse=True)
        for name, values in _terms(groups, lucky, tally.ks):
            tally._by_step[name] = np.bincount(place, values, len(tally.steps)).astype(float)
        tally._lucky.update(lucky_sums(lucky))
        tally._ability.update(ability_sums(*ends))
        return tally

    @property
    def ks(self) -> Sequence[int]:
        return self._ks or doublings(self.most_samples)

    def add(self, other: "Tally") -> None:
        steps = np.union1d(self.steps, other.steps)
        sums: dict[str, Floats] = defaultdict(lambda: np.zeros(len(steps)))
        for tally in (self, other):
            place = np.searchsorted(steps, tally.steps)
            for name, values in tally._by_step.items():
                sums[name][place] += values
        self.steps, self._by_step = steps, dict(sums)
        self.most_samples = max(self.most_samples, other.most_samples)
        for ours, theirs in ((self._lucky, other._lucky), (self._ability, other._ability)):
            for name, value in theirs.items():
                ours[name] += value

    def figures(self, steps: slice = slice(None)) -> dict[str, Any]:
        """Over a stretch of `self.steps`."""
        sums = {name: float(values[steps].sum()) for name, values in self._by_step.items()}
        return _figures(defaultdict(float, sums), self.ks)

    def windows(self, most: int) -> list[dict[str, Any]]:
        """Figures over training, in stretches of about equal numbers of steps."""
        if self.steps[0] == NO_STEP:
            return []
        edges = np.linspace(0, len(self.steps), min(most, len(self.steps)) + 1).round().astype(int)
        return [
            {
                "first_step": int(self.steps[start]),
                "last_step": int(self.steps[end - 1]),
                **self.figures(slice(start, end)),
            }
            for start, end in pairwise(edges)
        ]

    def lucky(self) -> dict[str, Any] | None:
        return describe_lucky(self._lucky) if self.most_samples else None

    def ability(self) -> dict[str, Any] | None:
        return describe_ability(self._ability)


def _terms(groups: Groups, lucky: Lucky, ks: Sequence[int]) -> Iterator[tuple[str, Any]]:
    judged = groups.scored > 1
    degenerate = judged & groups.alike
    yield "groups", np.ones(len(judged))
    for name in (
        "rollouts",
        "tokens",
        "cut",
        "surprise",
        "surprise_tokens",
        "digested",
        "distinct",
    ):
        yield name, getattr(groups, name)
    pairs = groups.digested * (groups.digested - 1)
    yield "paired", pairs > 0
    yield "differing", (pairs - groups.equal_pairs) / np.maximum(pairs, 1)
    yield "judged", judged
    yield "degenerate", degenerate
    yield "all_correct", degenerate & (groups.successes > 0)
    yield "degenerate_tokens", degenerate * groups.tokens
    yield "scored", groups.scored > 0
    yield "lucky", np.bincount(lucky.group, minlength=len(judged))
    for k in ks:
        enough = groups.scored >= k
        passes = np.zeros(len(enough))
        passes[enough] = pass_at(k, groups.scored[enough], groups.successes[enough])
        yield f"groups@{k}", enough
        yield f"pass@{k}", passes


def _figures(sums: Mapping[str, float], ks: Sequence[int]) -> dict[str, Any]:
    def share(part: float, whole: str) -> float | None:
        return round(part / sums[whole], _DIGITS) if sums[whole] else None

    judged = bool(sums["judged"])
    return {
        **{name: int(sums[name]) for name in ("rollouts", "groups", "tokens")},
        "pass_at_k": {str(k): share(sums[f"pass@{k}"], f"groups@{k}") for k in ks},
        "groups_at_k": {str(k): int(sums[f"groups@{k}"]) for k in ks},
        "scored_groups": int(sums["scored"]),
        "cut_groups": int(sums["cut"]),
        "lucky_groups": int(sums["lucky"]) if sums["scored"] else None,
        "degenerate_groups": int(sums["degenerate"]) if judged else None,
        "degenerate_share": share(sums["degenerate"], "judged"),
        "all_correct_share": share(sums["all_correct"], "judged"),
        "all_wrong_share": share(sums["degenerate"] - sums["all_correct"], "judged"),
        "degenerate_tokens": int(sums["degenerate_tokens"]) if judged else None,
        "degenerate_token_share": share(sums["degenerate_tokens"], "tokens") if judged else None,
        "entropy": share(sums["surprise"], "surprise_tokens"),
        "distinct_share": share(sums["distinct"], "digested"),
        "differing_pairs": share(sums["differing"], "paired"),
        "group_size": share(sums["rollouts"], "groups"),
    }
