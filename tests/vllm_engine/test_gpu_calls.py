"""The engine as on a GPU, on vLLM's real configuration, scheduler and parsers.

Only vLLM's workers are replaced, so `.ci/vllm` can run these on the makers' wheel of each version.
They show that vLLM takes each call, not that a GPU does the work.
"""

import gc
import importlib
import inspect
import os
import pickle
import pkgutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
import torch
import transformers

from rolloutbench.engines.vllm import support
from rolloutbench.errors import InputError, RunError
from rolloutbench.ports import RunOptions
from rolloutbench.types import Draft, Finish
from rolloutbench.weights import weights_of
from tests.toys import generate, request
from tests.vllm_engine.engines import CONTEXT, MAX_BATCH, STOP_IDS, needs_vllm, policy, workload

pytestmark = needs_vllm
GIB = 2**30


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """An 80 GiB GPU, as far as the engine and vLLM's front can tell."""
    from vllm.model_executor.models import registry
    from vllm.platforms import current_platform

    from rolloutbench.engines.vllm import engine, launch, transfer
    from tests.vllm_engine.stand_in import StandIn

    def start(settings, start=launch.start):
        assert settings["distributed_executor_backend"] == "mp"
        return start(settings | {"distributed_executor_backend": StandIn})

    def properties(index):
        return SimpleNamespace(uuid=f"gpu-{index}", total_memory=80 * GIB)

    def to(tensor, *where, to=torch.Tensor.to, **how):
        return tensor if str(where[:1]).count("cuda") else to(tensor, *where, **how)

    monkeypatch.setattr(os, "environ", os.environ.copy())  # vLLM's configuration sets variables
    monkeypatch.setattr(launch, "start", start)
    monkeypatch.setattr(engine, "current_platform", SimpleNamespace(is_cpu=lambda: False))
    monkeypatch.setattr(type(current_platform), "is_sleep_mode_available", lambda _: True)
    monkeypatch.setattr(type(current_platform), "check_and_update_config", lambda *_: None)
    monkeypatch.setattr("vllm.config.vllm.HAS_TRITON", True, raising=False)
    monkeypatch.setattr(registry, "_run_in_subprocess", lambda inspect: inspect())  # for speed
    monkeypatch.setattr(gc, "collect", lambda *_: 0)  # for speed
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(torch.cuda, "ipc_collect", lambda: None)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda gpu: None)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(transfer, "reduce_tensor", lambda tensor: (None, (tensor,)))


def host(depths=(), model=None, **vllm):
    from rolloutbench.engines.vllm.host import VllmHost

    settings = workload(vllm=vllm)
    settings = settings.model_copy(update={"model": model or settings.model})
    made = VllmHost(settings, STOP_IDS, "cuda")
    made.reset(settings, RunOptions(draft_depths=depths))
    workers(made.engine).calls.clear()
    workers(made.engine).plans.clear()
    return made


def workers(engine):
    return engine._core.engine_core.engine_core.model_executor


def sent(engine, method):
    return [call[1] for call in workers(engine).calls if call[0] == method]


def receiver(engine, name):
    """vLLM's own receiving end, made as a worker of the engine makes it."""
    from vllm.config import WeightTransferConfig

    from rolloutbench.engines.vllm import plugins

    worker = plugins.WorkerExtension()
    worker.vllm_config, worker.device = engine._core.vllm_config, torch.device("cpu")
    worker.weight_transfer_engine = plugins.FileBackend(
        WeightTransferConfig(backend=plugins.FILES), *vars(worker).values(), torch.nn.Module()
    )
    worker.use_backend(name)
    return worker.weight_transfer_engine


def test_every_module_imports_on_a_checked_version():
    import vllm

    from rolloutbench.engines import vllm as package

    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    wanted = os.environ.get("ROLLOUTBENCH_TEST_VLLM", support.version())
    assert vllm.__version__.partition("+")[0] == support.version() == wanted
    assert wanted in support.CHECKED


def test_vllm_knows_every_variable_that_confines_it():
    from vllm import envs

    from rolloutbench.engines.vllm import environment

    assert {*environment.FORCED, *environment.DEFAULTS} <= envs.environment_variables.keys()


