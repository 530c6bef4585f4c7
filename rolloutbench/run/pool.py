"""The clusters of a study: opened when the first run needs one, and kept warm until the last."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Protocol

from rolloutbench.config import Workload
from rolloutbench.errors import StoppedError
from rolloutbench.ports import ManagedCluster
from rolloutbench.run import stopping
from rolloutbench.run.job import Job
from rolloutbench.run.resources import Resources
from rolloutbench.run.runner import Runner
from rolloutbench.run.turns import train_in_turns
from rolloutbench.tasks import Task
from rolloutbench.workers import hardware

MEMORY_MARGIN = 2  # a cluster is weighed after its warm-up, whose responses are short


class Progress(Protocol):
    def plan(self, what: str, jobs: Sequence[Job]) -> None:
        """These runs come next."""

    def step(self, job: Job, step: int) -> None: ...

    def quality(self, job: Job, step: int, quality: float) -> None: ...

    def end(self, job: Job) -> None: ...


class Silence:
    def plan(self, what: str, jobs: Sequence[Job]) -> None: ...

    def step(self, job: Job, step: int) -> None: ...

    def quality(self, job: Job, step: int, quality: float) -> None: ...

    def end(self, job: Job) -> None: ...


class Pool(ExitStack):
    def __init__(
        self,
        resources: Resources,
        workload: Workload,
        task: Task,
        progress: Progress,
        on_open: Callable[[ManagedCluster], None],
    ) -> None:
        """`on_open` is given the first cluster, before any run is made."""
        super().__init__()
        self._resources, self._workload, self._task = resources, workload, task
        self._progress, self._on_open = progress, on_open
        self._runners: list[Runner] = []
        self._cluster_bytes = 0

    def make(self, what: str, groups: Sequence[Sequence[Job]]) -> None:
        """A group's runs will be compared, so they meet the same devices at the same time."""
        if not groups:
            return
        self._progress.plan(what, [job for jobs in groups for job in jobs])
        spread = self._resources.cluster == "ray"
        if not self._runners:
            first = self._open(len(groups) if spread else 1)
            self._cluster_bytes = first.memory_bytes() or 0
            self._on_open(first)
        if spread and len(self._runners) > 1:
            self._spread(groups)
            return
        for jobs in groups:
            # A run that is modelled on another needs that one finished.
            for _, stage in groupby(jobs, lambda job: (job.arm.control_of, job.arm.budget_of)):
                self._together(list(stage))

    def restart(self) -> None:
        """After a failure, which leaves a cluster in the middle of a run."""
        self.close()
        self._runners = []

    def _open(self, count: int) -> ManagedCluster:
        start = perf_counter()
        clusters = self.enter_context(self._resources.open_many(self._workload, self._task, count))
        rest = (self._task, perf_counter() - start, self._progress.quality)
        runners = [Runner(self._resources, cluster, *rest) for cluster in clusters]
        for runner in runners:
            runner.warm_up(self._workload)
        self._runners += runners
        return clusters[0]

    def _together(self, jobs: Sequence[Job]) -> None:
        if len(jobs) == 1 or not self._can_take_turns(len(jobs)):
            self._one_by_one(jobs, self._runners[0])
            return
        runners = self._runners[: len(jobs)]
        train_in_turns(jobs, runners, self._progress.step)
        for job, runner in zip(jobs, runners, strict=True):
            runner.examine(job)
            self._progress.end(job)

    def _can_take_turns(self, count: int) -> bool:
        """Whether so many runs may take turns. If so, each has a cluster by now."""
        if not self._resources.takes_turns:
            return False
        if (lacking := count - len(self._runners)) > 0:
            needed = count * self._cluster_bytes * MEMORY_MARGIN
            held = len(self._runners) * self._cluster_bytes
            if not self._resources.timing and needed > held + hardware.memory_bytes()[1]:
                return False
            self._open(lacking)
        return True

    def _one_by_one(self, jobs: Sequence[Job], runner: Runner) -> None:
        for job in jobs:
            runner.run(job, partial(self._progress.step, job))
            self._progress.end(job)

    def _spread(self, groups: Sequence[Sequence[Job]]) -> None:
        """Over clusters that have devices of their own. Each takes a whole group at a time."""
        waiting: SimpleQueue[Sequence[Job]] = SimpleQueue()
        for jobs in groups:
            waiting.put(jobs)

        def work(runner: Runner) -> None:
            with suppress(Empty, StoppedError):  # a stop waits for every checkpoint
                while True:
                    self._one_by_one(waiting.get_nowait(), runner)

        threads = ThreadPoolExecutor(len(self._runners))
        try:
            for done in as_completed([threads.submit(work, each) for each in self._runners]):
                done.result()
        finally:
            threads.shutdown(wait=False)  # after a failure, closing their clusters ends the others
        stopping.check()
