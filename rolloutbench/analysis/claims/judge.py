"""A claim's verdict on two arms."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from rolloutbench.analysis.checklist import Difference, differences
from rolloutbench.analysis.claims.doubts import learning_doubts, timing_doubts, why_unknown
from rolloutbench.analysis.claims.file import Claim
from rolloutbench.analysis.clocks import clock_warnings
from rolloutbench.analysis.cost import clear_margin, count_reached, default_quality, with_crossing
from rolloutbench.analysis.gains import GainName, Runs, arm_costs, gain, gain_warnings
from rolloutbench.analysis.intervals import CONFIDENCE, Evidence, Gain, Interval, gather, log_ratios
from rolloutbench.analysis.looks import confidence_for, outgrown
from rolloutbench.analysis.power import ROUNDING, advice, seeds_needed
from rolloutbench.analysis.replicates import (
    common_mode,
    inert_methods,
    method_names,
    replicates,
    was_tuned,
)
from rolloutbench.analysis.scales import why_incomparable
from rolloutbench.analysis.window import common_window, last_common_evaluations
from rolloutbench.errors import InputError
from rolloutbench.record.run import Evaluation
from rolloutbench.types import Mode

ALPHA = 0.05  # of a whole file of claims


class Verdict(StrEnum):
    """From the best to the worst."""

    PASS = "pass"
    INCONCLUSIVE = "inconclusive"
    FAIL = "fail"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index)


@dataclass(frozen=True)
class Check:
    """One of the things that a verdict rests on."""

    verdict: Verdict
    reason: str
    seeds_needed: int | None = None
    warning: str | None = None


@dataclass(frozen=True)
class QualityLoss:
    """The baseline's quality less the candidate's."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True)
class NamedGain(Gain):
    name: GainName


@dataclass(frozen=True)
class Judgement:
    """The keys of a claim in the JSON of `check`."""

    name: str
    verdict: Verdict
    reasons: list[str]  # of the checks that decide the verdict
    seeds_needed: int | None
    mode: Mode
    gain: NamedGain
    at_least: float
    quality: float | None  # the target of C(q), where the gain has one
    crossing: str
    baseline_tuned: bool | None
    quality_loss: QualityLoss | None
    max_quality_loss: float | None
    differences: list[Difference]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Outcome(Judgement):
    alpha: float  # the chance that one of its bounds is wrong
    runs: Runs


def judge(claim: Claim, baseline: Runs, candidate: Runs, claims: int = 1) -> Outcome:
    """`claims` is how many share the error rate."""
    baseline, candidate = (with_crossing(arm, claim.crossing) for arm in (baseline, candidate))
    every, alpha = [*baseline, *candidate], ALPHA / claims
    tail = (1 - confidence_for(every, 1 - 2 * alpha)) / 2
    mode = common_mode(every)
    assert mode is not None
    for key, arm in (("baseline", baseline), ("candidate", candidate)):
        _check_one_arm(key, arm)
    ours, theirs = replicates(baseline), replicates(candidate)
    quality = _target(claim, every)
    checks = list(_conduct(baseline, candidate))
    found, loss = Gain(), None
    if ours and theirs:
        found = gain(claim.gain, [ours], [theirs], quality, 1 - 2 * alpha)
        checks += _judge_gain(claim, ours, theirs, quality, tail)
        if claim.max_quality_loss is not None:
            loss, check = _judge_loss(claim, claim.max_quality_loss, ours, theirs, tail)
            checks.append(check)
    warnings = [
        *(check.warning for check in checks),
        *gain_warnings(baseline, candidate, quality),
        *clock_warnings({"the baseline": ours, "the candidate": theirs}, quality),
        *(warning for run in every for warning in run.warnings),
    ]
    verdict = worst(check.verdict for check in checks)
    deciding = [check for check in checks if check.verdict is verdict]
    seeds = [check.seeds_needed for check in deciding]
    return Outcome(
        name=claim.name,
        verdict=verdict,
        reasons=list(dict.fromkeys(check.reason for check in deciding)),
        seeds_needed=None if None in seeds else max(filter(None, seeds)),
        mode=mode,
        gain=NamedGain(**vars(found), name=claim.gain),
        at_least=claim.at_least,
        quality=quality,
        crossing=claim.crossing,
        baseline_tuned=was_tuned(ours),
        quality_loss=loss,
        max_quality_loss=claim.max_quality_loss,
        differences=differences(baseline, candidate),
        warnings=tuple(dict.fromkeys(filter(None, warnings))),
        alpha=alpha,
        runs=every,
    )


