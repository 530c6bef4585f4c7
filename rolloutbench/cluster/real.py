"""A cluster of real workers, timed by the wall clock. A `WorkerGroup` says where they run.

A command that takes several exchanges is a generator: it yields calls by worker, is resumed with
their replies, and returns its event. The lead learner holds the optimizer, and the others help it
with the gradient; sharded learners do everything together.
"""

from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from threading import Event, Lock
from time import perf_counter
from typing import Any, Protocol

from rolloutbench import ports
from rolloutbench.cluster.clocks import TrainingClock
from rolloutbench.config import Workload
from rolloutbench.errors import InputError, RunError
from rolloutbench.learn.batching import shards
from rolloutbench.record.schema import HOST
from rolloutbench.record.store import replace_file
from rolloutbench.types import Phase
from rolloutbench.workers import hardware
from rolloutbench.workers.calls import Call, Failure, Reply, Value
from rolloutbench.workers.stores import Offered
from rolloutbench.workers.worker import Publication, Worker

Script = Generator[Mapping[int, Call[Any]], dict[int, Reply[Any]], Value]  # both by worker


class WorkerGroup(Protocol):
    """The workers of one cluster, wherever they run."""

    size: int
    threads: int  # of each worker
    same_host: bool  # as the coordinator, so with its clock and its files

    def send(self, worker: int, message: object) -> None:
        """A `Call`, `Generate` or `Abort`. A worker takes them in order."""

    def post(self, message: object) -> None:
        """From another thread of this process: have `receive` give this message."""

    def receive(self) -> list[tuple[int | None, Any]]:
        """Wait for messages. Each comes with its worker, or with None if it was posted."""

    def offer(self, path: Path) -> Offered:
        """What a worker's store turns back into this file or folder."""

    def close(self) -> None: ...


@dataclass
class _Exchange:
    script: Script[ports.Event | None]
    awaited: int
    replies: dict[int, Reply[Any]] = field(default_factory=dict)


