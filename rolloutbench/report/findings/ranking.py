"""Who is ahead for the same spend?"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rolloutbench.analysis.contrasts import Contrast
from rolloutbench.analysis.cost import Currency
from rolloutbench.analysis.matched import Standing, priced_apart, ranking_change, standings
from rolloutbench.analysis.study import Arm, Study
from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.findings.base import (
    Finding,
    contrast_cell,
    contrast_phrase,
    evidence,
    sentence,
)
from rolloutbench.report.verdict import Answer

SPEND = {"device_seconds": "device-seconds", "money": "money"}


@dataclass(frozen=True)
class MeanSteps:
    baseline: float | None
    candidate: float | None


@dataclass(frozen=True)
class MatchedCost:
    arm: str
    changed: bool | None
    beyond_noise: bool | None
    currency: Currency
    inert: list[str]
    steps: MeanSteps
    at_steps: list[Standing]
    at_budgets: list[Standing]


def _compute(study: Study) -> list[MatchedCost]:
    matched = [arm for arm in study.arms[1:] if "matched" in arm.roles]
    return [_against_baseline(study, arm) for arm in matched or study.arms[1:]]


def _against_baseline(study: Study, arm: Arm) -> MatchedCost:
    baseline = study.baseline
    priced = priced_apart([*baseline.runs, *arm.runs])
    currency = Currency.MONEY if priced else Currency.DEVICE_SECONDS
    by_step, by_spend = (standings(baseline.runs, arm.runs, each) for each in (None, currency))
    changed, clear = (
        ranking_change(by_step[-1].lead, by_spend[-1].lead) if by_step else (None, None)
    )
    inert, steps = arm.inert, MeanSteps(_steps(baseline), _steps(arm))
    return MatchedCost(arm.name, changed, clear, currency, inert, steps, by_step, by_spend)


def _steps(arm: Arm) -> float | None:
    counts = [run.steps.count for run in arm.replicates]
    return fmean(counts) if counts else None


def _changed(entries: Sequence[MatchedCost]) -> bool | None:
    known = [entry.changed for entry in entries]
    return True if any(known) else None if None in known or not known else False


def _place(lead: Contrast) -> str:
    verb = "looks" if lead.exploratory else "is"
    if lead.side:
        return f"{verb} {'ahead' if lead.side > 0 else 'behind'} ({contrast_phrase(lead)})"
    if lead.level:
        return "is level"
    return f"is not clearly ahead or behind ({contrast_phrase(lead)})"


def _conclusion(entry: MatchedCost) -> str:
    if entry.changed is None:
        return f"no verdict on {entry.arm}: no seed has evaluations of it and of the baseline"
    if entry.inert:
        return f"no verdict on {entry.arm}: {words.listing(entry.inert)} never acted"
    ranking = "does not change"
    if entry.changed:
        ranking = "changes" if entry.beyond_noise else "changes in the means alone"
    return (
        f"for the same {SPEND[entry.currency]}, the quality of {entry.arm} "
        f"{_place(entry.at_budgets[-1].lead)}, and at equal steps it "
        f"{_place(entry.at_steps[-1].lead)}, so the ranking {ranking}"
    )


def _words(entries: Sequence[MatchedCost]) -> str:
    said = []
    for entry in entries:
        said.append(sentence(_conclusion(entry)))
        if entry.at_steps:
            ours, theirs = map(words.number, (entry.steps.baseline, entry.steps.candidate))
            said.append(f"It took {theirs} steps on average, and the baseline {ours}.")
            said.append(evidence(entry.at_steps[-1].lead.n))
        if entry.currency == Currency.MONEY:
            said.append("Its devices are of other types, so spend is money, as far as both went.")
    return " ".join(said) or "The study has no arm to set against the baseline."


def _answer(study: Study, entries: Sequence[MatchedCost]) -> Answer | None:
    if not entries:
        return None
    return Answer(sentence("; ".join(map(_conclusion, entries))).removesuffix("."))


def _tables(entries: Sequence[MatchedCost]) -> list[Table]:
    return [
        Table(
            f"Quality of {entry.arm} at common steps and budgets",
            ["at equal", "amount", "baseline", "arm", "arm's lead"],
            [
                [
                    unit,
                    words.number(row.at),
                    words.fixed(row.baseline),
                    words.fixed(row.candidate),
                    contrast_cell(row.lead),
                ]
                for rows, unit in (
                    (entry.at_steps, "steps"),
                    (entry.at_budgets, SPEND[entry.currency]),
                )
                for row in rows
            ],
            "Means over seeds, interpolated between evaluations, with 95% intervals. The ranking "
            "is read at the last row of each kind.",
        )
        for entry in entries
    ]


FINDING = Finding(
    "ranking_changed",
    "Quality for the same spend",
    _compute,
    _words,
    _tables,
    _answer,
    "matched_cost",
    _changed,
)
