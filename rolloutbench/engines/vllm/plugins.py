"""The classes that vLLM loads by name: a scheduler, a weight backend and a worker extension."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from vllm.config import WeightTransferConfig
from vllm.distributed.weight_transfer import WeightTransferEngine, WeightTransferEngineFactory
from vllm.distributed.weight_transfer.base import WeightTransferInitInfo, WeightTransferUpdateInfo
from vllm.model_executor.model_loader import reload
from vllm.v1.core.sched.scheduler import Scheduler

FILES = "rolloutbench-files"
DEPTH = "draft_depth"  # among the `extra_args` of a request's sampling


class Row(NamedTuple):
    """One request's part in a pass."""

    key: str  # vLLM's own id of the request
    known: int  # tokens of its prompt and response that the pass reads
    draft: list[int]  # -1 for a token that stays on the GPU


class WatchedScheduler(Scheduler):
    """Gives each request its own draft depth, and tells what each pass holds.

    vLLM's outputs leave out re-prefill after a preemption, and drafts of aborted requests.
    """

    rows: list[Row]

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        # A request that joins the batch may be padded with a draft that no drafter made.
        decoding = {request.request_id for request in self.running}
        for request in self.running:
            if request.spec_token_ids:
                request.spec_token_ids = request.spec_token_ids[: self._depth(request.request_id)]
        plan = super().schedule(*args, **kwargs)
        # A drafter that looks ahead pays a pass for each token. Others insist on their full depth.
        plan.num_spec_tokens_to_schedule = self.num_spec_tokens
        if self.num_lookahead_tokens and plan.num_scheduled_tokens:
            plan.num_spec_tokens_to_schedule = max(map(self._depth, plan.num_scheduled_tokens))
        self.rows = []
        for key, count in plan.num_scheduled_tokens.items():
            draft = list(plan.scheduled_spec_decode_tokens.get(key, ()))
            self.rows.append(Row(key, count - len(draft), draft if key in decoding else []))
        return plan

    def _depth(self, key: str) -> int:
        extra = self.requests[key].sampling_params.extra_args or {}
        return extra.get(DEPTH) or self.num_spec_tokens


@dataclass
class FileUpdate(WeightTransferUpdateInfo):
    path: str


class FileBackend(WeightTransferEngine):
    """vLLM's update protocol over a safetensors file. Its own backends all need CUDA."""

    init_info_cls = WeightTransferInitInfo
    update_info_cls = FileUpdate

    def init_transfer_engine(self, init_info: WeightTransferInitInfo) -> None:
        pass

    def start_weight_update(self) -> None:
        reload.initialize_layerwise_reload(self.model)

    def receive_weights(self, update_info: FileUpdate) -> None:
        self.model.load_weights(load_file(update_info.path).items())

    def finish_weight_update(self) -> None:
        reload.finalize_layerwise_reload(self.model, self.model_config)

    def shutdown(self) -> None:
        pass


WeightTransferEngineFactory.register_engine(FILES, FileBackend)


class WorkerExtension:
    """Mixed into vLLM's worker."""

    def use_backend(self: Any, name: str) -> None:
        """The worker holds one backend, where a replica needs two.

        One that gets a learner's weights by NCCL still loads snapshots from its own process.
        """
        current = self.weight_transfer_engine
        made = vars(self).setdefault("rolloutbench_backends", {current.config.backend: current})
        if name not in made:
            made[name] = WeightTransferEngineFactory.create_engine(
                WeightTransferConfig(backend=name), self.vllm_config, self.device, current.model
            )
        self.weight_transfer_engine = made[name]

    def stay_eager(self) -> None:
        torch.compiler.set_stance("force_eager")
