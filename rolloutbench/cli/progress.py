"""A study's plan and progress: a bar on a terminal, and a line for each run anywhere."""

from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from rolloutbench.protocol.estimate import estimate, pilot_seconds
from rolloutbench.protocol.study import StudyPlan
from rolloutbench.run.runner import Job

_REDRAW_S = 0.5  # drawing may happen between steps, on the clock, so it is kept rare
_TRAINING = 0.75  # of a run's time, roughly; evaluation takes the rest


class StudyProgress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting workers", left="")
        self._drawn = 0.0

    def __enter__(self) -> "StudyProgress":
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def plan(self, what: str, jobs: Sequence[Job]) -> None:
        self._what, self._runs, self._done = what, len(jobs), 0
        self._begun: dict[Path, float] = {}  # the share that is done of each run under way
        self._started: float | None = None
        self._bar.update(self._task, total=self._runs, completed=0, refresh=True)

    def step(self, job: Job, step: int) -> None:
        self._started = self._started or monotonic()
        steps = job.arm.workload.train.steps
        self._begun[job.folder] = _TRAINING * min(1.0, step / steps)
        if step < steps and monotonic() - self._drawn < _REDRAW_S:
            return
        self._drawn = monotonic()
        self._bar.update(
            self._task,
            description=f"{job.arm.name}, seed {job.seed}: step {step}",
            completed=self._completed(),
            left=self._left(),
            refresh=True,
        )

    def end(self, job: Job) -> None:
        self._done += 1
        self._begun.pop(job.folder, None)
        left = f"; {self._left()}" if self._started and self._done < self._runs else ""
        self._console.print(
            f"[{self._what} {self._done}/{self._runs}] {job.arm.name}, seed {job.seed}{left}",
            soft_wrap=True,
        )
        self._bar.update(self._task, completed=self._completed(), refresh=True)

    def _completed(self) -> float:
        return self._done + sum(list(self._begun.values()))

    def _left(self) -> str:
        spent, done = monotonic() - (self._started or 0.0), self._completed()
        return f"about {duration(spent * (self._runs - done) / done)} left"


def print_plan(study: StudyPlan) -> None:
    """What `--dry-run` shows."""
    seconds, missing = estimate(study), study.missing()
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    width = max(len(arm.name) for arm in study.arms)
    for job in study.jobs():
        time = f"about {duration(seconds[job.arm.name])}" if seconds else ""
        state = time if job in missing else "done"
        console.print(f"{job.arm.name:<{width}}  seed {job.seed}  {state}".rstrip())
    resources = study.resources
    console.print(
        f"{len(missing)} runs to make, {resources.mode} on {len(resources.devices)} devices."
    )
    if grid := study.info.grid:
        axes = "; ".join(f"{key} = {values}" for key, values in grid.values.items())
        console.print(f"Pilots on up to {grid.seeds} other seeds first tune each arm: {axes}.")
    console.print(estimate_words(study, seconds))


def estimate_words(study: StudyPlan, seconds: dict[str, float] | None) -> str:
    if seconds is None:
        return (
            "Their time cannot be estimated without a cost profile: make one with "
            "`rolloutbench calibrate`, and pass it as --profile."
        )
    total = sum(seconds[job.arm.name] for job in study.missing()) + pilot_seconds(study, seconds)
    more = ", to the first look" if len(study.looks) > 1 else ""
    profile = study.resources.profile_name
    return f"Estimated time: about {duration(total)}{more}, by the cost profile {profile}."


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
