"""Workers as Ray actors, in one placement group."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import rolloutbench
from rolloutbench.errors import InputError, RunError
from rolloutbench.workers.calls import Failure
from rolloutbench.workers.ray_actor import Actor

PLACEMENT_S = 120.0
_TIDY_S, _JOIN_S = 2.0, 30.0
# Weights in other formats, which a model's folder often holds as well and no worker reads.
_UNREAD = {".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".gguf"}


@dataclass(frozen=True)
class RayRequest:
    """What one worker group asks of the cluster."""

    workers: int
    bundle: Mapping[str, float]  # for each worker
    environment: Mapping[str, str]
    host: str | None  # where workers meet for collectives; by default their node's address


class RayWorkers:
    same_host = False
    threads = 1

    def __init__(self, request: RayRequest) -> None:
        self.size = request.workers
        self._messages: SimpleQueue[tuple[int | None, Any]] = SimpleQueue()
        self._numbers = [count() for _ in range(request.workers)]
        self._folders: dict[Path, Any] = {}
        self._actors: list[Any] = []
        self._listeners: list[threading.Thread] = []
        self._group = ray.util.placement_group([dict(request.bundle)] * request.workers, "PACK")
        try:
            self._start(request)
        except BaseException:
            self.close()
            raise

    def send(self, worker: int, message: object) -> None:
        self._actors[worker].deliver.remote(next(self._numbers[worker]), message)

    def post(self, message: object) -> None:
        self._messages.put((None, message))

    def receive(self) -> list[tuple[int | None, Any]]:
        return [self._messages.get()]

    def offer(self, path: Path) -> Any:
        if not path.is_dir():
            return ray.put(np.fromfile(path, np.uint8))
        if path not in self._folders:
            files = [each for each in path.iterdir() if each.is_file()]
            self._folders[path] = {f.name: self.offer(f) for f in files if f.suffix not in _UNREAD}
        return self._folders[path]

    def kill(self, worker: int) -> None:
        ray.kill(self._actors[worker])

    def close(self) -> None:
        actors, self._actors = self._actors, []
        self.post(Failure(RunError, "the run was stopped"))  # for a coordinator in another thread
        with suppress(RayError):
            ray.get([actor.tidy.remote() for actor in actors], timeout=_TIDY_S)
        for actor in actors:
            ray.kill(actor)
        ray.util.remove_placement_group(self._group)
        # Ray ends the whole process if a thread is still inside it when it shuts down.
        for listener in self._listeners:
            listener.join(_JOIN_S)

    def _start(self, request: RayRequest) -> None:
        if not self._group.wait(PLACEMENT_S):
            raise InputError(
                f"Ray found no room for {request.workers} workers with {dict(request.bundle)} each "
                f"in {PLACEMENT_S:.0f} s; free some devices, or lower --devices"
            )
        resources = dict(request.bundle)
        remote: Any = ray.remote(
            num_cpus=resources.pop("CPU"),
            num_gpus=resources.pop("GPU", 0),
            resources=resources,
            max_concurrency=4,
        )(Actor)
        for index in range(request.workers):
            place = PlacementGroupSchedulingStrategy(self._group, index)
            actor = remote.options(scheduling_strategy=place)
            self._actors.append(actor.remote(index, request.environment, request.host))
        mend = f"install rolloutbench {rolloutbench.__version__} on every node"
        try:
            versions = ray.get([a.version.remote() for a in self._actors], timeout=PLACEMENT_S)
        except (RayError, GetTimeoutError) as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise InputError(f"a Ray worker did not start ({cause}); {mend}") from None
        if other := set(versions) - {rolloutbench.__version__}:
            raise InputError(f"a Ray node has rolloutbench {other.pop()}; {mend}")
        for index, actor in enumerate(self._actors):
            listener = threading.Thread(target=self._listen, args=(index, actor), daemon=True)
            listener.start()
            self._listeners.append(listener)

    def _listen(self, worker: int, actor: Any) -> None:
        try:
            while True:
                for message in ray.get(actor.collect.remote()):
                    self._messages.put((worker, message))
        except Exception as error:
            cause = type(error).__name__
            self.post(
                Failure(RunError, f"worker {worker} was killed, or its node was lost ({cause})")
            )
