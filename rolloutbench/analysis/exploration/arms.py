"""Exploration in each arm of a study, set against the baseline's. The replicate is a whole run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rolloutbench.analysis.contrasts import Contrast, contrast
from rolloutbench.analysis.exploration.ability import Ability
from rolloutbench.analysis.exploration.held_out import HeldOut, HeldOutStep, held_out
from rolloutbench.analysis.exploration.lucky import LuckySummary
from rolloutbench.analysis.exploration.survey import skipped_prompts, survey
from rolloutbench.analysis.exploration.tally import GroupFigures, Tally
from rolloutbench.analysis.intervals import CONFIDENCE, gather
from rolloutbench.analysis.study import Arm, Study
from rolloutbench.importers.trace import open_records
from rolloutbench.record.reader import read_parts, read_table
from rolloutbench.record.run import Run
from rolloutbench.types import Mode

LATE_SHARE = 0.25  # of a run's steps: its end
WINDOWS = 12


@dataclass(frozen=True)
class Measure:
    """A figure's mean over an arm's runs, and its difference from the baseline's."""

    mean: float | None
    contrast: Contrast | None = None


@dataclass(frozen=True)
class TrainingStage:
    step: float  # its middle
    pass_at_k: Mapping[int, float | None]
    entropy: float | None


@dataclass(frozen=True)
class ArmExploration:
    arm: str
    runs: int
    steps: float
    held_out_pass_at_k: Mapping[int, Measure]
    training_pass_at_k: Mapping[int, Measure]
    new: Measure
    lost: Measure
    by_chance: Measure
    lucky: Measure
    lucky_discarded_share: Measure
    degenerate_share: Measure
    degenerate_token_share: Measure
    entropy: Measure
    differing_pairs: Measure
    group_size: float | None
    cut_share: float
    uneven_groups: bool
    skipped_prompts: int
    lagged: bool
    held_out_by_step: list[HeldOutStep]
    training_by_step: list[TrainingStage]


@dataclass(frozen=True)
class StudyExploration:
    subject: str  # the arm that the verdict is about
    held_out_prompts: int | None
    held_out_samples: int | None
    arms: list[ArmExploration]  # the baseline first


@dataclass(frozen=True)
class _Explored:
    seed: int | None
    tally: Tally
    late: GroupFigures
    lucky: LuckySummary
    held_out: HeldOut | None
    skipped: int
    lagged: bool  # it trained on tokens of an older policy

    @property
    def ability(self) -> Ability | None:
        return self.held_out.ability if self.held_out else None

    @property
    def held_out_pass_at_k(self) -> Mapping[int, float]:
        return self.held_out.pass_at_k if self.held_out else {}


def explore_arms(study: Study) -> StudyExploration | None:
    """None unless the baseline's runs kept scored rollouts. A simulation learns nothing."""
    if study.mode is Mode.SIMULATED or not (baseline := _explored(study.baseline)):
        return None
    arms = {study.baseline: baseline} | {
        arm: each for arm in study.arms[1:] if (each := _explored(arm))
    }
    runs = [run for each in arms.values() for run in each]
    held_out_ks = _shared([list(run.held_out_pass_at_k) for run in runs])
    training_ks = _shared([_well_covered(run.late) for run in runs])

    def describe(arm: Arm, each: Sequence[_Explored]) -> ArmExploration:
        def measure(value: Callable[..., float | None], *k: int) -> Measure:
            ours, theirs = ([(r.seed, value(r, *k)) for r in side] for side in (each, baseline))
            return _measure(ours, None if arm is study.baseline else theirs)

        totals = [run.tally.figures() for run in each]
        return ArmExploration(
            arm=arm.name,
            runs=len(each),
            steps=fmean(run.steps.count for run in arm.replicates),
            held_out_pass_at_k={
                k: measure(lambda run, k: run.held_out_pass_at_k[k], k) for k in held_out_ks
            },
            training_pass_at_k={
                k: measure(lambda run, k: run.late.pass_at_k[k], k) for k in training_ks
            },
            new=measure(lambda run: run.ability and run.ability.new),
            lost=measure(lambda run: run.ability and run.ability.lost),
            by_chance=measure(lambda run: run.ability and run.ability.by_chance),
            lucky=measure(lambda run: run.lucky.count),
            lucky_discarded_share=measure(lambda run: run.lucky.discarded_share),
            degenerate_share=measure(lambda run: run.late.degenerate_share),
            degenerate_token_share=measure(lambda run: run.late.degenerate_token_share),
            entropy=measure(lambda run: run.late.entropy),
            differing_pairs=measure(lambda run: run.late.differing_pairs),
            group_size=measure(lambda run: run.late.group_size).mean,
            cut_share=sum(t.cut_groups for t in totals) / sum(t.groups for t in totals),
            uneven_groups=any(len(set(t.groups_at_k.values())) > 1 for t in totals),
            skipped_prompts=sum(run.skipped for run in each),
            lagged=any(run.lagged for run in each),
            held_out_by_step=_held_out_curve(each, held_out_ks),
            training_by_step=_training_curve(each, training_ks),
        )

    first = baseline[0].held_out
    prompts, samples = (first.prompts, first.samples) if first else (None, None)
    described = [describe(arm, each) for arm, each in arms.items()]
    return StudyExploration(study.subject.name, prompts, samples, described)


