"""What a protocol adds to the common head. `FINDINGS` has one entry for each key it may list."""

from collections.abc import Iterator
from typing import Any

from rolloutbench.analysis.decision import best_against_best
from rolloutbench.analysis.study import Study
from rolloutbench.errors import InputError, suggest
from rolloutbench.report.findings import (
    acceptance,
    composition,
    discarded,
    fair,
    ranking,
    staleness,
    sweep,
)
from rolloutbench.report.findings.base import Finding
from rolloutbench.report.verdict import Answer
from rolloutbench.report.words import Json

FINDINGS: dict[str, Finding] = {
    "acceptance": acceptance.FINDING,
    "composition": composition.FINDING,
    "discarded": discarded.FINDING,
    "fair": fair.FINDING,
    "sweep": sweep.FINDING,
    "staleness": staleness.FINDING,
    "ranking_changed": ranking.FINDING,
}


def find_all(study: Study) -> tuple[dict[str, Any], dict[str, str], Answer | None]:
    """A summary's `findings` and `findings_in_words`, and the first finding's answer."""
    values, texts, answers = {}, {}, []
    for key in [*(["sweep"] if best_against_best(study) else []), *study.info.findings]:
        if key not in FINDINGS:
            hint = suggest(key, FINDINGS)
            raise InputError(f'{study.info.protocol}: no finding is named "{key}"; {hint}')
        finding = FINDINGS[key]
        found = finding.compute(study)
        values[key] = finding.brief(found)
        values[finding.detail_key or key] = found
        texts[key] = finding.words(found)
        answers.append(finding.answer(study, found))
    return values, texts, next(filter(None, answers), None)


def in_summary(summary: Json) -> Iterator[tuple[str, Any, str]]:
    """The key of each finding, what it computed, and its words."""
    for key, text in summary["findings_in_words"].items():
        yield key, summary["findings"][FINDINGS[key].detail_key or key], text
