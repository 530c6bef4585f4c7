"""Calls that need a GPU, held against the installed vLLM's own signatures and parsers.

They show that vLLM would accept each call, not that it works.
"""

import dataclasses
import inspect
import pickle
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
import torch

from rolloutbench.errors import InputError, RunError
from rolloutbench.weights import weights_of
from tests.toys import request
from tests.vllm_engine.engines import needs_vllm, policy, shared_engine, workload

pytestmark = needs_vllm


@pytest.fixture
def on_gpu(monkeypatch):
    """The engine, told that it has a GPU, and vLLM's front with every signature enforced."""
    from vllm import LLM

    engine = shared_engine()
    front = create_autospec(LLM, instance=True)
    front.model_config = engine._llm.model_config
    for name, value in {"_llm": front, "_on_gpu": True, "_asleep": False}.items():
        monkeypatch.setattr(engine, name, value)
    monkeypatch.setattr(torch.cuda, "ipc_collect", lambda: None)
    return engine, front


def backend(name):
    """vLLM's own receiving end, which parses what it is sent."""
    from vllm.config import WeightTransferConfig
    from vllm.distributed.weight_transfer import WeightTransferEngineFactory

    config = shared_engine()._core.vllm_config
    return WeightTransferEngineFactory.create_engine(
        WeightTransferConfig(backend=name), config, torch.device("cpu"), torch.nn.Module()
    )


@pytest.mark.parametrize("speculation", ["ngram", "suffix"])
def test_vllm_takes_every_setting_for_a_gpu(speculation):
    from vllm import LLM, EngineArgs
    from vllm.config import SpeculativeConfig

    from rolloutbench.engines.vllm import launch
    from rolloutbench.engines.vllm.layout import WeightLayout

    settings = workload(vllm={"speculation": speculation, "gpu_memory": 0.3})
    given = launch.arguments(settings, WeightLayout(settings), "ipc", 4, on_gpu=True)
    inspect.signature(LLM).bind(**given)
    parsed = EngineArgs(**given)
    assert (parsed.gpu_memory_utilization, parsed.enable_sleep_mode) == (0.3, True)
    assert parsed.distributed_executor_backend == "mp"
    fields = {field.name for field in dataclasses.fields(SpeculativeConfig)}
    assert parsed.speculative_config.keys() <= fields


def test_a_sleeping_engine_wakes_its_weights_updates_them_and_then_wakes_its_cache(on_gpu):
    engine, front = on_gpu
    engine.sleep()
    engine.sleep()
    engine.add(request(0))
    with pytest.raises(RunError, match="asleep"):
        engine.step()
    engine.load(weights_of(policy()), 1)
    assert [call[0] for call in front.method_calls] == [
        "sleep",
        "wake_up",
        "collective_rpc",
        "start_weight_update",
        "update_weights",
        "finish_weight_update",
        "wake_up",
        "reset_prefix_cache",
    ]
    front.sleep.assert_called_with(level=2)
    assert [call.args for call in front.wake_up.call_args_list] == [(["weights"],), (["kv_cache"],)]


def test_an_engine_with_requests_stays_awake(on_gpu):
    engine, front = on_gpu
    engine.add(request(0))
    engine.sleep()
    front.sleep.assert_not_called()


def test_ipc_updates_parse_and_hold_every_tensor_for_every_gpu(monkeypatch):
    from rolloutbench.engines.vllm import transfer
    from rolloutbench.engines.vllm.layout import WeightLayout

    receiver, layout, model = backend("ipc"), WeightLayout(workload()), policy()
    with monkeypatch.context() as cuda:
        cuda.setattr(torch.cuda, "get_device_properties", lambda i: SimpleNamespace(uuid=f"u{i}"))
        cuda.setattr(torch.cuda, "synchronize", lambda gpu: None)
        cuda.setattr(torch.Tensor, "to", lambda tensor, *where: tensor)
        cuda.setattr(transfer, "reduce_tensor", lambda tensor: (None, (tensor,)))
        updates = list(transfer.by_ipc(layout, weights_of(model), 2))
    sent = {}
    for parsed in map(receiver.parse_update_info, updates):
        sent |= dict(zip(parsed.names, parsed.ipc_handles, strict=True))
    assert len(updates) > 1 and sent.keys() == model.state_dict().keys()
    for name, tensor in model.state_dict().items():
        assert all(torch.equal(sent[name][uuid][0], tensor) for uuid in ("u0", "u1"))


def test_replicas_tell_vllm_just_what_its_own_nccl_sender_would(request, monkeypatch):
    from vllm.distributed.weight_transfer import nccl_engine
    from vllm.distributed.weight_transfer.base import VLLMWeightSyncClient

    from rolloutbench.engines.vllm import transfer

    receiver, model, told, sent = backend("nccl"), policy(), [], {}
    engine, front = request.getfixturevalue("on_gpu")
    for name in filter(lambda name: name[0] != "_", vars(VLLMWeightSyncClient)):
        ours, theirs = (getattr(each, name) for each in (transfer._Replicas, VLLMWeightSyncClient))
        assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]
    for name in ("init_weight_transfer_engine", "update_weights"):
        monkeypatch.setattr(transfer._Replicas, name, lambda _, info: told.append(info))
    link = create_autospec(nccl_engine.packed_nccl_broadcast_producer)
    link.side_effect = lambda iterator, **_: sent.update(iterator)
    monkeypatch.setattr(nccl_engine, "packed_nccl_broadcast_producer", link)
    monkeypatch.setattr(
        nccl_engine, "open_trainer_endpoint", lambda _: SimpleNamespace(destroy=int)
    )
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *where: tensor)

    group = pickle.loads(pickle.dumps(transfer.NcclGroup.here(replicas=2, tensor_parallel=2)))
    sender = transfer.NcclSender(workload(), group)
    sender.send(weights_of(model))
    sender.close()
    engine.join(group, 0)
    engine.receive(1)

    joined = front.init_weight_transfer_engine.call_args.args[0]["init_info"]
    assert receiver.parse_init_info(joined) == receiver.parse_init_info(told[0])
    assert front.update_weights.call_args.args[0] == {"update_info": told[1]}
    assert (joined["world_size"], group.receiver(1)["rank_offset"]) == (5, 3)
    assert all(torch.equal(sent[name], tensor) for name, tensor in model.state_dict().items())


def test_an_engine_turns_to_nccl_and_back_to_its_own_backend():
    engine = shared_engine()
    engine.leave()
    worker = engine._core.model_executor.driver_worker
    assert type(worker.weight_transfer_engine).__name__ == "NCCLWeightTransferEngine"
    engine.load(weights_of(policy()), 1)
    assert type(worker.weight_transfer_engine).__name__ == "FileBackend"


def test_nccl_to_another_machine_asks_for_an_interface(monkeypatch):
    from rolloutbench.engines.vllm.transfer import NcclGroup

    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    with pytest.raises(InputError, match="set NCCL_SOCKET_IFNAME"):
        NcclGroup("192.0.2.1", 1, 1, 1).receiver(0)  # only builds a dictionary
