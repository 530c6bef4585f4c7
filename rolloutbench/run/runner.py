"""Makes runs on one warm cluster, and picks up those that were interrupted."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

from rolloutbench.config import Workload
from rolloutbench.errors import DivergedError
from rolloutbench.loop.arm import ArmConfig
from rolloutbench.loop.coordinator import Coordinator
from rolloutbench.ports import Capability, ManagedCluster
from rolloutbench.record.reader import read_run_info, read_table
from rolloutbench.record.schema import HOST, INTERRUPTED_FOLDER, RUN_FILE, RunInfo, Status
from rolloutbench.record.store import RunWriter
from rolloutbench.run.contention import Contention
from rolloutbench.run.discards import read_discards
from rolloutbench.run.drift import DriftProbe, is_probed
from rolloutbench.run.evaluation import evaluate
from rolloutbench.run.provenance import provenance
from rolloutbench.run.resources import Resources
from rolloutbench.run.warm_up import warm_up
from rolloutbench.tasks import Task
from rolloutbench.types import Phase
from rolloutbench.workers import hardware

_SNAPSHOTS = "snapshots"
_NO_CACHE = (
    "This architecture runs without a key-value cache, so generation is far slower than in a "
    "real engine."
)
_OWN_DRAFTER = (
    "The engine's own drafter ({}) ran in place of {}. It finds its own drafts, at one depth for "
    "every pool."
)


@dataclass(frozen=True)
class Job:
    arm: ArmConfig
    seed: int
    folder: Path
    depends_on: Path | None = None  # the run that sets its budget, or that it is the control of

    @property
    def done(self) -> bool:
        return status_of(self.folder) is Status.COMPLETE

    @property
    def diverged(self) -> bool:
        return bool(status_of(self.folder)) and read_run_info(self.folder).diverged


def status_of(folder: Path) -> Status | None:
    return read_run_info(folder).status if (folder / RUN_FILE).exists() else None


class Runner:
    def __init__(
        self, resources: Resources, cluster: ManagedCluster, task: Task, startup_s: float
    ) -> None:
        self._resources, self._cluster, self._task = resources, cluster, task
        self._devices = cluster.devices  # Ray's types are known only once its workers have started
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
        """Yields 0 once the run is set up, and then each step's number when it is recorded.

        `turns` names the runs that it takes turns with. A run that is trained already is left so.
        """
        with _noting_divergence(job):
            yield from self._train(job, turns)

    def _train(self, job: Job, turns: str | None) -> Iterator[int]:
        arm, resources, folder, plan = job.arm, self._resources, job.folder, job.arm.plan
        workload, every = arm.workload, arm.workload.train.eval_every
        devices = plan.fleet or self._devices[: len(arm.devices)]
        if status_of(folder) is Status.TRAINED:
            self._cluster.reset(workload, plan.engine, devices)
            return
        start = perf_counter()
        writer = RunWriter(folder, self._info(job, devices, _set_aside(folder), turns))
        stack = arm.stack(
            read_discards(job.depends_on) if job.depends_on and arm.control_of else None
        )
        contention = Contention()
        self._cluster.reset(workload, plan.engine, devices)
        startup_s = self._startup_s + perf_counter() - start

        def snapshot(step: int, last: bool) -> Path | None:
            evaluated = every and (last or step % every == 0)
            probed = arm.probe_drift and is_probed(step)
            return _snapshot(folder, step) if evaluated or probed else None

        budget = writer.info.budget_device_s
        budget = budget and budget / resources.gpus_each  # the loop counts workers
        loop = Coordinator(
            self._cluster, workload, self._task.train, stack, job.seed, snapshot, budget, arm.market
        )
        short = 0
        yield 0
        for step, tables in enumerate(loop.steps(), start=1):
            writer.append({**tables, "spans": _by_gpu(tables["spans"], resources.gpus_each)})
            row = tables["steps"][0]
            short += plan.refill > 0 and row["groups"] < workload.rollout.prompts_per_step
            yield step
        noise, theft = contention.crowding(), contention.theft()
        if resources.cluster != "local":  # this machine's load is not what was timed
            noise = theft = None
        warnings = [*writer.info.warnings, *filter(None, [noise, theft]), *stack.caveats]
        if short:
            warnings.append(f"{short} steps ran out of refills, and trained on a short batch.")
        if self._cluster.drafter:
            warnings.append(_OWN_DRAFTER.format(self._cluster.drafter, writer.info.drafter))
        acted = stack.activations
        writer.compact()
        writer.update(
            status=Status.TRAINED,
            activations={method.name: acted[method.name] for method in writer.info.methods},
            drafter=self._cluster.drafter or writer.info.drafter,
            # A GPU's counters cannot tell apart the runs that share it.
            usage=[] if turns and hardware.CPU not in devices else self._cluster.usage(),
            startup_s=None if resources.virtual else startup_s,
            timing_reliable=writer.info.timing_reliable and not noise,
            warnings=warnings,
        )
        self._startup_s = self._warmup_s = 0.0

    def examine(self, job: Job) -> None:
        """After `train`: evaluate the snapshots, and probe the drafts."""
        with _noting_divergence(job):
            self._examine(job)

    def _examine(self, job: Job) -> None:
        start = perf_counter()
        arm, seed, folder, workload = job.arm, job.seed, job.folder, job.arm.workload
        writer = RunWriter(folder, read_run_info(folder))
        last = len(read_table(folder, "steps", ["step"]))

        def snapshot(step: int) -> Path | None:
            return _snapshot(folder, step) if step else None

        if every := workload.train.eval_every:
            rows = [
                evaluate(self._cluster, workload, self._task.eval, seed, step, snapshot(step))
                for step in [*range(0, last, every), last]
            ]
            writer.write("evals", rows)
        eval_s = None if self._resources.virtual else perf_counter() - start
        if arm.probe_drift:
            probe = DriftProbe(self._cluster, arm, self._task.train, seed, folder)
            writer.write("drift", list(probe.rows(last, snapshot)))
        writer.update(status=Status.COMPLETE, eval_s=eval_s)
        if not workload.record.keep_snapshots:
            shutil.rmtree(folder / _SNAPSHOTS, ignore_errors=True)

    def _info(
        self, job: Job, devices: tuple[str, ...], notes: list[str], turns: str | None
    ) -> RunInfo:
        resources, arm, seed = self._resources, job.arm, job.seed
        doubts = [resources.crowding] if resources.crowding else []
        if Capability.KV_CACHE not in self._cluster.capabilities and not resources.virtual:
            doubts.append(_NO_CACHE)
        return RunInfo(
            name=f"{arm.name}/seed-{seed}",
            arm=arm.name,
            seed=seed,
            mode=resources.mode,
            methods=arm.methods(),
            overlapped=arm.plan.lookahead > 0,
            devices=[kind for kind in devices for _ in range(resources.gpus_each)],
            engine=resources.engine,
            cluster=resources.cluster,
            profile=resources.profile_name if resources.virtual else None,
            drafter=arm.drafter and arm.drafter.name,
            workload=arm.workload.name,
            config=arm.workload.model_dump(mode="json"),
            quality_metric=self._task.metric,
            provenance=provenance(self._task.digest, self._cluster.hardware),
            budget_device_s=_device_seconds(job.depends_on)
            if job.depends_on and arm.budget_of
            else None,
            startup_s=None,
            warmup_s=None if resources.virtual else self._warmup_s,
            turns=turns,
            timing_reliable=not doubts,
            warnings=[*self._task.warnings, *resources.warnings, *doubts, *notes],
        )


@contextmanager
def _noting_divergence(job: Job) -> Iterator[None]:
    try:
        yield
    except DivergedError:
        RunWriter(job.folder, read_run_info(job.folder)).update(diverged=True)
        raise


def _by_gpu(spans: list[dict[str, Any]], gpus_each: int) -> list[dict[str, Any]]:
    """A worker generates on all its GPUs, and learns on the first."""
    return [
        {**span, "worker": span["worker"] * gpus_each + gpu} if span["worker"] != HOST else span
        for span in spans
        for gpu in range(gpus_each if span["phase"] in (Phase.ROLLOUT, Phase.SYNC) else 1)
    ]


def _device_seconds(run: Path) -> float:
    seconds = sum(read_table(run, "steps", ["step_s"])["step_s"].to_pylist())
    return float(seconds * len(read_run_info(run).devices))


def _snapshot(folder: Path, step: int) -> Path:
    return (folder / _SNAPSHOTS / f"step-{step}.safetensors").absolute()


def _set_aside(folder: Path) -> list[str]:
    """Keep an interrupted attempt's steps, and clear the folder for a new one.

    The run starts over because a timing spliced from two attempts would charge an accident, and a
    second cold start, to one arm.
    """
    attempts = folder / INTERRUPTED_FOLDER
    if (folder / RUN_FILE).exists():
        shutil.rmtree(folder / _SNAPSHOTS, ignore_errors=True)
        # run.json moves last, so a move that is itself interrupted is finished the next time.
        places = (attempts / f"attempt-{number}" for number in count(1))
        place = next(place for place in places if not (place / RUN_FILE).exists())
        place.mkdir(parents=True, exist_ok=True)
        for path in sorted(folder.iterdir(), key=lambda path: path.name == RUN_FILE):
            if path != attempts:
                path.rename(place / path.name)
    steps = [len(read_table(attempt, "steps", ["step"])) for attempt in attempts.glob("attempt-*")]
    if not sum(steps):
        return []
    return [
        f"This run was interrupted and started over. The {sum(steps)} steps of earlier attempts "
        f"are kept in its {INTERRUPTED_FOLDER} folder, and are not counted."
    ]
