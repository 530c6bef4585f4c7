"""Makes runs on one warm cluster, and picks up those that were interrupted."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from time import perf_counter

from rolloutbench.config import Workload
from rolloutbench.errors import CheckpointError, DivergedError
from rolloutbench.ports import ManagedCluster
from rolloutbench.record.reader import read_run_info, read_table
from rolloutbench.record.schema import INTERRUPTED_FOLDER, RunInfo, Status
from rolloutbench.record.store import RunWriter
from rolloutbench.run import attempts, checkpoints, stopping
from rolloutbench.run.checkpoints import Checkpoint, last_checkpoint
from rolloutbench.run.drift import DriftProbe
from rolloutbench.run.evaluation import Evaluator
from rolloutbench.run.job import Job, first_info
from rolloutbench.run.resources import Resources
from rolloutbench.run.training import Training
from rolloutbench.run.warm_up import warm_up
from rolloutbench.tasks import Task

_STARTED_OVER = (
    "This run was interrupted and started over{}. The {} steps of earlier attempts are kept in its "
    f"{INTERRUPTED_FOLDER} folder, and are not counted."
)


class Runner:
    def __init__(
        self,
        resources: Resources,
        cluster: ManagedCluster,
        task: Task,
        startup_s: float,
        on_quality: Callable[[Job, int, float], None] = lambda job, step, quality: None,
    ) -> None:
        self._resources, self._cluster, self._task = resources, cluster, task
        self._on_quality = on_quality
        self._fleet = cluster.devices  # Ray's types are known only once its workers have started
        self._startup_s, self._warmup_s = startup_s, 0.0  # both go to the next run

    def warm_up(self, workload: Workload) -> None:
        self._warmup_s = warm_up(self._cluster, workload, self._task)

    def run(self, job: Job, on_step: Callable[[int], None]) -> None:
        for step in filter(None, self.train(job)):
            on_step(step)
        self.examine(job)

    def paused(self) -> AbstractContextManager[None]:
        return self._cluster.paused()

    def train(self, job: Job, turns: str | None = None) -> Iterator[int]:
        """As `Training.steps`. A run that is trained already is left so.

        `turns` names the runs that it takes turns with.
        """
        stopping.check()
        if attempts.status_of(job.folder) is Status.TRAINED:
            self._reset(job)
            return
        try:
            training = self._resume(job, turns) or self._begin(job, turns)
        except CheckpointError as error:
            training = self._begin(job, turns, f", because {error}")
        self._startup_s = self._warmup_s = 0.0
        with _noting_divergence(job):
            yield from training.steps()

    def examine(self, job: Job) -> None:
        """After `train`: evaluate what is not yet evaluated, and probe the drafts."""
        stopping.check()
        arm, folder = job.arm, job.folder
        shutil.rmtree(folder / checkpoints.FOLDER, ignore_errors=True)
        writer = RunWriter(folder, read_run_info(folder))
        last = len(read_table(folder, "steps", ["step"]))

        def snapshot(step: int) -> Path | None:
            return attempts.snapshot_path(folder, step) if step else None

        with _noting_divergence(job):
            evaluator = Evaluator(job, self._cluster, self._task, writer, self._on_quality)
            for step in range(last + 1):
                stopping.check()
                if evaluator.lacks(step, step == last):
                    evaluator.evaluate(step)
            writer.compact()
            if arm.probe_drift:
                probe = DriftProbe(self._cluster, arm, self._task.train, job.seed, folder)
                writer.write("drift", list(probe.rows(last, snapshot)))
        writer.update(status=Status.COMPLETE)
        if not arm.workload.record.keep_snapshots:
            shutil.rmtree(folder / attempts.SNAPSHOTS, ignore_errors=True)

    def _begin(self, job: Job, turns: str | None, why: str = "") -> Training:
        start = perf_counter()
        attempts.start_over(job.folder)
        lost, info = attempts.lost_seconds(job.folder), self._info(job)
        writer = RunWriter(job.folder, info)
        self._reset(job)
        timed = not self._resources.virtual
        writer.update(
            turns=turns,
            startup_s=self._startup_s + perf_counter() - start if timed else None,
            warmup_s=self._warmup_s if timed else None,
            eval_s=0.0 if timed else None,
            lost_steps=len(lost),
            lost_s=sum(lost),
            warnings=info.warnings + [_STARTED_OVER.format(why, len(lost))] * bool(lost or why),
        )
        return self._training(job, writer, Checkpoint())

    def _resume(self, job: Job, turns: str | None) -> Training | None:
        start, folder = perf_counter(), job.folder
        if not attempts.status_of(folder) or not (last := last_checkpoint(folder)).step:
            return None
        info, now = read_run_info(folder), self._info(job)
        attempts.go_back(folder, last.parts)
        writer = RunWriter(folder, info)
        self._reset(job)
        training = self._training(job, writer, last)
        lost, timed = attempts.lost_seconds(folder), not self._resources.virtual
        doubts = list(self._doubts(info, now, last.step))
        spent_s = self._startup_s + self._warmup_s + perf_counter() - start
        writer.update(
            resumed_from=[*info.resumed_from, last.step],
            lost_steps=len(lost),
            lost_s=sum(lost),
            resume_s=(info.resume_s or 0.0) + spent_s if timed else None,
            turns=turns and info.turns,
            diverged=False,
            timing_reliable=info.timing_reliable and not doubts,
            warnings=list(dict.fromkeys([*info.warnings, *doubts])),
        )
        return training

    def _doubts(self, before: RunInfo, now: RunInfo, step: int) -> Iterator[str]:
        """Why the steps after a checkpoint may not be timed as those before it were."""
        if self._resources.virtual:
            return
        yield from () if now.timing_reliable else now.warnings
        was, new = before.provenance, now.provenance
        changes = [f"{k} {v}" for k, v in new.versions.items() if was.versions.get(k, v) != v]
        if changes := [new.hardware] * (new.hardware != was.hardware) + changes:
            yield f"The steps after {step} ran on {', '.join(changes)}, and the others did not."
        if "suffix" in (self._cluster.drafter or ""):
            yield f"The suffix drafter lost its memory at step {step}, which slows the next steps."

    def _training(self, job: Job, writer: RunWriter, last: Checkpoint) -> Training:
        parts = (self._resources, self._cluster, self._task)
        return Training(job, *parts, writer, last, self._on_quality)

    def _info(self, job: Job) -> RunInfo:
        return first_info(job, self._resources, self._cluster, self._task, self._devices(job))

    def _devices(self, job: Job) -> tuple[str, ...]:
        return job.arm.plan.fleet or self._fleet[: len(job.arm.devices)]

    def _reset(self, job: Job) -> None:
        self._cluster.reset(job.arm.workload, job.arm.plan.engine, self._devices(job))


@contextmanager
def _noting_divergence(job: Job) -> Iterator[None]:
    try:
        yield
    except DivergedError:
        RunWriter(job.folder, read_run_info(job.folder)).update(diverged=True)
        raise
