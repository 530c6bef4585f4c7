"""A study as the JSON of summary.json."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rolloutbench.analysis.checklist import checklist, differences, guarantee
from rolloutbench.analysis.clocks import clock_warnings
from rolloutbench.analysis.cost import count_reached
from rolloutbench.analysis.decision import pace
from rolloutbench.analysis.describe import describe_run
from rolloutbench.analysis.exploration.arms import explore_arms
from rolloutbench.analysis.gains import GainName
from rolloutbench.analysis.matched import mixed_devices
from rolloutbench.analysis.replicates import (
    distinct_metrics,
    inert_methods,
    replicate_warnings,
    replicates,
    total_activations,
)
from rolloutbench.analysis.study import Arm, Study
from rolloutbench.report import words
from rolloutbench.report.conduct import conduct, conduct_warnings
from rolloutbench.report.detail import detail, detail_warnings
from rolloutbench.report.exploration.arms import exploration_warnings
from rolloutbench.report.findings import find_all
from rolloutbench.report.findings.staleness import bounds
from rolloutbench.report.logs import clock_rows
from rolloutbench.report.sharing import shareable_command, shareable_setting, without_paths
from rolloutbench.report.verdict import mode_and_hardware, verdict

MAX_DIFFERENCES = 8  # in a warning


def summarize(study: Study) -> dict[str, Any]:
    info = study.info
    findings, in_words, answer = find_all(study)
    candidates = [(arm.runs, study.comparisons[arm.name].gains) for arm in study.arms[1:]]
    details = detail(study)
    exploration = explore_arms(study)
    summary: dict[str, Any] = {
        "protocol": info.protocol,
        "title": info.title,
        "question": info.question,
        "command": shareable_command(info.command),
        "workload": shareable_setting(info.workload),
        "mode": study.mode.value,
        "hardware": words.listing(
            sorted({r.setup.hardware for r in study.runs if r.setup.hardware})
        )
        or None,
        "basis": mode_and_hardware(study.mode, study.runs),
        "timing_reliable": all(run.timing_reliable for run in study.runs),
        "verdict": verdict(study, answer),
        "warnings": list(dict.fromkeys([*detail_warnings(study, details), *_warnings(study)])),
        "quality": study.quality,
        "crossing": study.runs[0].crossing.value,
        **conduct(study),
        "arms": {arm.name: _arm(study, arm) for arm in study.arms},
        "checklist": [asdict(item) for item in checklist(study.baseline.runs, candidates)],
        **details,
        "clocks": clock_rows(study),
        "credits": sorted({run.setup.credit for run in study.runs if run.setup.credit}),
        "exploration": exploration,
        "findings": findings,
        "findings_in_words": in_words,
    }
    summary["warnings"] += exploration_warnings(exploration)
    return without_paths(summary)


def _arm(study: Study, arm: Arm) -> dict[str, Any]:
    comparison = study.comparisons.get(arm.name)
    gains = comparison.gains if comparison else {}
    held = guarantee(arm.runs)
    reliable = all(run.timing_reliable for run in (*study.baseline.runs, *arm.runs))
    own = checklist(study.baseline.runs, [(arm.runs, gains)] if comparison else [])
    return {
        "roles": list(arm.roles),
        "methods": list(arm.methods),
        "params": {
            method.name: {key: shareable_setting(value) for key, value in method.params.items()}
            for run in arm.runs[:1]
            for method in run.setup.methods or ()
        },
        "pace": pace(gains[GainName.STEP]).value if gains and reliable else None,
        "guarantee": held and held.value,
        "activations": total_activations(arm.runs),
        "inert": bool(inert_methods(arm.runs)),
        "differences": _differences(study, arm),
        "checklist": [asdict(item) for item in own],
        "reached": list(count_reached(replicates(arm.runs), study.quality)),
        "gains": {name.value: gain.as_json() for name, gain in gains.items()},
        "runs": [describe_run(run, study.quality) for run in arm.runs],
    }


def _differences(study: Study, arm: Arm) -> list[words.Json]:
    return [
        {
            "key": difference.key,
            "baseline": list(map(shareable_setting, difference.baseline)),
            "candidate": list(map(shareable_setting, difference.candidate)),
        }
        for difference in differences(study.baseline.runs, arm.runs)
    ]


def _warnings(study: Study) -> Iterator[str]:
    total = len(study.runs)
    if unreliable := sum(not run.timing_reliable for run in study.runs):
        yield f"The timing is unreliable in {unreliable} of {total} runs; rely on no gain in time."
    if mixed_devices(study.runs):
        yield "The devices are of several types, so compare the arms in money, not device-seconds."
    yield from clock_warnings({arm.name: arm.runs for arm in study.arms}, study.quality)
    if len(metrics := distinct_metrics(study.runs)) > 1:
        yield f"The runs measure quality as {words.listing(metrics)}, so curves do not compare."
    bound = bounds(study)
    yield from conduct_warnings(study)
    # What a sweep, a control or tuning changes is the point of the arm, and no oversight.
    tuned = {key for arm in study.info.arms for key in arm.tuned}
    swept = {
        arm.name: {*arm.overrides, *(["devices"] if "plain" in arm.roles else [])}
        for arm in study.info.arms
        if {"sweep", "plain"} & set(arm.roles)
    }
    for arm in study.arms:
        # Nothing lags at a bound of 0, which is why a sweep has that arm.
        if (inert := inert_methods(arm.runs)) and not (bound.get(arm) == 0 and len(inert) == 1):
            yield f"The arm {arm.name} is inert: {words.listing(inert)} never acted in it."
        if len(arm.runs) < len(study.info.seeds):
            yield f"The arm {arm.name} has {len(arm.runs)} of {len(study.info.seeds)} runs."
        left_out = arm.name not in (study.info.tuning or {}) and not arm.roles
        meant = swept.get(arm.name, set()) | (set() if left_out else tuned)
        if unlike := [each for each in _differences(study, arm) if each["key"] not in meant]:
            listed = "; ".join(map(words.difference, unlike[:MAX_DIFFERENCES]))
            if len(unlike) > MAX_DIFFERENCES:
                listed += f"; and {len(unlike) - MAX_DIFFERENCES} more, which the report lists"
            yield f"The arm {arm.name} also differs from the baseline: {listed}."
        yield from replicate_warnings(arm.runs)
    for comparison in study.comparisons.values():
        yield from comparison.warnings
    # Warnings that differ only in their figures are given once, by example.
    kinds: dict[str, dict[str, str]] = {}
    for run in study.runs:
        for warning in run.warnings:
            kinds.setdefault(re.sub(r"\d+", "0", warning), {}).setdefault(run.name, warning)
    for by_run in kinds.values():
        (name, warning), *others = by_run.items()
        if len(by_run) == total > 1 and len(set(by_run.values())) == 1:
            yield f"Every run: {warning}"
        else:
            more = f" Likewise {len(others)} more of the runs." if others else ""
            yield f"{name}: {warning}{more}"
