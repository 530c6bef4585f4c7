"""Takes the place of vLLM's GPU workers, so that the rest of any vLLM runs without a GPU."""

import inspect
from concurrent.futures import Future

import numpy as np
from vllm.v1 import kv_cache_interface
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import DraftTokenIds, LogprobsLists, ModelRunnerOutput

TOKEN, LOGPROB = 9, -0.5


class StandIn(Executor):
    """Its model always samples TOKEN, and accepts every draft."""

    def _init_executor(self):
        self.calls, self.plans = [], []

    def check_health(self):
        pass

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False, **_):
        self.calls.append((method, *args, *(kwargs or {}).values()))
        if method == "compile_or_warm_up_model":
            return []
        if method == "get_kv_cache_spec":
            return [self._layers(kv_cache_interface.FullAttentionSpec)]
        if method == "get_kv_cache_layer_configs":  # its name since 0.35
            specs = self._layers(kv_cache_interface.AttentionSpec).items()
            return [{name: FullAttentionManager.layer_config(spec) for name, spec in specs}]
        answers = {
            "determine_available_memory": self.cache_config.kv_cache_memory_bytes,
            "get_supported_kv_cache_layouts": ["LBHNC"],
            "get_supported_tasks": ("generate",),
        }
        return [answers.get(method)]

    def _layers(self, kind):
        model = self.model_config
        spec = kind(
            block_size=self.cache_config.block_size,
            num_kv_heads=model.get_total_num_kv_heads(),
            head_size=model.get_head_size(),
            dtype=model.dtype,
        )
        return {f"layers.{at}": spec for at in range(model.hf_config.num_hidden_layers)}

    def execute_model(self, plan, non_block=False):
        self.plans.append(plan)
        keys = list(plan.num_scheduled_tokens)
        counts = [1 + len(plan.scheduled_spec_decode_tokens.get(key, ())) for key in keys]
        column = np.ones((sum(counts), 1), int)
        starts = np.cumsum([0, *counts]).tolist()
        fields = {
            "req_ids": keys,
            "req_id_to_index": {key: index for index, key in enumerate(keys)},
            "sampled_token_ids": [[TOKEN] * count for count in counts],
            "logprobs": LogprobsLists(column * TOKEN, column * LOGPROB, column[:, 0], starts),
        }
        taken = fields.keys() & inspect.signature(ModelRunnerOutput).parameters
        output = Future()
        output.set_result(ModelRunnerOutput(**{name: fields[name] for name in taken}))
        return output

    def take_draft_token_ids(self):
        """As on a GPU, the scheduler learns only how long each draft is."""
        plan = self.plans[-1]
        keys = list(plan.num_scheduled_tokens)
        return DraftTokenIds(keys, [[-1] * plan.num_spec_tokens_to_schedule for _ in keys])
