"""What a cluster may ask of one worker. Each public method is the name of a `Call`."""

import gc
import socket
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import safetensors.torch
import torch

from rolloutbench.cluster import hardware
from rolloutbench.cluster.device import Device
from rolloutbench.cluster.meter import Meter
from rolloutbench.cluster.serving import EmbeddedServing, VllmServing
from rolloutbench.cluster.stores import Store
from rolloutbench.config import Workload
from rolloutbench.models import copy_weights, on_host, save_weights
from rolloutbench.ports import Capability, Engine, Load, LossTotals, RunOptions, Sample

# The store's slot 0 holds the published policy. Slot 1 + i is worker i's own: a helper's gradient,
# or what the lead has trained.
_PUBLISHED = 0
_PROBE_TOKENS = 32  # of a prompt and of its response; vLLM holds the logits of them all

Address = tuple[str, int]
Probe = tuple[Sample, list[float]]  # with the learner's log-probs


class Worker:
    def __init__(self, index: int, store: Store, host: str) -> None:
        self.index, self._store, self._host = index, store, host
        self.held = False
        self._learners: tuple[int, ...] = ()
        self._sender: Any = None  # to vLLM on other GPUs

    @property
    def engine(self) -> Engine:
        return self._device.serving.engine

    def synchronize(self) -> None:
        self._device.synchronize()

    def start(
        self,
        workload: Workload,
        model: Any,
        stop_ids: frozenset[int],
        engine: str,
        workers: int,
        threads: int,
    ) -> tuple[str, str, frozenset[Capability]]:
        """Gives its type of device, its hardware in words, and what its engine can do."""
        torch.set_num_threads(threads)
        self._model = self._source(model)
        workload = self._here(workload)
        serving = VllmServing if engine == "vllm" else EmbeddedServing
        self._device: Device[Any] = Device(workload, partial(serving, workload, stop_ids))
        self._store.reserve(1 + workers, self._device.start)
        self._meter = Meter()
        gc.freeze()  # or each full collection walks all of torch, inside some arm's step
        gc.enable()
        return hardware.seats(1)[0].kind, hardware.describe(), self.engine.capabilities

    def address(self) -> Address:
        """A port that is free now."""
        with socket.create_server((self._host, 0)) as probe:
            return self._host, probe.getsockname()[1]

    def reset(
        self,
        workload: Workload,
        options: RunOptions,
        workers: int,
        drafter: Any,
        shards: Address,
        lead: Address,
    ) -> tuple[bool, str | None]:
        """Gives whether weights go straight from the lead to the engines, and who drafts."""
        device, self._workload, self._workers = self._device, self._here(workload), workers
        learners = options.learners or tuple(range(self._workers))
        if workload.train.sharded and learners != self._learners:
            device.unshard()
            if self.index in learners:
                device.shard(learners.index(self.index), len(learners), shards)
        self._learners, self._exact = learners, options.weight_bits is None
        self._leads = self.index == learners[-1]
        device.reset(
            self._workload, replace(options, draft_model=drafter and self._source(drafter))
        )
        self._vllm = isinstance(device.serving, VllmServing)
        self._direct = self._vllm and device.name == "cuda" and bool(options.learners)
        if self._direct:
            self._join_replicas(lead)
        self._meter.start()
        return self._direct, device.serving.drafter

    def backward(
        self,
        minibatches: Sequence[Sequence[Sample]] | None,
        index: int,
        weights: Any,
        helper: bool,
    ) -> tuple[LossTotals, Any]:
        learner = self._device.learner
        self._device.serving.make_room()
        if weights is not None:
            copy_weights(self._store.get(weights, learner.weights), learner.weights)
        if minibatches is not None:
            learner.begin(minibatches)
        totals = learner.backward(index)
        return totals, self._store.put(1 + self.index, learner.gradients()) if helper else None

    def apply(self, gradients: Sequence[Any], share: bool) -> tuple[float, Any]:
        learner = self._device.learner
        others = [self._store.get(handle, learner.weights) for handle in gradients]
        norm = learner.apply(others) if others else learner.apply()
        return norm, self._store.put(1 + self.index, learner.weights) if share else None

    def publish(self, sample: Sample | None) -> tuple[Any, Any, Probe | None]:
        """Gives handles of the policy and of what is trained, and a probe if one is of use."""
        learner, train = self._device.learner, self._workload.train
        policy, probe = learner.policy(), None
        if sample and self._vllm and self._exact:
            prompt, response = sample.prompt[-_PROBE_TOKENS:], sample.response[:_PROBE_TOKENS]
            sample = Sample(prompt, response, (), 0.0, 0.0)
            probe = (sample, learner.probe(sample))
        if not self._leads:
            return None, None, None
        handle = None
        if self._direct:  # a copy, as the next update may begin before the replicas are ready
            dtype = getattr(torch, self._workload.dtype)
            served = self._device.served(policy).items()
            self._published = {name: each.to(dtype, copy=True) for name, each in served}
        else:
            handle = self._store.put(_PUBLISHED, policy)
        if train.sharded or (self._direct and self._workers == 2):
            return handle, None, probe
        if train.lora_rank or self._direct:
            return handle, self._store.put(1 + self.index, learner.weights), probe
        return handle, handle, probe

    def broadcast(self) -> None:
        self._sender.send(self._published)

    def load(self, policy: Any, command: Load, probe: Probe | None) -> None:
        device, engine = self._device, self._device.serving.engine
        if self._direct:
            engine.receive(command.version, command.keep_cache)
        else:
            weights = device.served(self._store.get(policy, device.start))
            engine.load(weights, command.version, command.keep_cache)
        if probe:
            engine.verify(probe[0].prompt, probe[0].response, probe[1])

    def hold(self, held: bool) -> None:
        self.held = held

    def save(self, path: Path | None) -> bytes | None:
        """With no path, the file's content goes back to the coordinator."""
        policy = self._device.learner.policy()
        if self._leads and path:
            save_weights(policy, path)
        return safetensors.torch.save(on_host(policy)) if self._leads and not path else None

    def restore(self, snapshot: Any) -> None:
        self._device.restore(self._fetch(snapshot))

    def restore_drafter(self, snapshot: Any) -> None:
        self._device.restore_drafter(self._fetch(snapshot))

    def divergence(self, snapshot: Any, samples: Sequence[Sample]) -> float:
        return self._device.divergence(self._fetch(snapshot), samples)

    def usage(self) -> dict[str, float | None]:
        return asdict(self._meter.read())

    def memory_bytes(self) -> int:
        """Without the libraries' code, which all workers share."""
        return int(psutil.Process().memory_full_info().uss)

    def _join_replicas(self, lead: Address) -> None:
        from rolloutbench.engines.vllm.transfer import NcclGroup, NcclSender

        replicas = [each for each in range(self._workers) if each not in self._learners]
        group = NcclGroup(*lead, len(replicas), self._workload.vllm.tensor_parallel)
        if self._sender:
            self._sender.close()
        self._sender = NcclSender(self._workload, group) if self._leads else None
        if self.index in replicas:
            self._device.serving.engine.join(group, replicas.index(self.index))

    def _fetch(self, offered: Any) -> Path | None:
        return None if offered is None else self._store.fetch(offered)

    def _source(self, model: Any) -> str:
        return model if isinstance(model, str) else str(self._store.fetch(model))

    def _here(self, workload: Workload) -> Workload:
        return workload.model_copy(update={"model": self._model})
