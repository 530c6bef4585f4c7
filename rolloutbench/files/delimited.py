"""CSV and its relatives: finds the separator and the header, and yields the records."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rolloutbench.errors import InputError

MAX_TITLE_LINES = 100
MAX_CELL_CHARACTERS = 2**24

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a file of one column, whose commas are part of its cells
_DECLARATION = re.compile(r'\s*"?sep=([^"\n ])"?[,;\t]*\n', re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    separator: str
    line: int
    names: list[str]
    known: int  # how many of the names were expected
    spellings: list[str]


def column_name(text: str, expected: Collection[str] = ()) -> str:
    """Stripped and in lower case. "Ground truth" is ground_truth only where that is expected."""
    name = text.replace("\ufeff", "").replace("\u200b", "").strip().lower()
    if name in expected or not expected:
        return name
    joined = "_".join(name.replace("-", " ").split())
    return joined if joined in expected else name


def find_header(text: str, expected: Collection[str]) -> Header | None:
    """The line with the most expected names. With none, the first that has two cells."""
    declared = _DECLARATION.match(text)
    start = declared.end() if declared else 0
    lines = text[start : start + 2**20].split("\n")[: MAX_TITLE_LINES + 1]
    first = text.count("\n", 0, start) + 1
    candidates = []
    for index in range(len(lines)):
        # A quoted name may run on to the next lines.
        source = [f"{line}\n" for line in lines[index : index + 5]]
        for separator in declared[1] if declared else _SEPARATORS:
            cells = [cell.strip() for cell in next(_reader(source, separator, False), [])]
            names = [column_name(cell) for cell in cells]
            if any(names):
                known = len({column_name(name, expected) for name in names}.intersection(expected))
                used = separator if len(names) > 1 else _NO_SEPARATOR
                candidates.append(Header(used, first + index, names, known, cells))
    return max(candidates, key=_likelihood, default=None)


def _likelihood(header: Header) -> tuple[int, int]:
    width = sum(map(bool, header.names))
    # Rows of prose split into many pieces at their commas, so width alone proves little.
    return header.known, width if header.known else min(width, 2)


def records(text: str, header: Header, where: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the header, with the line on which it starts. Unnamed columns are left out."""
    source = itertools.islice(io.StringIO(text), header.line - 1, None)
    reader = _reader(source, header.separator, True)
    width, line = len(header.names), header.line
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{where}, row {line}: {len(cells)} cells under a header of {width}; "
                    f"put quotes around cells that contain {header.separator!r}"
                )
            pairs = list(itertools.zip_longest(header.names, cells[:width], fillvalue=""))
            # Files joined end to end repeat their header.
            if not all(column_name(cell) == name for name, cell in pairs):
                yield line, {name: cell for name, cell in pairs if name}
            line = header.line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{where}, row {line}: cannot be split into cells ({error}); close every quoted "
            'cell, and write a quote inside one as ""'
        ) from None


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
