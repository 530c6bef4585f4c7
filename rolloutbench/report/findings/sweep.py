"""Where a protocol sweeps settings: the best against the best, on seeds that picked neither."""

from rolloutbench.analysis.decision import SweepResult, best_against_best
from rolloutbench.analysis.gains import GainName
from rolloutbench.analysis.study import Study
from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.findings.base import Finding, gain_phrase
from rolloutbench.report.verdict import Answer


def _compute(study: Study) -> SweepResult:
    best = best_against_best(study)
    assert best is not None
    return best


def _conclusion(found: SweepResult) -> str:
    if not found.judged_on:
        return "No verdict: the one seed picks the best settings, and leaves none to judge them"
    cost = f"to quality {found.quality:g}" if found.cost == GainName.TO_QUALITY else "per step"
    duels = [f"{e.arm} gains {gain_phrase(e.gain)}, {e.verdict}" for e in found.best]
    rival = found.baseline + ", which was not swept" * (found.baseline_rivals == 1)
    return f"Best against best, in cost {cost} against {rival}: {'; '.join(duels)}"


def _words(found: SweepResult) -> str:
    picked, judged = (words.count(len(each), "seed") for each in (found.picked_on, found.judged_on))
    return (
        f"{_conclusion(found)}. The first {picked} picked the best settings of each method, and "
        f"the other {judged} judged them. The other tables hold every arm on every seed, and the "
        "best gain in them is flattered by its luck."
    )


def _answer(study: Study, found: SweepResult) -> Answer:
    tuned = found.baseline_rivals > 1 or None
    return Answer(_conclusion(found), runs=len(found.judged_on), tuned=tuned)


def _tables(found: SweepResult) -> list[Table]:
    rows = [
        [each.arm, str(each.rivals), words.gain_cell(each.gain), each.verdict]
        for each in found.best
    ]
    note = f"Gains over {found.baseline}, the best of {found.baseline_rivals} plain arms."
    return [Table(FINDING.title, ["arm", "best of", "gain", "verdict"], rows, note)]


FINDING = Finding("sweep", "Best against best", _compute, _words, _tables, _answer, leads=True)
