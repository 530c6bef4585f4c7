"""What does each part add, and which methods combine?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rolloutbench.analysis.composition import (
    Interaction,
    PairVerdict,
    Square,
    compose_all,
    predicted_delta,
    tested_pairs,
)
from rolloutbench.analysis.gains import GainName
from rolloutbench.analysis.study import Study
from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.findings.base import Finding, evidence, gain_phrase
from rolloutbench.report.verdict import Answer

MAX_PAIRS_IN_WORDS = 3

MEANINGS = {
    "inert": "a method never acted, so the pair was not tested",
    "independent": "their gains multiply",
    "synergy": "together they gain more than the product of their gains",
    "conflict": "together they do worse than the better one alone",
    "overlap": "together they gain less than the product of their gains",
    "inconclusive": "these runs cannot tell whether their gains multiply",
}
COSTS = {"step": "per step", "device_seconds": "per step", "to_quality": "to quality"}
TERMS = "Increment is what B adds to A. Delta is the pair's gain over the product of the two gains"


@dataclass(frozen=True)
class PairInteraction(Interaction):
    a: str
    b: str
    both: str
    gain: GainName  # the one that its own verdict is on
    by_gain: Mapping[GainName, Interaction]
    predicted_delta: float | None
    inert: list[str]


def _compute(study: Study) -> list[PairInteraction]:
    pairs = tested_pairs(study)
    squares = [Square(study.baseline.runs, *(arm.runs for arm in pair)) for pair in pairs]
    names = [GainName.DEVICE_SECONDS]
    if study.quality is not None:
        names.append(GainName.TO_QUALITY)
    results = {name: compose_all(squares, name, study.quality) for name in names}
    return [
        PairInteraction(
            **vars(results[names[-1]][i]),
            a=a.name,
            b=b.name,
            both=both.name,
            gain=names[-1],
            by_gain={name: found[i] for name, found in results.items()},
            predicted_delta=predicted_delta(squares[i]),
            inert=sorted({m for arm in (a, b, both) for m in arm.inert}),
        )
        for i, (a, b, both) in enumerate(pairs)
    ]


def climbs(entries: Sequence[PairInteraction]) -> bool:
    """Whether each pair builds on the one before."""
    return all(entry.a == before.both for before, entry in pairwise(entries))


def _tally(entries: Sequence[PairInteraction]) -> str:
    clauses = []
    for name in entries[0].by_gain:
        verdicts: list[str] = [entry.by_gain[name].verdict for entry in entries]
        counts = [f"{verdicts.count(v)} {v}" for v in MEANINGS if v in verdicts]
        clauses.append(f"on cost {COSTS[name]} are {words.listing(counts)}")
    return (
        f"of {len(entries)} pairs, under Holm's correction, the verdicts {', and '.join(clauses)}"
    )


def _words(entries: Sequence[PairInteraction]) -> str:
    if not entries:
        return "The study has no pair of distinct methods with an arm for each and one for both."
    n = evidence(min(entry.delta.n for entry in entries))
    if len(entries) > MAX_PAIRS_IN_WORDS:
        return " ".join([f"{words.capital(_tally(entries))}.", *_notable(entries), n])
    said = []
    for entry in entries:
        verdicts = [
            f"on cost {COSTS[name]} is {verdict_phrase(result)}"
            for name, result in entry.by_gain.items()
        ]
        if entry.inert:
            verdicts = [f"is inert: {words.listing(entry.inert)} never acted in one of its arms"]
        said.append(f"For {entry.a} with {entry.b}, the verdict {verdicts[0]}.")
        said += [f"That {verdict}." for verdict in verdicts[1:]]
    return " ".join([*said, n])


def verdict_phrase(result: Interaction) -> str:
    spread = words.spread(words.bounds(result.delta), result.confidence)
    delta = words.ratio(result.delta.ratio)
    return f"{result.verdict} (delta {delta}, {spread}): {MEANINGS[result.verdict]}"


def _notable(entries: Sequence[PairInteraction]) -> list[str]:
    return [
        f"{verdict.capitalize()} on cost {COSTS[name]}: {words.listing(pairs)}."
        for name in entries[0].by_gain
        for verdict in (PairVerdict.SYNERGY, PairVerdict.CONFLICT)
        if (pairs := [e.both for e in entries if e.by_gain[name].verdict == verdict])
    ]


def _answer(study: Study, entries: Sequence[PairInteraction]) -> Answer | None:
    if not entries:
        return None
    if not climbs(entries):
        return Answer(words.capital(_tally(entries)))
    first, clauses = entries[0].a, []
    idle = {method for arm in study.arms for method in arm.inert}
    for name in entries[0].by_gain:
        rungs = [(first, study.gains(study.named(first))[name])]
        rungs += [(entry.b, entry.by_gain[name].increment) for entry in entries]
        added = [f"{gain_phrase(gain)} for {part}" for part, gain in rungs if part not in idle]
        if added and all(each.startswith("unknown") for each in added):
            added = ["unknown"]
        if added:
            clauses.append(f"{COSTS[name]} is {words.listing(added)}")
    unused = f"{words.listing(sorted(idle))} never acted in some arm"
    if not clauses:
        return Answer(f"No verdict: {unused}")
    text = f"Over the rung before it, the gain in cost {', and that '.join(clauses)}"
    return Answer(f"{text}, while {unused}" if idle else text)


def _tables(entries: Sequence[PairInteraction]) -> list[Table]:
    rows = [
        [
            f"{entry.a}, {entry.b}",
            COSTS[name],
            words.gain_cell(result.increment),
            words.gain_cell(result.delta),
            words.ratio(entry.predicted_delta if name == GainName.DEVICE_SECONDS else None),
            result.verdict,
        ]
        for entry in entries
        for name, result in entry.by_gain.items()
    ]
    note = (
        f"{TERMS}; beside it, the delta that the phase shares alone predict. In brackets, 95% "
        f"intervals{', widened for the number of pairs' if len(entries) > 1 else ''}."
    )
    columns = ["A, B", "cost", "increment", "delta", "from phases", "verdict"]
    return [Table(FINDING.title, columns, rows, note)]


FINDING = Finding("composition", "Composition", _compute, _words, _tables, _answer)
