"""Logs with a row for each step: JSON objects, TRL's trainer_state.json, and tables."""

import json
import math
from collections.abc import Mapping
from typing import Any

from rolloutbench.errors import InputError
from rolloutbench.files import json_rows
from rolloutbench.files.numerals import readings
from rolloutbench.files.stream import MIB, Stream
from rolloutbench.files.tables import DataTable
from rolloutbench.files.text import decode, head_text, unfenced
from rolloutbench.importers.keymap import Vocabulary
from rolloutbench.importers.sheet import MAX_RUNS, MAX_STEP, MAX_VALUE, Collector, NotALog, Sheet

MAX_STATE_BYTES = 256 * MIB
STATE, TABLE = "trainer_state.json", "a table"

# The trainer's own count comes first, because W&B's _step counts calls to log.
STEP_KEYS = (
    *("train/global_step", "eval/global_step", "rollout/step", "eval/step", "global_step"),
    *("step", "_step", "training/global_step", "training_global_step", "trainer/global_step"),
)
CLOCK_KEYS = ("_runtime", "_timestamp", "wall_time", "time")
LONG_FORM = ("tag", "key", "metric")  # with "value": a row for each number, as MLflow exports


def add_object(collector: Collector, row: object) -> None:
    if not isinstance(row, dict):
        return
    values = _numbers(row)
    for key, inner in row.items():
        if key.lower() in ("data", "metrics") and isinstance(inner, dict):
            values |= _numbers(inner)
    if row.get("producer", "trainer") != "trainer":
        # prime-rl's orchestrator shares the file, and times steps of its own under the same keys.
        values = {key: value for key, value in values.items() if not key.startswith("time/")}
    lower = {key.lower(): value for key, value in values.items()}
    step = next((lower[key] for key in STEP_KEYS if key in lower), math.nan)
    if step.is_integer():
        clock = next((lower[key] for key in CLOCK_KEYS if key in lower), math.nan)
        collector.add(int(step), values.items(), clock)


def _numbers(row: Mapping[str, Any]) -> dict[str, float]:
    found = (
        (key, readings(value).get(".") if isinstance(value, str) else value)
        for key, value in row.items()
    )
    return {
        key: float(value) if abs(value) <= MAX_VALUE else math.inf
        for key, value in found
        if isinstance(value, int | float)
    }


def is_state(stream: Stream) -> bool:
    head = head_text(stream)
    return '"log_history"' in head[:65536] and json_rows.find_start(head) is not None


def read_state(stream: Stream, collector: Collector, name: str) -> Sheet:
    text = unfenced(decode(stream.whole(MAX_STATE_BYTES), str(stream.path)))
    try:
        state, _ = json.JSONDecoder().raw_decode(text, max(text.find("{"), 0))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{stream.path}, line {error.lineno}: not valid JSON ({error.msg}); the file may be "
            "cut short, so take that of an earlier checkpoint"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{stream.path}: is nested too deeply, or has a vast number") from None
    parts = state.items() if isinstance(state, dict) else ()
    history = next((value for key, value in parts if key.lower() == "log_history"), None)
    if not isinstance(history, list) or not history:
        raise NotALog(f"{stream.path}: its log_history holds no step; take a later checkpoint's")
    for row in history:
        add_object(collector, row)
    return collector.sheet(name, STATE, hint="trl")


def read_histories(table: DataTable, vocabulary: Vocabulary, name: str) -> list[Sheet]:
    """A sheet for each `run` and `seed`, where the table has such columns."""
    label = next((key for key in ("run", "run_name", "run_id") if key in table.columns), "")
    groups: dict[str, list[int]] = {}
    for index, row in enumerate(table.rows):
        seed = table.number(index, "seed")
        title = " ".join(str(row.get(label) or name).split())
        groups.setdefault(title if seed is None else f"{title}/seed-{seed:.0f}", []).append(index)
    if len(groups) > MAX_RUNS:
        raise InputError(f"{table.path}: holds more than the limit of {MAX_RUNS:,} runs; split it")
    return [
        _read_history(table, indices, Collector(table.path, vocabulary), title)
        for title, indices in (groups or {name: []}).items()
    ]


def _read_history(table: DataTable, indices: list[int], collector: Collector, name: str) -> Sheet:
    """A column for each key, as W&B's API gives it, or a row for each value."""
    counters = [key for key in STEP_KEYS if key in table.columns]
    clock = next((key for key in CLOCK_KEYS if key in table.columns), None)
    tag = next((key for key in LONG_FORM if {key, "value"} <= set(table.columns)), None)
    spellings = {key: table.spellings.get(key, key) for key in table.columns}
    wanted = [key for key in table.columns if collector.wants(spellings[key])]
    rows = []
    for index in indices if counters else []:
        row = table.rows[index]
        if tag:
            cells = [(str(row[tag]), "value")] if collector.wants(str(row[tag])) else []
        else:
            cells = [(spellings[key], key) for key in wanted]
        pairs = [
            (key, v) for key, column in cells if (v := table.number(index, column)) is not None
        ]
        if isinstance(row.get("data"), dict):
            pairs += _numbers(row["data"]).items()
        if pairs:
            rows.append((step_in(table, index, counters), pairs, _clock(table, index, clock)))
    # Where no value is logged twice, the order of the rows says nothing.
    logged = [(step, key) for step, pairs, _ in rows for key, _ in pairs]
    if len(set(logged)) == len(logged):
        rows.sort(key=lambda row: row[0])
    for each in rows:
        collector.add(*each)
    return collector.sheet(name, TABLE, started=0.0 if clock == "_runtime" else None)


def step_in(table: DataTable, index: int, counters: list[str]) -> int:
    numbers = (table.number(index, key) for key in counters)
    step = next((number for number in numbers if number is not None), math.nan)
    if not (step.is_integer() and 0 <= step <= MAX_STEP):
        raise InputError(
            f"{table.path}, row {table.lines[index]}: {counters[0]} is empty or no count of "
            "steps; give a whole number from 0"
        )
    return int(step)


def _clock(table: DataTable, index: int, column: str | None) -> float:
    try:
        value = table.number(index, column) if column else None
    except InputError:  # a date in words: the timers do not need it
        return math.nan
    return math.nan if value is None else value
