"""What is particular to a run that a Recorder wrote: unknowns, and restarts from checkpoints."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from rolloutbench.record.run import STAND_IN, Evaluation, Run, Steps
from rolloutbench.record.schema import Attempt, RunInfo
from rolloutbench.types import Phase

UNNAMED_SHARE = 0.5  # of the training time; above it, `other` probably holds more than training

_OPTIONAL = ("tokens", *(f"{phase}_s" for phase in Phase if phase is not Phase.OTHER))


def without_nulls(table: pa.Table) -> pa.Table:
    """A phase is null until it is first timed, which is 0. `as_recorded` restores the unknowns."""
    for name in _OPTIONAL:
        table = table.set_column(table.column_names.index(name), name, table[name].fill_null(0))
    return table


def as_recorded(run: Run, info: RunInfo, table: pa.Table, scores: list[dict[str, Any]]) -> Run:
    """`run` was read from `without_nulls(table)`. `scores` are in the order they were written."""
    assert info.recording is not None
    steps = replace(
        run.steps,
        phases={p: s for p, s in run.steps.phases.items() if table[f"{p}_s"].null_count < len(s)},
        tokens=None if table["tokens"].null_count else run.steps.tokens,
    )
    stand_in = run.metric == STAND_IN
    taken = range(1, len(scores) + 1) if stand_in else _taken(scores, info.recording.attempts)
    evaluations = tuple(_evaluations(steps, scores, taken))
    generated = None if steps.tokens is None else steps.tokens.sum()
    every_response = run.lengths and run.lengths.tokens.sum() == generated
    return replace(
        run,
        steps=steps,
        evaluations=evaluations,
        metric=run.metric if evaluations else None,
        fates=None,
        side_tokens={},
        lengths=run.lengths if every_response else None,
        activations=None,
        checkpoint_s=info.recording.checkpoint_s,
        setup=replace(
            run.setup,
            methods=None,
            software=info.recording.trainer,
            workload=info.workload or None,
            settings={**run.setup.settings, "devices": run.devices},
        ),
        warnings=(*run.warnings, *_doubts(run, steps, table)),
    )


def _taken(scores: list[dict[str, Any]], attempts: Sequence[Attempt]) -> Iterator[int]:
    """How many rows of `steps` came before each evaluation."""
    for index, score in enumerate(scores):
        begun = [attempt for attempt in attempts if attempt.evals_before <= index]
        offset = begun[-1].steps_before - begun[-1].resume_from if begun else 0
        yield (score["step"] or 0) + offset


def _evaluations(
    steps: Steps, scores: list[dict[str, Any]], taken: Iterable[int]
) -> Iterator[Evaluation]:
    assert steps.seconds is not None
    seconds = np.r_[0.0, steps.seconds.cumsum()]
    tokens = None if steps.tokens is None else np.r_[0, steps.tokens.cumsum()]
    whole = _whole(steps)
    for score, rows in zip(scores, taken, strict=True):
        if score["quality"] is None or not np.isfinite(score["quality"]):
            continue
        known = 0 <= rows < len(whole) and (score["step"] or 0) <= whole[rows]
        yield Evaluation(
            score["quality"],
            score["step"],
            float(seconds[rows]) if known else None,
            int(tokens[rows]) if known and tokens is not None else None,
            score.get("standard_error"),
        )


def _whole(steps: Steps) -> list[int]:
    """After each count of rows: the step up to which every step has a row."""
    numbers = steps.number.tolist()
    return list(accumulate(numbers, lambda last, step: last + (step == last + 1), initial=0))


def _doubts(run: Run, steps: Steps, table: pa.Table) -> Iterator[str]:
    spent = run.train_seconds or 0.0
    if not run.finished:
        yield (
            f"The run is unfinished: it holds {steps.count} finished steps, and its recorder was "
            "not closed."
        )
    elif not steps.count:
        yield "The run has no step: call end_step after each."
    if steps.count < len(steps.number):
        yield (
            f"A restart repeated steps. Costs count all {spent:,.6g} s that were spent; the "
            f"surviving path took {steps.surviving_seconds:,.6g} s."
        )
    if (whole := _whole(steps)[-1]) < steps.count:
        yield (
            f"Step {whole + 1} was not recorded, so C(q) is unknown from there on, and totals "
            "cover only the recorded steps."
        )
    if 0 < (missing := table["tokens"].null_count) < len(table):
        yield (
            f"{missing} of {len(table)} steps have no token count, so the total is unknown. Give "
            "tokens=0 for a step that generates nothing."
        )
    named = Phase.ROLLOUT in steps.phases and Phase.UPDATE in steps.phases
    if named and (other := float(steps.phases[Phase.OTHER].sum())) > UNNAMED_SHARE * spent:
        yield (
            f"{other / spent:.0%} of the training time is in no phase. If that is evaluation or "
            'saving, time it as "eval" or "checkpoint".'
        )