def _check_one_arm(key: str, arm: Runs) -> None:
    stacks = {method_names(run): run.name for run in arm if run.setup.methods is not None}
    if len(stacks) > 1:
        names = " and ".join(list(stacks.values())[:2])
        raise InputError(f"{key} holds runs of different methods, as {names}; name one arm")


def _target(claim: Claim, runs: Runs) -> float | None:
    if not claim.gain.needs_quality:
        return None
    quality = default_quality(runs) if claim.quality is None else claim.quality
    if quality is None:
        raise InputError(
            f"the {claim.gain} gain needs a target, and the runs state none; add quality"
        )
    return quality


def _conduct(baseline: Runs, candidate: Runs) -> Iterator[Check]:
    for method in inert_methods(candidate):
        yield Check(Verdict.FAIL, f"{method} never acted, so no gain is its doing.")
    for method in inert_methods(baseline):
        yield Check(Verdict.INCONCLUSIVE, f"The baseline's {method} never acted.")
    runs = [*baseline, *candidate]
    if grown := outgrown(runs):
        yield Check(Verdict.INCONCLUSIVE, grown)
    if unfinished := sum(not run.finished for run in runs):
        yield Check(
            Verdict.INCONCLUSIVE,
            f"Of {len(runs)} runs, {unfinished} did not finish, and the rest may be the lucky "
            "ones; finish the study.",
        )


def _judge_gain(
    claim: Claim, ours: Runs, theirs: Runs, quality: float | None, alpha: float
) -> Iterator[Check]:
    runs, name = [*ours, *theirs], claim.gain
    costs = arm_costs(name, [ours, theirs], quality)
    if costs is None or (evidence := log_ratios(costs[:1], costs[1:])) is None:
        reason = f"The {name} gain is unknown: {why_unknown(name, ours, theirs, quality)}."
        yield Check(Verdict.INCONCLUSIVE, reason)
        return
    window = common_window([ours, theirs])
    if not name.needs_quality:
        yield from (Check(Verdict.INCONCLUSIVE, doubt) for doubt in window.doubts())
        if window.partial:
            return
    doubts = [
        *(() if name is GainName.ALGORITHMIC else timing_doubts(runs)),
        *(learning_doubts(ours, theirs) if name.needs_quality else ()),
    ]
    if doubts:
        yield Check(Verdict.INCONCLUSIVE, " ".join(doubts))
        return
    check = _decide(
        evidence, math.log(claim.at_least), alpha, f"{name} gain", f"at least {claim.at_least:g}"
    )
    if name.needs_quality and count_reached(runs, quality)[0] < len(runs):
        (k, n), (j, m) = count_reached(ours, quality), count_reached(theirs, quality)
        reached = f"{k} of {n} baseline runs and {j} of {m} candidate runs reach {quality:g}."
        check = replace(check, reason=f"{reached} {check.reason}")
    yield check