def test_vllms_worker_has_what_the_plugins_use():
    import vllm
    from vllm.model_executor.model_loader import reload

    source = (Path(vllm.__file__).parent / "v1" / "worker" / "gpu_worker.py").read_text()
    for name in ("weight_transfer_engine", "vllm_config", "device"):
        assert f"self.{name}" in source
    assert "use_backend" not in source
    inspect.signature(reload.initialize_layerwise_reload).bind("model")
    inspect.signature(reload.finalize_layerwise_reload).bind("model", "config")


def test_requests_are_served_counted_and_aborted_and_the_engine_closes():
    engine = host().engine
    engine.add(request(7, max_tokens=50))
    engine.step()
    assert engine.abort(7).tokens == (9,)
    (chunk,) = generate(engine, [request(0, max_tokens=5, prefix=(8,))])
    assert (chunk.tokens, chunk.logprobs, chunk.finish) == ((9,) * 4, (-0.5,) * 4, Finish.LENGTH)
    work = engine.take_work()
    assert (work.passes, work.prefill_tokens, work.reprefill_tokens) == (5, 2, 3)
    engine.close()
    assert workers(engine).calls[-1] == ("shutdown",)


def test_a_small_model_gets_a_cache_for_one_full_batch_and_a_large_one_its_share():
    from rolloutbench.engines.vllm import launch
    from rolloutbench.engines.vllm.layout import WeightLayout

    cache = host(gpu_memory=0.3).engine._core.vllm_config.cache_config
    assert 1 <= cache.num_gpu_blocks * cache.block_size / (MAX_BATCH * CONTEXT) < 1.5
    assert cache.gpu_memory_utilization == 0.3
    assert not getattr(cache, "enable_extensible_kv_cache", False)
    many = workload({"max_batch": 50_000})  # 24 GiB at 1 KiB a token, where half of the share is 20
    given = launch.arguments(many, WeightLayout(many), "ipc", (), on_gpu=True)
    assert given["kv_cache_memory_bytes"] is None


def test_a_sleeping_engine_wakes_its_weights_updates_them_and_then_wakes_its_cache():
    engine = host().engine
    engine.sleep()
    engine.sleep()
    engine.add(request(0))
    with pytest.raises(RunError, match="asleep"):
        engine.step()
    engine.load(weights_of(policy()), 1)
    calls = [call for call in workers(engine).calls if not call[0].startswith(("reset", "sync"))]
    assert [call[:1] if call[0] == "update_weights" else call for call in calls] == [
        ("sleep", 2),
        ("wake_up", ["weights"]),
        ("use_backend", "ipc"),
        ("start_weight_update",),
        ("update_weights",),
        ("update_weights",),
        ("finish_weight_update",),
        ("wake_up", ["kv_cache"]),
    ]
    assert generate(engine, [request(1, max_tokens=2)])[0].versions == (1, 1)


def test_an_engine_with_requests_stays_awake():
    engine = host().engine
    engine.add(request(0))
    engine.sleep()
    assert workers(engine).calls == []


def test_ipc_updates_parse_and_hold_every_tensor_for_every_gpu():
    from rolloutbench.engines.vllm import transfer

    engine, model, handles = host().engine, policy(), {}
    updates = transfer.by_ipc(engine._layout, weights_of(model), 2)
    for parsed in map(receiver(engine, "ipc").parse_update_info, updates):
        handles |= dict(zip(parsed.names, parsed.ipc_handles, strict=True))
    assert handles.keys() == model.state_dict().keys()
    for name, tensor in model.state_dict().items():
        assert all(torch.equal(handles[name][uuid][0], tensor) for uuid in ("gpu-0", "gpu-1"))


