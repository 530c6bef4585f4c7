"""Where the time went: by phase on the clock, and by phase on the devices."""

from collections.abc import Mapping

from rolloutbench.record.run import Run
from rolloutbench.types import Phase

IDLE = "idle"


def phase_seconds(run: Run) -> dict[str, float | None]:
    known = run.steps.phases
    return {p.value: float(known[p].sum()) if p in known else None for p in Phase}


def device_phase_seconds(run: Run) -> Mapping[str, float | None]:
    if run.busy_seconds is None or run.devices is None or run.train_seconds is None:
        return dict.fromkeys([*(phase.value for phase in Phase), IDLE])
    idle = run.devices * run.train_seconds - sum(run.busy_seconds.values())
    return {**{phase.value: run.busy_seconds[phase] for phase in Phase}, IDLE: max(idle, 0.0)}


def rollout_share(run: Run) -> float | None:
    rollout = phase_seconds(run)[Phase.ROLLOUT]
    if run.overlapped or rollout is None or not run.train_seconds:
        return None
    return rollout / run.train_seconds