def _judge_loss(
    claim: Claim, allowed: float, ours: Runs, theirs: Runs, alpha: float
) -> tuple[QualityLoss, Check]:
    """A gain per step is paid for at equal steps, and a gain to quality at each run's end."""

    def unknown(why: str) -> tuple[QualityLoss, Check]:
        reasons = [f"The quality loss is unknown: {why}.", *learning_doubts(ours, theirs)]
        return QualityLoss(), Check(Verdict.INCONCLUSIVE, " ".join(reasons))

    if not all(run.evaluations for run in (*ours, *theirs)):
        return unknown("not every run was evaluated")
    if reason := why_incomparable([ours, theirs]):
        return unknown(reason)
    if not claim.gain.needs_quality:
        ours, theirs = common_window([ours, theirs]).arms
    runs = [*ours, *theirs]
    places = [-1] * len(runs) if claim.gain.needs_quality else last_common_evaluations(runs)
    if places is None:
        return unknown("the runs share no late evaluation; evaluate both arms at the same steps")
    picked = [run.evaluations[place] for run, place in zip(runs, places, strict=True)]
    scores = [picked[: len(ours)], picked[len(ours) :]]
    end = min(int(run.steps.number.max(initial=0)) for run in runs)
    for run, score in zip(theirs, scores[1], strict=True):
        later = [e for e in run.evaluations if (score.step or 0) < (e.step or 0) <= end]
        fall = score.quality - later[-1].quality if later else 0.0
        if fall > max(allowed, clear_margin(run, score)):
            return unknown(f"{run.name} falls after the last evaluation that the runs share")
    # The effect is the change in quality, so that more is better here as it is for a gain.
    terms = [
        sign * np.array([each.quality for each in arm])
        for sign, arm in zip((-1, 1), scores, strict=True)
    ]
    evidence = gather([[run.seed for run in arm] for arm in (ours, theirs)], terms, terms)
    if _no_spread(evidence):
        evidence = _with_scoring_noise(evidence, ours, theirs, scores)
    low, high = evidence.bounds(alpha)
    change = float(sum(term.mean() for term in terms))
    loss = QualityLoss(*(0.0 - x if math.isfinite(x) else None for x in (change, high, low)))
    if doubts := " ".join(learning_doubts(ours, theirs)):
        return loss, Check(Verdict.INCONCLUSIVE, doubts)
    return loss, _decide(evidence, -allowed, alpha, "quality loss", f"at most {allowed:g}")


def _with_scoring_noise(
    evidence: Evidence, ours: Runs, theirs: Runs, scores: list[list[Evaluation]]
) -> Evidence:
    """Scores on few prompts tie by chance, so a tie takes its spread from their standard errors.

    Arms that generated the same responses tie for a reason, and are left as they are.
    """
    digests = [[run.samples_digest for run in arm] for arm in (ours, theirs)]
    if all(digests[0]) and digests[0] == digests[1]:
        return evidence
    errors = [[each.standard_error or 0.0 for each in arm] for arm in scores]
    spread = math.sqrt(sum(np.mean(np.square(arm)) for arm in errors))
    first, *rest = evidence.lows
    pattern = np.arange(len(first)) - (len(first) - 1) / 2
    samples = [first + pattern * spread / pattern.std(ddof=1), *rest]
    return replace(evidence, lows=samples, highs=samples)


def _decide(evidence: Evidence, level: float, alpha: float, subject: str, claimed: str) -> Check:
    """Whether an effect is at least `level`."""
    low, high = evidence.bounds(alpha)
    warning = None
    if _no_spread(evidence):
        warning = f"The {subject} is the same in every run, so its bounds allow for no noise."
    wide_low, wide_high = evidence.bounds((1 - CONFIDENCE) / 2)
    if wide_low < level - ROUNDING <= low or high < level - ROUNDING <= wide_high:
        warning = (
            f"The two-sided {CONFIDENCE:.0%} interval of `run` and `compare` leaves this {subject} "
            "open. A claim asks about one side only, so its one-sided bound is closer."
        )
    if low >= level - ROUNDING:
        return Check(Verdict.PASS, f"The bounds show a {subject} of {claimed}.", None, warning)
    if high < level - ROUNDING:
        reason = f"The bounds rule out a {subject} of {claimed}."
        return Check(Verdict.FAIL, reason, None, warning)
    seeds = seeds_needed(evidence, level, alpha)
    reason = f"The bounds leave open whether the {subject} is {claimed}."
    return Check(Verdict.INCONCLUSIVE, f"{reason} {advice(evidence, level, seeds)}", seeds)


def _no_spread(evidence: Evidence) -> bool:
    if evidence.interval not in (Interval.PAIRED, Interval.WELCH):
        return False
    low, high = evidence.bounds(ALPHA)
    return high - low < ROUNDING
