"""The learner on the device, against the plain learner on the CPU."""

import socket
from contextlib import closing

import pytest
import torch

from rolloutbench.learn import batching
from rolloutbench.learn.learner import Learner
from rolloutbench.learn.sharded import ShardedLearner
from tests.learn.steps import SAMPLES, gradient, step
from tests.toys import toy_model, toy_workload


def assert_alike(got, expected, tolerance):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, check_device=False)


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_two_steps_with_every_saving_switched_on_match_the_cpu(device, monkeypatch, lora_rank):
    if lora_rank:
        pytest.importorskip("peft")
    train = {"kl_coef": 0.1, "learning_rate": 0.01, "lora_rank": lora_rank}
    plain = Learner(toy_model("qwen2", dtype=torch.float64), toy_workload(**train))
    norms, divergence = [step(plain), step(plain)], plain.divergence(SAMPLES)
    monkeypatch.setattr(batching, "LOGITS_AT_ONCE", 7 * 23)
    learner = Learner(
        toy_model("qwen2", dtype=torch.float64).to(device),
        toy_workload(**train, gradient_checkpointing=True, micro_batch_tokens=24),
    )
    assert [step(learner), step(learner)] == pytest.approx(norms, 1e-3)
    assert learner.divergence(SAMPLES) == pytest.approx(divergence, 1e-2)
    learner.load_policy(plain.policy())
    assert learner.divergence(SAMPLES) == pytest.approx(divergence, 1e-4)


def test_a_helpers_gradient_is_added_from_the_host(device):
    workload = toy_workload()
    learner = Learner(toy_model().to(device), workload)
    gradient(learner, SAMPLES[:2])
    norm = learner.apply([gradient(Learner(toy_model(), workload), SAMPLES[2:])])
    assert norm == pytest.approx(step(Learner(toy_model(), workload)), 1e-3)


def test_the_bfloat16_gradient_points_the_way_of_the_float32_one(device, monkeypatch):
    workload = toy_workload(gradient_checkpointing=True)
    exact = gradient(Learner(toy_model(spread=0.1), workload))
    monkeypatch.setattr(batching, "LOGITS_AT_ONCE", 7 * 23)
    rounded = workload.model_copy(update={"dtype": "bfloat16"})
    for name, got in gradient(Learner(toy_model(spread=0.1).to(device), rounded)).items():
        assert 1e-4 < (got.cpu() - exact[name]).norm() / exact[name].norm() < 0.1


def test_a_sharded_learner_of_one_rank_is_the_plain_one(real_device):
    """NCCL takes one rank for each GPU."""
    device = real_device
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    workload = toy_workload(kl_coef=0.1, learning_rate=1e-5, gradient_checkpointing=True)
    plain = Learner(toy_model(), workload)
    with closing(ShardedLearner(toy_model(), workload, 0, 1, address, device)) as sharded:
        assert {tensor.device.type for tensor in sharded.weights.values()} == {device}
        assert_alike(gradient(sharded), gradient(plain), 1e-3)
        assert sharded.apply() == pytest.approx(plain.apply(), 1e-3)
        assert_alike(sharded.policy(), plain.policy(), 3e-5)
