"""Checkpointing, the head in pieces, bfloat16 and LoRA, each against the plain computation."""

import copy
import sys

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from rolloutbench.errors import InputError
from rolloutbench.learn import batching
from rolloutbench.learn.learner import Learner
from rolloutbench.weights import copy_weights, weights_of
from tests.learn.steps import SAMPLES, gradient, step
from tests.toys import ARCHITECTURES, forward_logprobs, toy_model, toy_workload

VOCABULARY = 211  # wider than any other dimension, so a tensor of logits is known by its shape
SIZES = ARCHITECTURES["llama"][1]
HEADS = {
    "llama": SIZES,
    "gpt2": ARCHITECTURES["gpt2"][1],
    "gemma2": {**SIZES, "head_dim": 8, "final_logit_softcapping": 2.0},
    "granite": {**SIZES, "logits_scaling": 4.0},
    "cohere": {**SIZES, "logit_scale": 0.3},
}


def model_of(kind, **more):
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=VOCABULARY, initializer_range=0.3, **HEADS.get(kind, {}), **more
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).double().eval()


def plain_logprobs(model, temperature=1.0):
    return [p for s in SAMPLES for p in forward_logprobs(model, s.prompt, s.response, temperature)]


def plain_model_with(weights, architecture):
    model = toy_model(architecture, seed=9, dtype=torch.float64)
    copy_weights(weights, weights_of(model))
    return model


def kept_for_backward(learner):
    """The shape of each tensor that a forward pass keeps."""
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: shapes.append(tensor.shape) or tensor, lambda tensor: tensor
    ):
        learner.logprobs(learner.model, SAMPLES)
    return shapes


class WidestLogits(TorchDispatchMode):
    rows = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        is_logits = isinstance(result, torch.Tensor) and result.shape[-1:] == (VOCABULARY,)
        if is_logits and result.shape[-2:] != (32, VOCABULARY):  # the transposed weight
            self.rows = max(self.rows, result.numel() // VOCABULARY)
        return result


@pytest.fixture
def seven_rows(monkeypatch):
    return lambda: monkeypatch.setattr(batching, "LOGITS_AT_ONCE", 7 * VOCABULARY)


@pytest.mark.parametrize("kind", HEADS)
def test_the_head_in_pieces_gives_the_same_gradient_from_a_few_rows_at_a_time(kind, seven_rows):
    workload = toy_workload(0.7)
    whole = gradient(Learner(model_of(kind), workload))
    seven_rows()
    learner = Learner(model_of(kind), workload)
    with WidestLogits() as widest:
        torch.testing.assert_close(gradient(learner), whole)
    assert widest.rows == 7
    assert (7, VOCABULARY) not in kept_for_backward(learner)
    logprobs = learner.logprobs(learner.model, SAMPLES).tolist()
    assert logprobs == pytest.approx(plain_logprobs(model_of(kind), 0.7), abs=1e-5)


def test_a_model_that_does_something_unknown_to_its_logits_keeps_its_own_head(seven_rows):
    def clamp(_, __, output):
        output.logits = 0.5 * output.logits.clamp(max=30)

    seven_rows()
    model = model_of("llama")
    model.register_forward_hook(clamp)
    logprobs = Learner(model, toy_workload()).logprobs(model, SAMPLES).tolist()
    assert logprobs == pytest.approx(plain_logprobs(model), abs=1e-5)


def test_the_divergence_is_taken_a_few_rows_at_a_time(seven_rows):
    learner = Learner(model_of("gemma2"), toy_workload(learning_rate=0.01))
    step(learner)
    whole = learner.divergence(SAMPLES)
    seven_rows()
    with WidestLogits() as widest:
        assert learner.divergence(SAMPLES) == pytest.approx(whole)
    assert whole > 0.01
    assert widest.rows == 7


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("llama", {"attention_dropout": 0.5}),
        ("gpt2", {"resid_pdrop": 0.5}),
        # OPT's blocks apply dropout themselves, by their own training flag.
        ("opt", {"hidden_size": 32, "ffn_dim": 48, "num_hidden_layers": 2, "dropout": 0.5}),
    ],
)
def test_checkpointing_keeps_less_and_changes_no_gradient(kind, config):
    heads = {"num_attention_heads": 4} if kind == "opt" else {}
    learner = Learner(model_of(kind, **config, **heads), toy_workload())

    def measure(on):
        learner.reset(toy_workload(gradient_checkpointing=on))
        kept = sum(s.numel() for s in kept_for_backward(learner) if VOCABULARY not in s)
        return kept, gradient(learner)

    (plain, expected), (kept, got), (again, _) = measure(False), measure(True), measure(False)
    assert kept < plain / 3
    assert again == plain
    torch.testing.assert_close(got, expected)


