"""Real tokens and real learning on one device, under the virtual clock."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import torch

from rolloutbench import ports
from rolloutbench.config import Workload
from rolloutbench.engines.embedded.host import EmbeddedHost
from rolloutbench.engines.embedded.lanes import Lanes
from rolloutbench.virtual.cluster import VirtualCluster
from rolloutbench.virtual.profile import Profile
from rolloutbench.weights import save_weights
from rolloutbench.workers import hardware
from rolloutbench.workers.device import Device

# Threads change the order of sums, and with it the last bits. A model this small gains nothing
# from them, so it runs on one and repeats exactly on machines with any number of cores.
_ONE_THREAD_PARAMETERS = 5_000_000


class _Models:
    def __init__(self, device: Device[EmbeddedHost], score: ports.Scoring) -> None:
        self._device, self.score = device, score
        self._published: ports.Weights = {}

    def reset(self, replicas: int) -> None:
        host = self._device.host
        self._lanes = Lanes(replicas, host.new_decoder(), host.new_engine)
        self.engines = self._lanes.engines

    def begin(self, replica: int) -> None:
        self._lanes.begin(replica)

    def end(self, replica: int) -> list[ports.Chunk]:
        return self._lanes.end(replica)

    def load(self, replica: int, version: int, keep_cache: bool) -> None:
        self._lanes.catch_up()  # passes that have begun belong to the old weights
        self.engines[replica].load(self._published, version, keep_cache)

    def update(
        self, minibatches: Sequence[Sequence[ports.Sample]]
    ) -> tuple[ports.LossTotals, float | None]:
        learner = self._device.learner
        learner.begin(minibatches)
        totals, norms = ports.LossTotals(), []
        for index in range(len(minibatches)):
            totals.add(learner.backward(index))
            norms.append(learner.apply())
        return totals, sum(norms) / len(norms) if norms else None

    def publish(self) -> None:
        served = self._device.served(self._device.learner.policy())
        self._published = {name: tensor.clone() for name, tensor in served.items()}

    def save(self, path: Path) -> None:
        save_weights(self._device.learner.policy(), path)


class EmulatedCluster(VirtualCluster):
    drafter: str | None = None
    samplers = 1  # off the clock, one large batch is quickest

    def __init__(
        self,
        devices: Sequence[str],
        profile: Profile,
        workload: Workload,
        stop_ids: frozenset[int],
        score: ports.Scoring,
    ) -> None:
        host = partial(EmbeddedHost, workload, stop_ids, lanes=True)
        self._device = device = Device(_unsharded(workload), host)
        self.hardware = hardware.describe()
        self._threads = torch.get_num_threads()
        if sum(t.numel() for t in device.start.values()) < _ONE_THREAD_PARAMETERS:
            torch.set_num_threads(1)
        self.capabilities = device.host.engine.capabilities
        self._models = _Models(device, score)
        super().__init__(devices, profile, self._models)

    def reset(
        self, workload: Workload, options: ports.RunOptions, devices: Sequence[str] = ()
    ) -> None:
        self.restart(devices or self.devices)
        self._device.reset(_unsharded(workload), options)
        self._models.reset(len(self.devices))

    def paused(self) -> AbstractContextManager[None]:
        return nullcontext()

    def memory_bytes(self) -> int | None:
        return None

    def restore(self, snapshot: Path | None) -> None:
        self._device.restore(snapshot)

    def restore_drafter(self, snapshot: Path | None) -> None:
        self._device.restore_drafter(snapshot)

    def divergence(self, snapshot: Path | None, samples: tuple[ports.Sample, ...]) -> float:
        return self._device.divergence(snapshot, samples)

    def usage(self) -> list[dict[str, float | None]]:
        return []

    def close(self) -> None:
        torch.set_num_threads(self._threads)


def _unsharded(workload: Workload) -> Workload:
    """Sharding changes no gradient, and there is one real device."""
    return workload.changed(train={"sharded": False})
