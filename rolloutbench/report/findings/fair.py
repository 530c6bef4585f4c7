"""Is it cheaper than plain GRPO at its best?"""

from typing import Any

from rolloutbench.analysis.cost import Currency, count_reached, median_cost
from rolloutbench.analysis.decision import Fairness, judge_fairly
from rolloutbench.analysis.replicates import inert_methods, replicates
from rolloutbench.analysis.study import Arm, Study
from rolloutbench.analysis.targets import finite
from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.findings.base import Finding, evidence, gain_phrase
from rolloutbench.report.verdict import Answer
from rolloutbench.report.words import Json


def _compute(study: Study) -> dict[str, Any]:
    found = judge_fairly(study)
    placed = [study.baseline, *(control.arm for control in found.controls), study.subject]
    return {
        "gain": found.gain.as_json(),
        "untuned_gain": found.untuned_gain.as_json(),
        "controls": [
            {"arm": c.arm.name, "gain": c.gain.as_json(), "method_gain": c.method_gain.as_json()}
            for c in found.controls
        ],
        "verdict": found.verdict.value,
        "arm": study.subject.name,
        "rival": found.rival and found.rival.arm.name,
        "quality": study.quality,
        "points": [_point(arm, study.quality) for arm in placed],
    }


def _point(arm: Arm, quality: float | None) -> Json:
    runs = replicates(arm.runs)
    currencies = (Currency.SECONDS, Currency.DEVICE_SECONDS)
    return {
        "arm": arm.name,
        "devices": runs[0].devices if runs else None,
        "reached": list(count_reached(runs, quality)),
        **{each.value: finite(median_cost(runs, quality, each)) for each in currencies},
    }


def _conclusion(found: Json) -> str:
    opening = f"{found['arm']} is {found['verdict']}"
    if found["verdict"] == Fairness.OPEN:
        opening = f"Whether {found['arm']} is cheaper than tuned GRPO is {found['verdict']}"
    text = (
        f"{opening}: its gain to quality {found['quality']:g} over the tuned baseline is "
        f"{gain_phrase(found['gain'])}"
    )
    for control in found["controls"]:
        if control["arm"] == found["rival"]:
            text += f", but over {control['arm']} it is {gain_phrase(control['method_gain'])}"
    (reached, runs), (ours, _) = (found["points"][i]["reached"] for i in (-1, 0))
    if min(reached, ours) < runs:
        text += f"; it reaches that quality in {reached} of {runs} runs, and the baseline in {ours}"
    return text


def _words(found: Json) -> str:
    return (
        f"{_conclusion(found)}. With neither arm tuned, the gain is "
        f"{gain_phrase(found['untuned_gain'])}. To count as cheaper, a method must beat the tuned "
        f"baseline and every control that holds as many devices. {evidence(found['gain']['n'])}"
    )


def _answer(study: Study, found: Json) -> Answer | None:
    return None if inert_methods(study.subject.runs) else Answer(_conclusion(found))


def _tables(found: Json) -> list[Table]:
    gains = {each["arm"]: each for each in [*found["controls"], found]}
    rows = [
        [
            point["arm"],
            words.number(point["devices"]),
            "{} of {}".format(*point["reached"]),
            *(words.number(point[key]) for key in ("seconds", "device_seconds")),
            *(
                words.gain_cell(own[key]) if key in (own := gains.get(point["arm"], {})) else ""
                for key in ("gain", "method_gain")
            ),
        ]
        for point in found["points"]
    ]
    columns = ["arm", "devices", "reached", "wall s", "device-s", "gain", "the method's over it"]
    note = (
        "Median costs to quality, and gains in device-seconds over the tuned baseline. The arms "
        "between the baseline and the method are controls: plain GRPO with one dull change."
    )
    return [Table(FINDING.title, columns, rows, note)]


FINDING = Finding("Against tuned GRPO", _compute, _words, _tables, _answer, leads=True)
