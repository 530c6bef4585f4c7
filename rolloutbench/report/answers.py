"""From PATHs to answers, alike for the commands and for the Python API."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rolloutbench.analysis.arms import Place, check_options, load_arms
from rolloutbench.analysis.checklist import checklist
from rolloutbench.analysis.cost import default_quality
from rolloutbench.analysis.describe import describe_run
from rolloutbench.analysis.load import SUMMARY_FILE, load_runs
from rolloutbench.analysis.run import CrossingRule
from rolloutbench.analysis.study import load_study
from rolloutbench.errors import InputError
from rolloutbench.record.schema import STUDY_FILE
from rolloutbench.report.comparison import composition_json, composition_section, composition_words
from rolloutbench.report.detail import target_rows
from rolloutbench.report.study import export_report
from rolloutbench.report.summary import summarize
from rolloutbench.report.words import Json

DEFAULT_OUT = Path("report")


def show_runs(
    path: Place,
    quality: float | None,
    metric: str | None,
    devices: int | None,
    about: Sequence[str] = (),
) -> dict[str, Any]:
    check_options(quality, devices)
    runs = load_runs(path, metric, devices, about)
    alike = len({run.name for run in runs}) < len(runs)
    alone = {f"{run.name} ({n})" if alike else run.name: [run] for n, run in enumerate(runs, 1)}
    rows = target_rows(alone, default_quality(runs) if quality is None else quality)
    imported = all(run.folder is None for run in runs)
    return {
        "runs": [describe_run(run, quality) for run in runs],
        "targets": [
            {"run": row["arm"], **{k: v for k, v in row.items() if k not in ("arm", "gain")}}
            for row in rows
        ],
        "checklist": [asdict(item) for item in checklist(runs, [])] if imported else [],
    }


def compare_arms(
    paths: Sequence[Place],
    quality: float | None,
    metric: str | None,
    devices: int | None,
    out: Path | None = None,
    about: Sequence[str] = (),
    crossing: str = CrossingRule.INTERPOLATED,
) -> Json:
    study = load_arms("compare", paths, quality, metric, devices, about=about, crossing=crossing)
    summary = summarize(study)
    if out is not None:
        export_report(study, summary, out)
    return summary


def compose_arms(
    paths: Sequence[Place],
    gain: str | None,
    quality: float | None,
    metric: str | None,
    devices: int | None,
    out: Path | None = None,
    about: Sequence[str] = (),
    crossing: str = CrossingRule.INTERPOLATED,
) -> tuple[Json, Json]:
    """The composition, and the summary of its four arms."""
    study = load_arms("compose", paths, quality, metric, devices, gain, about, crossing)
    summary = summarize(study)
    found = composition_json(study, summary, gain)
    summary |= {
        "title": f"{found['a']} with {found['b']}",
        "question": "Do their gains multiply?",
        "verdict": composition_words(found, summary),
        "warnings": found["warnings"],
        "composition": found,
    }
    if out is not None:
        export_report(study, summary, out, [composition_section(found)])
    return found, summary


def report_on(
    paths: Sequence[Place],
    out: Path | None,
    quality: float | None,
    metric: str | None,
    devices: int | None,
    about: Sequence[str] = (),
    crossing: str = CrossingRule.INTERPOLATED,
) -> tuple[Path, Json]:
    """The folder that was written, and the summary in it."""
    if not paths:
        raise InputError("a report needs a PATH; give a study's folder, or one PATH for each arm")
    home = Path(paths[0])
    home = home.parent if home.name in (STUDY_FILE, SUMMARY_FILE) else home
    if len(paths) == 1 and (home / STUDY_FILE).is_file():
        check_options(quality, devices)
        study, out = load_study(home, quality, metric, crossing), out or home
        own = out.exists() and out.samefile(home)
    else:
        study = load_arms("report", paths, quality, metric, devices, about=about, crossing=crossing)
        out, own = out or DEFAULT_OUT, False
    summary = summarize(study)
    export_report(study, summary, out, own_study=own)
    return out, summary
