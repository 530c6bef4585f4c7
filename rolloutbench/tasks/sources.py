"""Where prompts come from: a user's file, or a data set that the `datasets` library loads."""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from rolloutbench.config import Workload
from rolloutbench.errors import InputError, first_line
from rolloutbench.files.delimited import column_name
from rolloutbench.files.tables import DataTable, read_rows
from rolloutbench.tasks.model import quiet

Split = Literal["train", "eval"]

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_SUFFIXES = {".csv", ".gz", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv", ".txt", ".xlsx"}


def read_split(workload: Workload, split: Split, expected: Collection[str]) -> DataTable:
    """The rows of `data.train` or `data.eval`. Those past its limit may be left out."""
    key, name = f"data.{split}", getattr(workload.data, split)
    if not name.strip():
        raise InputError(f"{key} is empty; name a file or a hub id")
    path = workload.path(key, name)
    if path.is_dir():
        return _data_set(workload, split, str(path))
    if path.exists():
        return read_rows(path, expected)
    if path.suffix.lower() in _FILE_SUFFIXES or not _HUB_ID.fullmatch(name):
        raise InputError(f"{path}: no such file; correct {key}")
    return _data_set(workload, split, name)


def _data_set(workload: Workload, split: Split, source: str) -> DataTable:
    data = workload.data
    named = f'data.{split} is "{getattr(data, split)}", which is not a file'
    try:
        import datasets
    except ImportError:
        raise InputError(
            f'{named}; for a hub id or a folder, install the extra: pip install ".[hub]"'
        ) from None
    part, limit = getattr(data, f"{split}_split"), getattr(data, f"{split}_limit")
    try:
        with quiet("datasets", logging.CRITICAL):
            rows = datasets.load_dataset(source, data.subset, split=part)[:limit]
    except Exception as error:  # its failures share no base class
        raise InputError(
            f"{named}, and datasets cannot load it ({first_line(error)}); "
            f"check the name, data.subset and data.{split}_split"
        ) from None
    columns = tuple(map(column_name, rows))
    table = [dict(zip(columns, cells, strict=True)) for cells in zip(*rows.values(), strict=True)]
    return DataTable(Path(f"{source} ({part})"), columns, table, list(range(1, len(table) + 1)))