class RealCluster:
    def __init__(self, worker_group: WorkerGroup) -> None:
        self.worker_group, self.samplers = worker_group, worker_group.size
        self._workers = range(worker_group.size)
        self._clock = TrainingClock(worker_group.same_host)
        self.now = self._clock.now
        self._scoring = ThreadPoolExecutor(1)
        self._tickets = count()
        self._exchanges: dict[int, _Exchange] = {}
        self._ready: deque[Any] = deque()
        self._postponed: list[ports.Command] | None = None  # a list during a snapshot
        self._closed = Event()
        self._may_score = Lock()  # held while a reward runs, and during a pause

    def start(
        self, workload: Workload, stop_ids: frozenset[int], scorer: ports.RewardService, engine: str
    ) -> None:
        self._scorer, self._sharded = scorer, workload.train.sharded
        model = self._offer_model(workload.model_source)
        sizes = (self.worker_group.size, self.worker_group.threads)
        started = self._call(
            self._workers, Call(Worker.start, workload, model, stop_ids, engine, *sizes)
        )
        self.devices = self._fleet = tuple(each.kind for each in started)
        own = Counter(each.hardware for each in started)
        remote = "; ".join(
            f"{count} workers, each on a node with {words}" for words, count in own.items()
        )
        self.hardware = hardware.describe() if self.worker_group.same_host else remote
        self.capabilities = started[0].capabilities

    def close(self) -> None:
        self._scoring.shutdown(wait=False, cancel_futures=True)
        self._closed.set()
        self.worker_group.close()

    def send(self, command: ports.Command) -> None:
        if self._postponed is not None:
            self._postponed.append(command)
            return
        match command:
            case ports.Generate() | ports.Abort():
                self.worker_group.send(command.replica, command)
            case ports.Score():
                self._scoring.submit(self._score_in_thread, command, self.now())
            case ports.Update():
                self._advance(self._update(command))
            case ports.Publish():
                self._advance(self._publish())
            case ports.Load():
                self._advance(self._load(command))
            case ports.Snapshot():
                self._advance(self._snapshot(command.path))

    def events(self) -> Iterator[ports.Event]:
        while True:
            yield self._next()

    def reset(
        self, workload: Workload, options: ports.RunOptions, devices: Sequence[str] = ()
    ) -> None:
        if tuple(devices) != self._fleet[: len(devices)]:
            raise InputError("real devices cannot be exchanged for others; use --clock virtual")
        self.devices = tuple(devices) or self.devices
        self.samplers, self._workers = len(self.devices), range(len(self.devices))
        learners = self._learners = options.learners or tuple(self._workers)
        self._lead = learners[-1]
        self._keepers = learners if self._sharded else (self._lead,)  # of the whole policy
        self._published = Publication()
        drafter = options.draft_model and self._offer_model(options.draft_model)
        # Collectives are met at two ports of the first learner's host and of the lead's.
        first, lead = (self._call([w], Call(Worker.address))[0] for w in (learners[0], self._lead))
        reset = Call(Worker.reset, workload, options, len(self.devices), drafter, first, lead)
        self._direct, self.drafter = self._call(range(self.worker_group.size), reset)[0]
        self._sample: ports.Sample | None = None  # by which the run's first sync is verified
        self._verified = False
        self._scorer.renew()
        self._clock.restart()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._call(self._workers, Call(Worker.hold, True))
        self._clock.stop()
        with self._may_score:  # a reward that has begun ends first, or it would slow another arm
            yield
            self._clock.resume()
        self._call(self._workers, Call(Worker.hold, False))

    def memory_bytes(self) -> int | None:
        return sum(self._call(self._workers, Call(Worker.memory_bytes)))

    def restore(self, snapshot: Path | None) -> None:
        self._call(self._workers, Call(Worker.restore, self._offer(snapshot)))

    def restore_drafter(self, snapshot: Path | None) -> None:
        self._call(self._workers, Call(Worker.restore_drafter, self._offer(snapshot)))

    def divergence(self, snapshot: Path | None, samples: tuple[ports.Sample, ...]) -> float:
        call = Call(Worker.divergence, self._offer(snapshot), samples)
        return self._call(self._keepers, call)[0]

    def usage(self) -> list[dict[str, float | None]]:
        return [asdict(each) for each in self._call(self._workers, Call(Worker.usage))]

    def _update(self, command: ports.Update) -> Script[ports.Updated]:
        learners, lead = command.learners, self._lead
        if lead not in learners:
            raise RunError(f"device {lead} holds the optimizer, and must stay among the learners")
        if (self._sharded or self._direct) and learners != self._learners:
            raise RunError("sharded learners, and vLLM on GPUs, keep their devices for a whole run")
        if command.minibatches:
            self._sample = command.minibatches[0][0]
        helpers = [worker for worker in learners if worker not in self._keepers]
        split = [shards(samples, [1.0] * len(learners)) for samples in command.minibatches]
        totals, norms, weights = ports.LossTotals(), [], self._published.trained
        spans: list[ports.Span] = []
        for index in range(len(split)):
            calls = {
                worker: Call(
                    Worker.backward,
                    None if index else [parts[place] for parts in split],
                    index,
                    weights if worker in helpers else None,
                    worker in helpers,
                )
                for place, worker in enumerate(learners)
            }
            replies = yield from _ask(calls)
            gradients = []
            for worker in learners:
                sums, gradient = replies[worker].value
                totals.add(sums)
                gradients += [] if gradient is None else [gradient]
            share = bool(helpers) and index + 1 < len(split)
            applied = yield from _ask_all(self._keepers, Call(Worker.apply, gradients, share))
            spans += _spans(replies, Phase.UPDATE) + _spans(applied, Phase.UPDATE)
            norm, weights = applied[lead].value
            norms.append(norm)
        return ports.Updated(tuple(spans), totals, sum(norms) / len(norms) if norms else None)

    def _publish(self) -> Script[ports.Published]:
        sample = None if self._verified else self._sample
        replies = yield from _ask_all(self._keepers, Call(Worker.publish, sample))
        self._published, self._verified = replies[self._lead].value, self._sample is not None
        return ports.Published(_spans(replies, Phase.SYNC))

    def _load(self, command: ports.Load) -> Script[ports.Loaded]:
        calls = dict.fromkeys(command.replicas, Call(Worker.load, self._published, command))
        self._published = replace(self._published, probe=None)
        if self._direct:
            calls[self._lead] = Call(Worker.broadcast)
        return ports.Loaded(_spans((yield from _ask(calls)), Phase.SYNC))

    def _snapshot(self, path: Path) -> Script[ports.Saved]:
        """Commands wait until it is over: work done while the clock stands would be free."""
        self._postponed = []
        yield from _ask_all(self._workers, Call(Worker.hold, True))
        self._clock.stop()
        save = Call(Worker.save, path if self.worker_group.same_host else None)
        replies = yield from _ask_all(self._keepers, save)
        if (content := replies[self._lead].value) is not None:
            replace_file(path, lambda partial: partial.write_bytes(content))
        seconds = self._clock.resume()
        yield from _ask_all(self._workers, Call(Worker.hold, False))
        postponed, self._postponed = self._postponed, None
        for command in postponed:
            self.send(command)
        return ports.Saved(seconds)

    def _offer(self, path: Path | None) -> Offered | None:
        return self.worker_group.offer(path) if path else None

    def _offer_model(self, source: str) -> Offered | str:
        """A hub id stays as it is: each host fetches the model itself."""
        return self.worker_group.offer(Path(source).absolute()) if Path(source).is_dir() else source

    def _score_in_thread(self, command: ports.Score, start_s: float) -> None:
        result: object
        try:
            with self._may_score:
                begun_s, begun = self.now(), perf_counter()
                rewards = tuple(self._scorer.score(command.responses))
                due_s = begun_s + perf_counter() - begun
            # A reward cannot be stopped with the clock, so it sits out the time that it gained.
            while (left := due_s - self.now()) > 0 and not self._closed.wait(max(left, 1e-3)):
                with self._may_score:  # sleeps through a pause
                    pass
            span = ports.Span(HOST, Phase.REWARD, start_s, max(start_s, self.now()))
            result = ports.Scored(span, command.ticket, rewards)
        except Exception as error:
            result = Failure(RunError, str(error))
        with suppress(OSError):
            self.worker_group.post(result)

    def _call(self, workers: Iterable[int], call: Call[Value]) -> list[Value]:
        """Gives the values, in the order of the workers. Events that come meanwhile are kept."""
        replies: dict[int, Reply[Value]] = {}

        def script() -> Script[None]:
            replies.update((yield from _ask_all(workers, call)))

        self._advance(script())
        while not replies:
            self._receive()
        return [reply.value for _, reply in sorted(replies.items())]

    def _advance(self, script: Script[ports.Event | None], replies: Any = None) -> None:
        try:
            calls = script.send(replies)
        except StopIteration as end:
            if end.value is not None:
                self._ready.append(end.value)
            return
        ticket = next(self._tickets)
        self._exchanges[ticket] = _Exchange(script, len(calls))
        for worker, call in calls.items():
            call.ticket = ticket
            self.worker_group.send(worker, call)

    def _next(self) -> Any:
        while not self._ready:
            self._receive()
        return self._ready.popleft()

    def _receive(self) -> None:
        for worker, message in self.worker_group.receive():
            self._take(worker, message)

    def _take(self, worker: int | None, message: Any) -> None:
        if isinstance(message, Failure):
            raise message.kind(message.message)
        if worker is None:
            self._ready.append(message)
        elif isinstance(message, ports.Generated):
            self._ready.append(replace(message, span=self._placed(worker, message.span)))
        else:
            exchange = self._exchanges[message.ticket]
            exchange.replies[worker] = self._placed(worker, message)
            if len(exchange.replies) == exchange.awaited:
                del self._exchanges[message.ticket]
                self._advance(exchange.script, exchange.replies)

    def _placed(self, worker: int, timed: Any) -> Any:
        start_s, end_s = self._clock.place(worker, timed.start_s, timed.end_s)
        return replace(timed, start_s=start_s, end_s=end_s)


def _ask(calls: Mapping[int, Call[Value]]) -> Script[dict[int, Reply[Value]]]:
    return (yield calls)


def _ask_all(workers: Iterable[int], call: Call[Value]) -> Script[dict[int, Reply[Value]]]:
    return _ask(dict.fromkeys(workers, call))


def _spans(replies: Mapping[int, Reply[Any]], phase: Phase) -> tuple[ports.Span, ...]:
    return tuple(ports.Span(w, phase, r.start_s, r.end_s) for w, r in sorted(replies.items()))