def test_replicas_tell_vllm_just_what_its_own_nccl_sender_would(monkeypatch):
    from vllm.distributed.weight_transfer import nccl_engine
    from vllm.distributed.weight_transfer.base import VLLMWeightSyncClient

    from rolloutbench.engines.vllm import transfer

    engine, model, told, broadcast = host().engine, policy(), [], {}
    for name in filter(lambda name: name[0] != "_", vars(VLLMWeightSyncClient)):
        ours, theirs = (getattr(each, name) for each in (transfer._Replicas, VLLMWeightSyncClient))
        assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]
    for name in ("init_weight_transfer_engine", "update_weights"):
        monkeypatch.setattr(transfer._Replicas, name, lambda _, info: told.append(info))
    link = create_autospec(nccl_engine.packed_nccl_broadcast_producer)
    link.side_effect = lambda iterator, **_: broadcast.update(iterator)
    monkeypatch.setattr(nccl_engine, "packed_nccl_broadcast_producer", link)
    endpoint = SimpleNamespace(destroy=int, rank=0, device=torch.device("cpu"))
    monkeypatch.setattr(nccl_engine, "open_trainer_endpoint", lambda *_, **__: endpoint)

    group = pickle.loads(pickle.dumps(transfer.NcclGroup("127.0.0.1", 1, 2, tensor_parallel=2)))
    sender = transfer.NcclSender(workload(), group)
    sender.send(weights_of(model))
    sender.close()
    engine.join(group, 0)
    engine.receive(1)

    (joined,), (update,) = (
        sent(engine, "init_weight_transfer_engine"),
        sent(engine, "update_weights"),
    )
    nccl = receiver(engine, "nccl")
    assert nccl.parse_init_info(joined) == nccl.parse_init_info(told[0])
    assert nccl.parse_update_info(update) == nccl.parse_update_info(told[1])
    assert (joined["world_size"], group.receiver(1)["rank_offset"]) == (5, 3)
    assert all(torch.equal(broadcast[name], each) for name, each in model.state_dict().items())


def eagle3(folder):
    """A head for the policy."""
    config = policy().config
    config.update({"num_hidden_layers": 1, "architectures": ["LlamaForCausalLMEagle3"]})
    config.save_pretrained(folder)
    return {"draft_model": str(folder)}


def mtp(folder):
    """A policy that has heads."""
    sizes = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "n_routed_experts": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 512}
    transformers.Glm4MoeConfig(
        **sizes, num_nextn_predict_layers=1, architectures=["Glm4MoeForCausalLM"]
    ).save_pretrained(folder)
    return {"model": str(folder)}


def test_each_pool_drafts_at_its_own_depth_and_the_default_remembers_where_it_can():
    made = host(depths=(2, 4, 6))
    asked = [request(id, max_tokens=22, draft=Draft(d, ())) for id, d in enumerate((2, 6, 9))]
    chunks = generate(made.engine, asked)
    # After the first token, a pass yields one more than the depth.
    assert [(c.passes, c.drafted) for c in chunks] == [(8, 14), (4, 18), (4, 18)]
    assert {plan.num_spec_tokens_to_schedule for plan in workers(made.engine).plans} == {6}
    name = "suffix" if support.release() >= (0, 34) else "n-gram"
    assert made.drafter == f"vLLM {name}, depths up to 6"
    assert {*made.engine._scheduler.dynamic_sd_lookup[MAX_BATCH - 2 :]} == {2, 4, 6}


@pytest.mark.parametrize("drafter", [eagle3, mtp])
def test_a_draft_model_makes_no_more_than_its_pool_needs_and_outlives_sleep(drafter, tmp_path):
    engine = host(depths=(2, 6), speculation=drafter.__name__, **drafter(tmp_path)).engine
    generate(engine, [request(0, max_tokens=7, draft=Draft(2, ()))])
    assert [plan.num_spec_tokens_to_schedule for plan in workers(engine).plans] == [2, 2, 2]
    config = engine._core.vllm_config
    assert config.speculative_config.method == drafter.__name__
    assert config.model_config.sleep_preserve_parameter_names == ["draft.*"]


@pytest.mark.parametrize(
    "vllm",
    [
        {"speculation": "eagel3"},
        {"speculation": "eagle3"},  # with no model
        {"speculation": "mtp"},  # the policy has no such heads
        {"speculation": "ngram", "speculation_options": {"prompt_lookup_most": 3}},
    ],
)
def test_a_drafter_that_cannot_run_is_refused_when_the_worker_starts(vllm):
    with pytest.raises(InputError, match=r"does not draft with vllm\.speculation"):
        host(**vllm)
