"""Makes runs on one warm cluster, and picks up those that were interrupted."""

import gc
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

from rolloutbench.cluster import hardware
from rolloutbench.cluster.profile import Profile
from rolloutbench.config import Workload
from rolloutbench.errors import DivergedError
from rolloutbench.loop.coordinator import Coordinator
from rolloutbench.methods.stack import Plan, Stack
from rolloutbench.ports import Capability, Rig, RunOptions
from rolloutbench.record.reader import read_run_info, read_table
from rolloutbench.record.schema import HOST, INTERRUPTED_FOLDER, RUN_FILE, RunInfo, Status
from rolloutbench.record.store import RunWriter
from rolloutbench.run.arm import Arm
from rolloutbench.run.calibration import calibrate
from rolloutbench.run.contention import Contention
from rolloutbench.run.discards import read_discards
from rolloutbench.run.drift import DriftProbe, is_probed
from rolloutbench.run.evaluation import evaluate
from rolloutbench.run.provenance import provenance
from rolloutbench.run.site import Site
from rolloutbench.run.siting import choose_site
from rolloutbench.tasks import Task
from rolloutbench.types import Phase

_SNAPSHOTS = "snapshots"
_WARM_UP_TOKENS = 16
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
    arm: Arm
    seed: int
    folder: Path
    model: Path | None = None  # the run that sets its budget, or that it is the control of

    @property
    def done(self) -> bool:
        return status_of(self.folder) is Status.COMPLETE

    @property
    def diverged(self) -> bool:
        return bool(status_of(self.folder)) and read_run_info(self.folder).diverged


def status_of(folder: Path) -> Status | None:
    return read_run_info(folder).status if (folder / RUN_FILE).exists() else None


