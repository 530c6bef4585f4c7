"""Tables as CSV and LaTeX, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rolloutbench.analysis.study import Study
from rolloutbench.importers.plain import COLUMNS
from rolloutbench.record.run import Run
from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.records import flat_tables
from rolloutbench.report.results import Summary
from rolloutbench.report.sharing import without_paths
from rolloutbench.types import Phase

_STACKED_ROWS = 14  # more rows, of three lines each, are taller than a page
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after \\ or a rule, these would be arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    words.TIMES: r"$\times$",
}


def table_files(summary: Summary, tables: Iterable[Table]) -> dict[str, str]:
    """By file name: each table as it is shown, and under data/ the numbers unrounded."""
    files = {}
    for table in tables:
        stem = "-".join(re.findall("[a-z]+", re.sub(r" -?\d\S*$", "", table.title.lower())))
        stem = stem[:60] or "table"
        while f"{stem}.csv" in files:
            stem += "-more"
        rows = [[*map(_one_line, row), summary.mode] for row in table.rows]
        files[f"{stem}.csv"] = as_csv([*table.columns, "mode"], rows)
        files[f"{stem}.tex"] = as_latex(table, summary.basis)
    for name, records in flat_tables(summary).items():
        if records:
            files[f"data/{name}.csv"] = as_csv(list(records[0]), [r.values() for r in records])
    return files


def as_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in (columns, *rows))
    return text.getvalue()


def as_latex(table: Table, basis: str) -> str:
    """A float to \\input. It needs the booktabs and graphicx packages."""
    rest = len(table.columns) - 1
    layout = "l" * rest + r"p{0.45\linewidth}" if table.prose else "l" + "r" * rest
    cell = _latex if table.prose or len(table.rows) > _STACKED_ROWS else _stacked
    head, *body = (" & ".join(map(cell, row)) + r" \\" for row in (table.columns, *table.rows))
    caption = f"{table.title} ({basis}). {table.note}"
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_latex(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # only ever shrinks
        rf"\begin{{tabular}}{{{layout}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, and shows it after a quote."""
    if not isinstance(cell, str):
        return cell
    text = words.printable(cell)
    number = re.fullmatch(r"-[\d.,]+(e[-+]\d+)?%?", text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) and not number else text


def _stacked(text: str) -> str:
    """A figure above its interval, as on the page. Side by side, they overrun the paper."""
    lines = [_latex(line) for line in text.splitlines()]
    if len(lines) < 2:
        return _latex(text)
    return r"\begin{tabular}[t]{@{}r@{}}" + r"\\".join(lines) + r"\end{tabular}"


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def _one_line(text: str) -> str:
    return " ".join(words.printable(text).split())


def plain_table(study: Study) -> str | None:
    """A study's runs in one table: small enough to publish, and enough to redo its gains.

    None unless every run is a record of this program's, whose steps and seeds are all known.
    """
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
