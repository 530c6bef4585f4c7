"""Tables as CSV and LaTeX, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.records import flat_tables
from rolloutbench.report.results import Summary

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
