"""A study's runs as one plain table: small enough to publish, and enough to redo its gains."""

from collections.abc import Iterator
from typing import Any

from rolloutbench.analysis.study import Study
from rolloutbench.importers.plain import COLUMNS
from rolloutbench.record.run import Run
from rolloutbench.report.exports import as_csv
from rolloutbench.report.sharing import without_paths
from rolloutbench.types import Phase


def plain_table(study: Study) -> str | None:
    """None unless every run is a record of this program's, whose steps and seeds are all known."""
    if not all(run.folder and run.seed is not None for run in study.runs):
        return None
    rows = (
        {"run": without_paths(arm.name), "seed": run.seed, "mode": run.mode.value, **row}
        for arm in study.arms
        for run in arm.runs
        for row in _rows(run)
    )
    return as_csv(COLUMNS, ([row.get(column) for column in COLUMNS] for row in rows))


def _rows(run: Run) -> Iterator[dict[str, Any]]:
    steps, qualities = run.steps, {each.step: each.quality for each in run.evaluations}
    times = {f"{phase}_s": seconds for phase, seconds in steps.phases.items()}
    if run.overlapped:
        times.pop(f"{Phase.ROLLOUT}_s", None)  # it is only a wait
    if steps.seconds is not None:
        times["step_s"] = steps.seconds
    if 0 in qualities:
        yield {"step": 0, "quality": qualities[0]}
    for index, number in enumerate(steps.number.tolist()):
        yield {
            **{column: float(f"{seconds[index]:.6g}") for column, seconds in times.items()},
            "step": number,
            "tokens": None if steps.tokens is None else int(steps.tokens[index]),
            "devices": run.devices,
            "quality": qualities.get(number),
        }
