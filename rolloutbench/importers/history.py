"""Makes a Run of logged steps, which may be out of order, repeated, thinned or incomplete.

What the entries cannot support is left unknown, and a warning says why.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rolloutbench.record.run import Evaluation, Floats, Ints, Run, Setup, Steps
from rolloutbench.types import Mode, Phase

PHASE_TOLERANCE = 0.01  # of the training time: what rounding may add to the phases
MAX_FILLED_STEPS = 1_000_000
UNNAMED_SHARE = 0.5  # above this, the step timer probably holds more than training


@dataclass(frozen=True)
class Entry:
    """What a source says about one step. An entry with no time may still hold an evaluation."""

    row: int
    step: int
    seconds: float | None = None
    phases: Mapping[Phase, float] = field(default_factory=dict)
    tokens: float | None = None
    devices: int | None = None
    quality: float | None = None


class LoggedScore(NamedTuple):
    taken: int | None  # rows of Steps up to and with its own; None if it has no row there
    step: int
    quality: float


def assemble(
    name: str, seed: int | None, entries: Sequence[Entry], metric: str, notes: Sequence[str] = ()
) -> Run:
    """At least one entry must have a time."""
    warnings = list(notes)
    timed = _in_order([entry for entry in entries if _is_step(entry)], warnings)
    warnings.extend(_cumulative_columns(timed))
    timed = _filled(timed, warnings)
    seconds = np.array([entry.seconds for entry in timed], float)
    tokens = _column("tokens", [entry.tokens for entry in timed], timed, warnings)
    steps = Steps(
        number=np.array([entry.step for entry in timed], np.int64),
        seconds=seconds,
        phases=_phases(timed, seconds, warnings),
        tokens=None if tokens is None else tokens.round().astype(np.int64),
    )
    warnings.extend(restart_warnings(steps))
    counts = sorted({entry.devices for entry in entries if entry.devices})
    if len(counts) > 1:
        warnings.append(
            f"The device count varies from {counts[0]} to {counts[-1]}, so device-seconds are "
            "unknown."
        )
    rows = [*enumerate(timed, start=1), *((None, e) for e in entries if not _is_step(e))]
    scores = [LoggedScore(n, e.step, e.quality) for n, e in rows if e.quality is not None]
    evaluations = place_evaluations(steps, scores, warnings)
    return Run(
        name=name,
        mode=Mode.IMPORTED,
        seed=seed,
        steps=steps,
        evaluations=evaluations,
        metric=metric if evaluations else None,
        devices=counts[0] if len(counts) == 1 else None,
        setup=Setup(settings={"devices": counts[0]} if len(counts) == 1 else {}),
        warnings=tuple(warnings),
    )


def _is_step(entry: Entry) -> bool:
    return entry.seconds is not None and (entry.step > 0 or entry.seconds > 0)


def _in_order(timed: list[Entry], warnings: list[str]) -> list[Entry]:
    """In the order of training. Only a repeated step makes the source's own order matter."""
    for order in (timed, timed[::-1]):
        firsts = list(dict.fromkeys(entry.step for entry in order))
        if firsts == sorted(firsts):
            return order
    if len(firsts) < len(timed):
        warnings.append("The rows are out of order, so each repeat is put next to its step.")
    return sorted(timed, key=lambda e: (e.step, e.quality is not None, e.quality, e.seconds))


def is_thinned(numbers: Ints) -> bool:
    """Whether rows stand at steps k, 2k, 3k, ..., with perhaps a shorter gap at the end."""
    gaps = np.diff(numbers, prepend=0)
    if len(gaps) < 2 or numbers[-1] > MAX_FILLED_STEPS:
        return False
    regular = (gaps[: max(len(gaps) - 1, 2)] == gaps[0]).all()
    return bool(gaps[0] > 1 and regular and 0 < gaps[-1] <= gaps[0])


def _filled(timed: list[Entry], warnings: list[str]) -> list[Entry]:
    """Rows at steps k, 2k, 3k, ... each stand for the steps since the row before."""
    numbers = np.array([entry.step for entry in timed], np.int64)
    if not is_thinned(numbers):
        return timed
    stride, gaps = numbers[0], np.diff(numbers, prepend=0)
    warnings.append(
        f"There is one row every {stride} steps. Each is taken as the mean step since the row "
        "before, so totals are estimates."
    )
    return [
        entry if step == entry.step else replace(entry, step=step, quality=None)
        for entry, gap in zip(timed, gaps.tolist(), strict=True)
        for step in range(entry.step - gap + 1, entry.step + 1)
    ]