def test_bfloat16_computes_in_bfloat16_and_keeps_steps_that_it_could_not_hold(seven_rows):
    workload = toy_workload(learning_rate=1e-6, gradient_checkpointing=True)
    exact = gradient(Learner(model_of("llama").float(), workload))
    seven_rows()
    learner = Learner(model_of("llama").float(), workload.model_copy(update={"dtype": "bfloat16"}))
    seen = set()
    for layer in (learner.model.lm_head, learner.model.model.layers[0].mlp):
        layer.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    for name, got in gradient(learner).items():
        assert torch.cosine_similarity(got.flatten(), exact[name].flatten(), 0) > 0.95
    assert seen == {torch.bfloat16}
    learner.apply()
    assert (learner.policy()["model.norm.weight"] != 1).all()
    assert (learner.policy()["model.norm.weight"].bfloat16() == 1).all()


def lora_learner(architecture="llama", **train):
    pytest.importorskip("peft")
    workload = toy_workload(lora_rank=2, lora_alpha=6, learning_rate=0.01, **train)
    return Learner(toy_model(architecture, dtype=torch.float64), workload), workload


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_a_plain_model_with_the_merged_weights_is_the_adapted_policy(architecture):
    learner, _ = lora_learner(architecture, gradient_checkpointing=True)
    assert all(".lora_" in name for name in learner.weights)
    assert gradient(learner).keys() == learner.weights.keys()
    step(learner)
    step(learner)
    logprobs = learner.logprobs(learner.model, SAMPLES).tolist()
    merged = plain_model_with(learner.policy(), architecture)
    assert logprobs == pytest.approx(plain_logprobs(merged), abs=1e-5)
    start = plain_model_with(learner.start, architecture)
    assert logprobs != pytest.approx(plain_logprobs(start), abs=0.1)


def test_an_adapter_adds_alpha_over_rank_times_its_product():
    learner, _ = lora_learner()
    for tensor in learner.weights.values():
        tensor.fill_(1)
    name = "model.layers.0.mlp.up_proj.weight"
    torch.testing.assert_close(learner.policy()[name], learner.start[name] + 6 / 2 * 2)


def test_adapters_start_alike_whatever_the_global_seed_and_a_reset_returns_there():
    learner, workload = lora_learner()
    model = toy_model(dtype=torch.float64)
    torch.manual_seed(123)
    fresh = Learner(model, workload)
    step(learner)
    learner.load_policy(weights_of(toy_model(seed=4)))
    learner.reset(workload)
    torch.testing.assert_close(learner.weights, fresh.weights, rtol=0, atol=0)
    torch.testing.assert_close(learner.policy(), weights_of(toy_model(dtype=torch.float64)))


def test_the_reference_of_an_adapted_policy_is_its_own_frozen_model():
    learner, _ = lora_learner(kl_coef=0.1)
    step(learner)
    passes = []
    learner.model.register_forward_pre_hook(lambda *_: passes.append(torch.is_grad_enabled()))
    learner.begin([SAMPLES])
    totals = learner.backward(0)
    assert passes.count(False) == passes.count(True) > 0
    now, start = (
        torch.tensor(plain_logprobs(plain_model_with(weights, "llama")))
        for weights in (learner.policy(), learner.start)
    )
    assert totals.kl == pytest.approx(float(((start - now).exp() - (start - now) - 1).sum()), 1e-4)


@pytest.mark.parametrize("adapted", [False, True])
def test_a_loaded_snapshot_has_the_divergence_that_it_had_when_it_was_taken(adapted):
    workload = toy_workload(learning_rate=0.01)
    learner, workload = lora_learner() if adapted else (Learner(toy_model(), workload), workload)
    step(learner)
    snapshot, then = copy.deepcopy(learner.policy()), learner.divergence(SAMPLES)
    step(learner)
    learner.load_policy(snapshot)
    assert learner.divergence(SAMPLES) == pytest.approx(then, 1e-5)
    assert then > 0.01
    learner.load_policy(learner.start)
    assert learner.divergence(SAMPLES) == 0


def test_lora_without_peft_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r'pip install "\.\[lora\]"'):
        Learner(toy_model(), toy_workload(lora_rank=2))


def test_a_mixture_of_experts_is_merged_as_it_is_trained():
    pytest.importorskip("peft")

    def mixture():
        sizes = {"moe_intermediate_size": 8, "shared_expert_intermediate_size": 8}
        return model_of("qwen2_moe", **SIZES, **sizes, num_experts=4, num_experts_per_tok=2).float()

    learner, merged = Learner(mixture(), toy_workload(lora_rank=2, learning_rate=0.01)), mixture()
    step(learner)
    copy_weights(learner.policy(), weights_of(merged))
    logprobs = learner.logprobs(learner.model, SAMPLES).tolist()
    assert logprobs == pytest.approx(plain_logprobs(merged), abs=1e-3)