class Runner:
    def __init__(self, site: Site, rig: Rig, task: Task, startup_s: float) -> None:
        self._site, self._rig, self._task = replace(site, devices=rig.devices), rig, task
        self._startup_s, self._warmup_s = startup_s, 0.0  # both go to the next run

    def warm_up(self, workload: Workload) -> None:
        self._warmup_s = _warm_up(self._rig, workload, self._task)

    def run(self, job: Job, on_step: Callable[[int], None]) -> None:
        for step in filter(None, self.train(job)):
            on_step(step)
        self.examine(job)

    def paused(self) -> AbstractContextManager[None]:
        return self._rig.paused()

    def train(self, job: Job, turns: str | None = None) -> Iterator[int]:
        """Yields 0 once the run is set up, and then each step's number when it is recorded.

        `turns` names the runs that it takes turns with. A run that is trained already is left so.
        """
        with _noting_divergence(job):
            yield from self._train(job, turns)

    def _train(self, job: Job, turns: str | None) -> Iterator[int]:
        devices = job.arm.devices(self._site.devices)
        plan = job.arm.check(devices, self._site.market(job.arm.workload))
        if status_of(job.folder) is Status.TRAINED:
            self._rig.reset(job.arm.workload, plan.engine, devices)
            return
        start = perf_counter()
        arm, site, folder = job.arm, self._site, job.folder
        workload, every = arm.workload, arm.workload.train.eval_every
        plan = replace(plan, fleet=plan.fleet or devices)
        writer = RunWriter(folder, self._info(job, plan, _set_aside(folder), turns))
        stack = arm.stack(read_discards(job.model) if job.model and arm.control_of else None)
        contention = Contention()
        self._rig.reset(workload, plan.engine, plan.fleet)
        startup_s = self._startup_s + perf_counter() - start

        def snapshot(step: int, last: bool) -> Path | None:
            evaluated = every and (last or step % every == 0)
            probed = arm.probe_drift and is_probed(step)
            return _snapshot(folder, step) if evaluated or probed else None

        budget, market = writer.info.budget_device_s, site.market(workload)
        budget = budget and budget / site.gpus_each  # the loop counts workers
        loop = Coordinator(
            self._rig, workload, self._task.train, stack, job.seed, snapshot, budget, market
        )
        short = 0
        yield 0
        for step, tables in enumerate(loop.steps(), start=1):
            writer.append({**tables, "spans": _by_gpu(tables["spans"], site.gpus_each)})
            row = tables["steps"][0]
            short += plan.refill > 0 and row["groups"] < workload.rollout.prompts_per_step
            yield step
        noise, theft = contention.crowding(), contention.theft()
        if site.cluster != "local":  # this machine's load is not what was timed
            noise = theft = None
        warnings = [*writer.info.warnings, *filter(None, [noise, theft]), *stack.caveats]
        if short:
            warnings.append(f"{short} steps ran out of refills, and trained on a short batch.")
        if self._rig.drafter:
            warnings.append(_OWN_DRAFTER.format(self._rig.drafter, writer.info.drafter))
        acted = stack.activations
        writer.compact()
        writer.update(
            status=Status.TRAINED,
            activations={method.name: acted[method.name] for method in writer.info.methods},
            drafter=self._rig.drafter or writer.info.drafter,
            # A GPU's counters cannot tell apart the runs that share it.
            usage=[] if turns and hardware.CPU not in devices else self._rig.usage(),
            startup_s=None if site.virtual else startup_s,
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
                evaluate(self._rig, workload, self._task.eval, seed, step, snapshot(step))
                for step in [*range(0, last, every), last]
            ]
            writer.write("evals", rows)
        eval_s = None if self._site.virtual else perf_counter() - start
        if arm.probe_drift:
            probe = DriftProbe(self._rig, arm, self._task.train, seed, folder)
            writer.write("drift", list(probe.rows(last, snapshot)))
        writer.update(status=Status.COMPLETE, eval_s=eval_s)
        if not workload.record.keep_snapshots:
            shutil.rmtree(folder / _SNAPSHOTS, ignore_errors=True)

    def _info(self, job: Job, plan: Plan, notes: list[str], turns: str | None) -> RunInfo:
        site, arm, seed = self._site, job.arm, job.seed
        doubts = [site.crowding] if site.crowding else []
        if Capability.KV_CACHE not in self._rig.capabilities and not site.virtual:
            doubts.append(_NO_CACHE)
        return RunInfo(
            name=f"{arm.name}/seed-{seed}",
            arm=arm.name,
            seed=seed,
            mode=site.mode,
            methods=arm.methods(),
            overlapped=plan.lookahead > 0,
            devices=[kind for kind in plan.fleet for _ in range(site.gpus_each)],
            engine=site.engine,
            cluster=site.cluster,
            profile=site.profile_name if site.virtual else None,
            drafter=arm.drafter and arm.drafter.name,
            workload=arm.workload.name,
            config=arm.workload.model_dump(mode="json"),
            quality_metric=self._task.metric,
            provenance=provenance(self._task.digest, self._rig.hardware),
            budget_device_s=_device_seconds(job.model) if job.model and arm.budget_of else None,
            startup_s=None,
            warmup_s=None if site.virtual else self._warmup_s,
            turns=turns,
            timing_reliable=not doubts,
            warnings=[*self._task.warnings, *site.warnings, *doubts, *notes],
        )


@contextmanager
def _noting_divergence(job: Job) -> Iterator[None]:
    try:
        yield
    except DivergedError:
        RunWriter(job.folder, read_run_info(job.folder)).update(diverged=True)
        raise


def measure_profile(workload: Workload, task: Task, devices: int | None = None) -> Profile:
    """Calibrate on this machine's own devices, whatever number the workload is meant for."""
    own = workload.model_copy(update={"devices": None, "profile": None})
    own = own.changed(vllm={"tensor_parallel": 1})
    count = devices or (None if hardware.gpus() else min(2, len(hardware.cores())))
    site = choose_site(own, count, engine="torch")
    with site.open(own, task) as rig:
        _warm_up(rig, own, task)
        contention = Contention()
        profile = calibrate(rig, own, task)
        doubt = site.crowding or contention.crowding() or contention.theft()
    description = f"{profile.description} {doubt}" if doubt else profile.description
    return profile.model_copy(update={"description": description})


def _warm_up(rig: Rig, workload: Workload, task: Task) -> float:
    """One short step on every device. The reset before a run undoes all that it learnt."""
    start = perf_counter()
    tokens = min(workload.rollout.max_new_tokens, _WARM_UP_TOKENS)
    brief = workload.changed(
        rollout={"max_new_tokens": tokens, "prompts_per_step": rig.samplers}, train={"steps": 1}
    )
    rig.reset(brief, RunOptions())
    list(Coordinator(rig, brief, task.train, Stack({}), seed=-1).steps())
    gc.freeze()  # or each full collection walks all of torch, inside some arm's step
    return perf_counter() - start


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
