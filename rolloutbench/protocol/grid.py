"""The settings that tuning tries: a workload's [tune] table, and the values beyond its edges."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from rolloutbench.config import Workload
from rolloutbench.errors import InputError
from rolloutbench.files.settings import StrictModel, flatten, validate
from rolloutbench.record.schema import Grid

MAX_POINTS = 64
ARM_TABLES = ("rollout", "train")
# These set the terms on which pilots are judged, or the learner that a cluster is built with.
_FIXED = {
    "rollout.max_new_tokens",
    "train.steps",
    "train.sharded",
    "train.lora_rank",
    "train.lora_alpha",
    "train.eval_every",
    "train.eval_samples",
    "train.eval_temperature",
    "train.target_quality",
}


class _Budget(StrictModel):
    seeds: Annotated[int, Field(ge=1, le=100)] = 3
    extensions: Annotated[int, Field(ge=0, le=20)] = 3


def read_grid(workload: Workload) -> Grid:
    where = f"[tune] of {workload.name}"
    if not workload.train.eval_every or workload.train.target_quality is None:
        raise InputError(
            "tuning looks for the lowest cost to a quality; set train.target_quality, and "
            "train.eval_every above 0"
        )
    written = {key.lower(): value for key, value in flatten(workload.tune).items()}
    budget = validate(_Budget, {k: v for k, v in written.items() if "." not in k}, where)
    rate = workload.train.learning_rate
    axes = {key: each for key, each in written.items() if "." in key}
    values = {}
    for key, each in (axes or {"train.learning_rate": [rate / 2, rate, rate * 2]}).items():
        if key.partition(".")[0] not in ARM_TABLES or key in _FIXED:
            raise InputError(
                f"{where}: {key} cannot be tuned; name keys of rollout and train that leave the "
                "budget, the cap, the evaluation and the learner as they are"
            )
        if not (isinstance(each, list) and each):
            raise InputError(f"{where}: {key} must be a list of values, as in [1e-6, 2e-6]")
        values[key] = _distinct([_checked(workload, key, value, where) for value in each])
    return _limited(Grid(values=values, seeds=budget.seeds, extensions=budget.extensions))


def joined(old: Grid, new: Grid) -> Grid:
    """A study's grid only grows."""
    keys = dict.fromkeys([*old.values, *new.values])
    values = {k: _distinct([*old.values.get(k, ()), *new.values.get(k, ())]) for k in keys}
    seeds, extensions = max(old.seeds, new.seeds), max(old.extensions, new.extensions)
    return _limited(Grid(values=values, seeds=seeds, extensions=extensions))


def beyond(workload: Workload, key: str, values: Sequence[Any], chosen: Any) -> Any | None:
    """The next value past `chosen`, at the grid's last ratio. None unless it is at an edge."""
    if len(values) < 2 or not all(type(value) in (int, float) for value in values):
        return None
    ranked = sorted(values, key=lambda value: abs(value - chosen))
    if chosen not in (min(values), max(values)) or not ranked[1]:
        return None
    value = chosen * chosen / ranked[1]
    value = round(value) if isinstance(chosen, int) else float(f"{value:.6g}")
    try:
        return None if value in values else _checked(workload, key, value, "")
    except InputError:
        return None


def value_of(workload: Workload, key: str) -> Any:
    table, _, name = key.partition(".")
    return getattr(getattr(workload, table), name)


def with_settings(workload: Workload, settings: Mapping[str, Any]) -> Workload:
    tables: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        table, _, name = key.partition(".")
        tables.setdefault(table, {})[name] = value
    return workload.changed(**tables)


def _checked(workload: Workload, key: str, value: Any, where: str) -> Any:
    table, _, name = key.partition(".")
    section = getattr(workload, table)
    return getattr(validate(type(section), {**section.model_dump(), name: value}, where), name)


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _limited(grid: Grid) -> Grid:
    if (points := math.prod(map(len, grid.values.values()))) > MAX_POINTS:
        raise InputError(f"[tune] has {points:,} points, past the limit of {MAX_POINTS}")
    return grid
