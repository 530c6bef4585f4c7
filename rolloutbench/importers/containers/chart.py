"""A chart exported from W&B: its x axis, then a column `RUN - KEY` for each line."""

import math
import re
from collections.abc import Iterator, Sequence

from rolloutbench.errors import InputError
from rolloutbench.files.tables import DataTable
from rolloutbench.importers.containers.rows import STEP_KEYS, step_in
from rolloutbench.importers.keymap import Vocabulary
from rolloutbench.importers.sheet import Collector, Sheet

CONTAINER = "a W&B chart"
_TIME_AXIS = re.compile(r"(?:^|[\W_])(?:time|runtime|seconds|elapsed)(?:[\W_]|$)")
_OTHER_CLOCK = re.compile(r"wall time|minutes|hours|_ms|timestamp")


def is_chart(columns: Sequence[str]) -> bool:
    lines = [column for column in columns if " - " in column]
    twins = any(line.endswith("__min") for line in lines)
    return 0 < len(lines) < len(columns) and (twins or len(lines) == len(columns) - 1)


def read_charts(tables: Sequence[DataTable], vocabulary: Vocabulary) -> Iterator[Sheet]:
    """A sheet for each run. Charts of different keys add up, if they have the same kind of axis."""
    lines: dict[tuple[str, bool], list[tuple[DataTable, str, str]]] = {}
    for table in tables:
        timed = _is_time(_axis(table))
        for column in (column for column in table.columns if " - " in column):
            run, _, key = table.spellings.get(column, column).rpartition(" - ")
            if not column.endswith(("__min", "__max")) and key.lower() not in STEP_KEYS:
                lines.setdefault((run.strip(), timed), []).append((table, column, key))
    for (run, timed), columns in lines.items():
        collector = Collector(columns[0][0].path, vocabulary)
        points: dict[float, dict[str, float]] = {}
        for table, column, key in columns:
            axis = _axis(table)
            for index in range(len(table.rows)) if collector.wants(key) else ():
                if (value := table.number(index, column)) is None:
                    continue
                at = _time(table, index, axis) if timed else step_in(table, index, [axis])
                points.setdefault(at, {})[key] = value
                if table.number(index, f"{column}__min") not in (None, value):
                    collector.notes.append(
                        "The chart averages several runs or points into one line. Export it "
                        "without grouping and sampling, or their spread is lost."
                    )
        for count, (at, values) in enumerate(sorted(points.items()), start=1):
            collector.add(count if timed else int(at), values.items(), at if timed else math.nan)
        if timed:
            collector.notes.append(
                f"The only clock is the chart's axis, {axis[:80]}, read as seconds since the "
                "start. It may hold evaluation."
            )
        yield collector.sheet(run or "run", CONTAINER, stepless=timed, started=0.0)


def _axis(table: DataTable) -> str:
    others = [column for column in table.columns if " - " not in column]
    for column in others:
        if _is_time(column) or column.endswith("step"):
            return column
    raise InputError(
        f'{table.path}: the chart\'s x axis is "{others[0][:80]}"; export it against Step or '
        "Relative Time"
    )


def _is_time(axis: str) -> bool:
    return bool(_TIME_AXIS.search(axis)) and not _OTHER_CLOCK.search(axis)


def _time(table: DataTable, index: int, axis: str) -> float:
    seconds = table.number(index, axis)
    if seconds is None or not 0 <= seconds < 1e9:
        raise InputError(
            f"{table.path}, row {table.lines[index]}: {axis} is empty, negative or a date; give "
            "seconds since the start"
        )
    return seconds
