"""The embedded engine on the device, against transformers on the CPU."""

import pytest
import torch

from rolloutbench.ports import Capability
from rolloutbench.types import Draft
from rolloutbench.weights import weights_of
from tests.toys import ARCHITECTURES, forward_logprobs, generate, request, toy_engine, toy_model

PROMPTS = [(3,), (4, 5, 6), (4, 5, 6), (7, 8, 9, 10, 11, 12, 13), (14, 2)]


def gaps(reference, requests, chunks):
    return [
        abs(got - expected)
        for each, chunk in zip(requests, chunks, strict=True)
        for got, expected in zip(
            chunk.logprobs,
            forward_logprobs(reference, each.prompt, chunk.tokens, each.temperature),
            strict=True,
        )
    ]


def sampled(count=12):
    return [request(i, PROMPTS[i % 5], 30, temperature=0.8) for i in range(count)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_tokens_are_the_likeliest_ones(device, architecture):
    reference = toy_model(architecture)
    engine = toy_engine(toy_model(architecture).to(device), max_batch=3)
    requests = [request(i, prompt, 20, temperature=0.0) for i, prompt in enumerate(PROMPTS)]
    for prompt, chunk in zip(PROMPTS, generate(engine, requests), strict=True):
        logits = reference(torch.tensor([prompt + chunk.tokens])).logits[0, len(prompt) - 1 : -1]
        assert list(chunk.tokens) == logits.argmax(1).tolist()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_sampled_logprobs_are_exact_and_come_from_the_cache(device, architecture):
    engine = toy_engine(toy_model(architecture).to(device), max_batch=7)
    assert (Capability.KV_CACHE in engine.capabilities) == (architecture != "bloom")
    assert max(gaps(toy_model(architecture), sampled(), generate(engine, sampled()))) < 1e-3


def test_weights_from_the_host_replace_those_on_the_device(device):
    engine, newer = toy_engine(toy_model("qwen2").to(device)), toy_model("qwen2", seed=1)
    generate(engine, sampled())
    engine.load(weights_of(newer), 1)
    assert max(gaps(newer, sampled(), generate(engine, sampled()))) < 1e-3


@pytest.mark.parametrize("source", ["history", "model"])
def test_speculation_saves_passes_and_samples_the_tokens_that_the_cpu_does(device, source):
    def model():
        return toy_model(dtype=torch.float64)

    plain = generate(toy_engine(model()), sampled())
    drafter = model().to(device)
    drafter.lm_head.weight.detach().mul_(0.8)
    history = tuple(chunk.tokens for chunk in plain[::2]) if source == "history" else None
    requests = [
        request(r.id, r.prompt, 30, 0.8, draft=Draft(1 + r.id % 4, history)) for r in sampled()
    ]
    drafted = generate(toy_engine(model().to(device), drafter=drafter, max_batch=7), requests)
    assert [chunk.tokens for chunk in drafted] == [chunk.tokens for chunk in plain]
    assert sum(chunk.passes for chunk in drafted) < sum(chunk.passes for chunk in plain)
    assert sum(chunk.rejections for chunk in drafted) > 0


def test_bfloat16_keeps_the_cache_and_stays_near_float32(device):
    engine = toy_engine(toy_model(dtype=torch.bfloat16, spread=0.1).to(device))
    assert Capability.KV_CACHE in engine.capabilities
    found = gaps(toy_model(spread=0.1), sampled(), generate(engine, sampled()))
    assert 1e-5 < sum(found) / len(found) < 0.03
