"""Where a protocol sweeps settings: the best against the best, on seeds that picked neither."""

from typing import Any

from rolloutbench.analysis.decision import Duel, Pace, best_against_best, pace
from rolloutbench.analysis.gains import GainName
from rolloutbench.analysis.replicates import inert_methods
from rolloutbench.analysis.study import Study
from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.findings.base import Finding, gain_phrase
from rolloutbench.report.verdict import Answer
from rolloutbench.report.words import Json

_VERDICTS = {Pace.FASTER: "cheaper", Pace.SLOWER: "costlier"}


def _compute(study: Study) -> dict[str, Any]:
    best = best_against_best(study)
    assert best is not None
    return {
        "cost": best.name.value,
        "quality": study.quality,
        "baseline": best.baseline.name,
        "baseline_rivals": best.baseline_rivals,
        "picked_on": list(best.picked_on),
        "judged_on": list(best.judged_on),
        "best": [
            {
                "arm": duel.arm.name,
                "rivals": duel.rivals,
                "gain": duel.gain.as_json(),
                "verdict": _verdict(duel),
            }
            for duel in best.duels
        ],
    }


def _verdict(duel: Duel) -> str:
    if inert_methods(duel.arm.runs):
        return "but its method never acted"
    return _VERDICTS.get(pace(duel.gain), pace(duel.gain).value)


def _conclusion(found: Json) -> str:
    if not found["judged_on"]:
        return "No verdict: the one seed picks the best settings, and leaves none to judge them"
    cost = (
        f"to quality {found['quality']:g}" if found["cost"] == GainName.TO_QUALITY else "per step"
    )
    duels = [f"{e['arm']} gains {gain_phrase(e['gain'])}, {e['verdict']}" for e in found["best"]]
    rival = found["baseline"] + ", which was not swept" * (found["baseline_rivals"] == 1)
    return f"Best against best, in cost {cost} against {rival}: {'; '.join(duels)}"


def _words(found: Json) -> str:
    picked, judged = (words.count(len(found[key]), "seed") for key in ("picked_on", "judged_on"))
    return (
        f"{_conclusion(found)}. The first {picked} picked the best settings of each method, and "
        f"the other {judged} judged them. The other tables hold every arm on every seed, and the "
        "best gain in them is flattered by its luck."
    )


def _answer(study: Study, found: Json) -> Answer:
    tuned = found["baseline_rivals"] > 1 or None
    return Answer(_conclusion(found), runs=len(found["judged_on"]), tuned=tuned)


def _tables(found: Json) -> list[Table]:
    rows = [
        [each["arm"], str(each["rivals"]), words.gain_cell(each["gain"]), each["verdict"]]
        for each in found["best"]
    ]
    note = f"Gains over {found['baseline']}, the best of {found['baseline_rivals']} plain arms."
    return [Table(FINDING.title, ["arm", "best of", "gain", "verdict"], rows, note)]


FINDING = Finding("Best against best", _compute, _words, _tables, _answer, leads=True)
