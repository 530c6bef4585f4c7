from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rolloutbench.groups import Group, Rollout
from rolloutbench.methods.base import GroupScored, Method, Observation, View, WaveClosed
from rolloutbench.types import Lever, Prompt

Wave = tuple[int, int]  # a step, and a wave of it


@dataclass(frozen=True)
class Discards:
    """How much a run's methods chose to discard, and when."""

    skipped: Mapping[int, int] = field(default_factory=dict)  # prompts, by step
    stopped: Mapping[Wave, int] = field(default_factory=dict)  # groups, at their checkpoint
    filtered: Mapping[Wave, int] = field(default_factory=dict)  # groups, once scored
    passed_over: Mapping[int, Sequence[int]] = field(default_factory=dict)  # in each group, by step


class RandomControl(Method):
    """Discards as much as another run did, of the same unit at the same stage, but at random.

    A group drawn for stopping that ends before its checkpoint is replaced by one drawn once scored.
    """

    lever = Lever.ALGORITHMIC
    activations = 0

    def __init__(self, discards: Discards) -> None:
        self._discards = discards
        self._refused: set[Group] = set()
        self._quotas: dict[Group, int] = {}
        self._kept: Counter[int] = Counter()

    def admit(self, prompt: Prompt, view: View) -> bool:
        # Prompts come in random order, so the first ones are a random choice.
        return view.wave > 1 or view.asked >= self._discards.skipped.get(view.step, 0)

    def keep(self, group: Group, view: View) -> bool:
        if group.scored:
            return group not in self._refused
        count = self._discards.stopped.get((view.step, view.wave), 0)
        places = sorted(
            range(len(view.prompts)), key=lambda i: view.uniform(view.step, view.wave, i)
        )
        return group.place not in places[:count]

    def select(self, group: Group, rollouts: Sequence[Rollout]) -> Sequence[Rollout]:
        ranked = sorted(rollouts, key=lambda rollout: group.uniform("control", rollout.sample))
        return ranked[self._quotas.get(group, 0) :]

    def observe(self, event: Observation) -> None:
        view, discards = event.view, self._discards
        if isinstance(event, WaveClosed):
            groups = [group for pool in event.pools.values() for group in pool.complete]
            groups.sort(key=lambda group: group.uniform("control"))
            wave = (view.step, view.wave)
            owed = discards.stopped.get(wave, 0) - (view.wave_size - len(groups))
            self._refused.update(groups[: max(0, owed + discards.filtered.get(wave, 0))])
        elif isinstance(event, GroupScored):
            self._refused.discard(event.group)
            quotas = discards.passed_over.get(view.step, ())
            if event.kept and self._kept[view.step] < len(quotas):
                self._quotas[event.group] = quotas[self._kept[view.step]]
                self._kept[view.step] += 1
        else:
            for group in event.groups:
                self._quotas.pop(group, None)