def _explored(arm: Arm) -> list[_Explored]:
    found = [_explore(run) for run in arm.replicates]
    return [run for run in found if run] if all(found) else []


def _explore(run: Run) -> _Explored | None:
    if run.folder is None:
        return None
    first = next(read_parts(run.folder, "rollouts", ["prompt_id", "sample"]), None)
    if not first or any(column.null_count for column in first.columns):
        return None
    (tally,) = survey(open_records([run.folder], str(run.folder))).runs.values()
    if not (lucky := tally.lucky()):  # nothing was scored
        return None
    # Rollouts left outstanding belong to steps that never came.
    end = int(np.searchsorted(tally.steps, run.steps.number.max(initial=0), side="right"))
    late = tally.figures(slice(end - math.ceil(end * LATE_SHARE), end))
    skipped = skipped_prompts([run.folder])
    lagged = any(read_table(run.folder, "steps", ["max_lag"])[0].to_pylist())
    return _Explored(run.seed, tally, late, lucky, held_out(run.folder), skipped, lagged)


def _well_covered(figures: GroupFigures) -> list[int]:
    """A k that few groups reach would describe the prompts that a method gave more samples."""
    return [k for k, n in figures.groups_at_k.items() if 2 * n > figures.scored_groups]


def _shared(lists: Sequence[Sequence[int]]) -> list[int]:
    return [k for k in lists[0] if all(k in each for each in lists)]


Values = Sequence[tuple[int | None, float | None]]  # the seed and the value of each run


def _measure(ours: Values, baseline: Values | None) -> Measure:
    """The mean over runs and its contrast. Unknown where any run's value is."""
    sides = [[value for _, value in side if value is not None] for side in (ours, baseline or ())]
    if len(sides[0]) < len(ours):
        return Measure(None)
    if baseline is None or len(sides[1]) < len(baseline):
        return Measure(fmean(sides[0]))
    seeds = [[seed for seed, _ in side] for side in (ours, baseline)]
    if seeds[0] == seeds[1] and None not in seeds[0] and len(set(seeds[0])) == len(ours):
        difference = contrast(dict(enumerate(sides[0])), dict(enumerate(sides[1])))
    else:
        terms = [np.array(sides[0], float), -np.array(sides[1], float)]
        bounds = gather(seeds, terms, terms).bounds((1 - CONFIDENCE) / 2)
        low, high = bounds if -math.inf < bounds[0] < bounds[1] else (None, None)
        difference = Contrast(fmean(sides[0]) - fmean(sides[1]), low, high, min(map(len, sides)))
    return Measure(fmean(sides[0]), difference)


def _held_out_curve(runs: Sequence[_Explored], ks: Sequence[int]) -> list[HeldOutStep]:
    curves = [
        {row.step: row.pass_at_k for row in run.held_out.by_step}
        for run in runs
        if run.held_out and ks
    ]
    return [
        HeldOutStep(step, {k: fmean(curve[step][k] for curve in curves) for k in ks})
        for step in (curves[0] if curves else ())
        if all(step in curve for curve in curves)
    ]


def _training_curve(runs: Sequence[_Explored], ks: Sequence[int]) -> list[TrainingStage]:
    pooled = Tally()
    for run in runs:
        pooled.add(run.tally)
    return [
        TrainingStage(
            (row.first_step + row.last_step) / 2, {k: row.pass_at_k[k] for k in ks}, row.entropy
        )
        for row in pooled.windows(WINDOWS)
    ]