def _cumulative_columns(timed: list[Entry]) -> Iterator[str]:
    columns = {"step_s": [e.seconds for e in timed], "tokens": [e.tokens for e in timed]}
    for name, cells in columns.items():
        values = [cell for cell in cells if cell is not None]
        rising = len(values) >= 3 and all(a < b for a, b in pairwise(values))
        if rising and values[-1] >= 0.75 * len(values) * values[0]:
            yield (
                f"{name} grows in every row, as a running total does. It is read per step: if it "
                "is cumulative, every cost is too high."
            )


def _column(
    name: str, cells: list[float | None], timed: list[Entry], warnings: list[str]
) -> Floats | None:
    if None not in cells:
        return np.array(cells, float)
    if any(cell is not None for cell in cells):
        warnings.append(
            f"{name} is empty in row {timed[cells.index(None)].row}, so its total is unknown. "
            "Write 0 where there was none."
        )
    return None


def _phases(timed: list[Entry], seconds: Floats, warnings: list[str]) -> dict[Phase, Floats]:
    columns = {
        phase: _column(f"{phase}_s", [entry.phases.get(phase) for entry in timed], timed, warnings)
        for phase in Phase
    }
    known = {phase: column for phase, column in columns.items() if column is not None}
    if not known:
        return {}
    rest = seconds - sum(known.values())
    if -rest.clip(max=0).sum() > PHASE_TOLERANCE * seconds.sum():
        worst = int(rest.argmin())
        warnings.append(
            f"The phases exceed the step: in row {timed[worst].row} they add up to "
            f"{seconds[worst] - rest[worst]:.6g} s of {seconds[worst]:.6g} s. They overlap or are "
            "in another unit, so the phase split and the rollout gain are unknown."
        )
        return {}
    share = rest.sum() / seconds.sum()
    if Phase.ROLLOUT in known and Phase.UPDATE in known and share > UNNAMED_SHARE:
        warnings.append(
            f"{share:.0%} of the step time is in no named phase. If that is evaluation or "
            "checkpointing, take it out of step_s."
        )
    return {**known, Phase.OTHER: rest.clip(min=0)}


def restart_warnings(steps: Steps) -> Iterator[str]:
    if steps.seconds is not None and steps.count < len(steps.number):
        yield (
            f"Steps are repeated, as after a restart: {steps.seconds.sum():,.6g} s were spent, "
            f"{steps.surviving_seconds:,.6g} s of them on the surviving path. Costs count all of "
            "it. If these are separate runs, give each its own seed."
        )


def place_evaluations(
    steps: Steps, scores: Sequence[LoggedScore], warnings: list[str]
) -> tuple[Evaluation, ...]:
    """Each is charged the rows up to its own. One with no row of its own follows its step."""
    numbers = np.unique(steps.number[steps.number > 0])
    whole = int((numbers == np.arange(1, len(numbers) + 1)).sum())  # every step up to it has a row
    first, last = (int(end(steps.number)) if len(steps.number) else 0 for end in (np.min, np.max))
    if first > 1:
        warnings.append(
            f"The first timed step is {first}. What came before is unknown, so C(q) is "
            "unknown and totals cover the timed steps only."
        )
    elif steps.seconds is not None and whole < max([last, *(score.step for score in scores)]):
        warnings.append(
            f"Step {whole + 1} has no time, so C(q) is unknown from there on and totals cover "
            "the timed steps only."
        )

    lowest_ahead = np.minimum.accumulate(steps.number[::-1])[::-1]
    placed = sorted(
        (taken or (step and int(np.searchsorted(lowest_ahead, step, side="right"))), step, quality)
        for taken, step, quality in scores
    )
    for (_, step), count in Counter((n, step) for n, step, _ in placed).most_common(1):
        if count > 1:
            warnings.append(f"Step {step} has {count} qualities; the best of them decides C(q).")

    seconds, tokens, wall = (
        None if column is None else np.r_[0.0, column.cumsum(dtype=float)]
        for column in (steps.seconds, steps.tokens, steps.wall_seconds)
    )
    return tuple(
        Evaluation(
            quality,
            step,
            float(seconds[n]) if step <= whole and seconds is not None else None,
            int(tokens[n]) if step <= whole and tokens is not None else None,
            wall_seconds=float(wall[n]) if step <= whole and wall is not None else None,
        )
        for n, step, quality in placed
    )
