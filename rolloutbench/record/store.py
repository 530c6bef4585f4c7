"""Writes a run's record as the run goes.

A finished step is one line appended to a journal, which is cheap and survives a kill. A journal
that has grown large becomes one Parquet part for each table. Removing the journal is the commit:
while it exists, readers take it and pass over the parts with its number.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel
from pydantic_core import to_json

from rolloutbench.record.reader import (
    journal_path,
    part_path,
    piece_number,
    pieces_from,
    read_journal,
)
from rolloutbench.record.schema import FORMAT_VERSION, RUN_FILE, TABLES, RunInfo

Rows = Sequence[Mapping[str, Any]]

JOURNAL_BYTES = 8 << 20


def replace_file(path: Path, write: Callable[[Path], object]) -> None:
    """Leave either the old file or the whole new one, whatever interrupts the writing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        write(partial)
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush(*paths: Path) -> None:
    """Files or folders, to the disk, so that they also outlast a crash of the machine."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_model(path: Path, model: BaseModel) -> None:
    text = model.model_dump_json(indent=2) + "\n"
    replace_file(path, lambda partial: partial.write_text(text, encoding="utf-8"))


class RunWriter:
    def __init__(self, folder: Path, info: RunInfo) -> None:
        self.folder = folder
        self.info = info
        self.parts = max(map(piece_number, pieces_from(folder, 0)), default=-1) + 1  # so far
        pa.array([0])  # its first call imports pandas, which must not happen inside a step
        self.update()

    def update(self, **fields: Any) -> None:
        self.info = self.info.model_copy(update=fields)
        write_model(self.folder / RUN_FILE, self.info)

    def append(self, tables: Mapping[str, Rows]) -> None:
        """Add one step's rows to each of the named tables, all or none."""
        packed = {
            name: {column: [row.get(column) for row in rows] for column in TABLES[name].names}
            for name, rows in tables.items()
        }
        with journal_path(self.folder, self.parts).open("ab") as journal:
            journal.write(to_json(packed, inf_nan_mode="constants") + b"\n")
            size = journal.tell()
        if size >= JOURNAL_BYTES:
            self.compact()

    def compact(self) -> None:
        journal = journal_path(self.folder, self.parts)
        if not journal.exists():
            return
        for name, table in read_journal(journal).items():
            self._write_part(name, self.parts, table)
        journal.unlink()
        self.parts += 1

    def write(self, name: str, rows: Rows) -> None:
        """Store a whole table that is made after training."""
        self._write_part(name, 0, pa.Table.from_pylist(list(rows), schema=TABLES[name]))

    def _write_part(self, name: str, part: int, table: pa.Table) -> None:
        # So that the parts of many runs can be read as one table. A seed may exceed int64.
        for column, value in (("arm", self.info.arm), ("seed", str(self.info.seed))):
            table = table.append_column(column, pa.repeat(value, len(table)))
        stamped = table.replace_schema_metadata({"rolloutbench_format": str(FORMAT_VERSION)})
        replace_file(
            part_path(self.folder, name, part),
            lambda partial: pq.write_table(stamped, partial, compression="zstd"),
        )
