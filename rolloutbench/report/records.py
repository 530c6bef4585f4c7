"""A summary's numbers as flat rows, at full precision, for CSV files and DataFrames."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from rolloutbench.files.settings import flatten
from rolloutbench.report.json_output import as_json
from rolloutbench.report.results import Summary

_DETAIL = ("targets", "sensitivity", "headlines", "validity", "clocks")


def flat_tables(summary: Summary) -> dict[str, list[dict[str, Any]]]:
    arms = summary.arms.items()
    tables = {
        "runs": [{"arm": name, **as_json(run)} for name, arm in arms for run in arm.runs],
        "gains": [
            {"arm": name, "gain": kind.value, **as_json(gain)}
            for name, arm in arms
            for kind, gain in arm.gains.items()
        ],
        **{key: list(map(as_json, getattr(summary, key))) for key in _DETAIL},
    }
    return {
        name: flat_rows([{**row, "mode": summary.mode.value} for row in rows])
        for name, rows in tables.items()
    }


def flat_rows(rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Nested keys are joined by dots, and every row has every column."""
    flat = [{key: _cell(value) for key, value in flatten(row).items()} for row in rows]
    keys = dict.fromkeys(key for row in flat for key in row)
    parents = {key.rpartition(".")[0] for key in keys}
    return [{key: row.get(key) for key in keys if key not in parents} for row in flat]


def _cell(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return " ".join(each if isinstance(each, str) else json.dumps(each) for each in value)
