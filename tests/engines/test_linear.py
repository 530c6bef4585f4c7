import pytest
import torch

from rolloutbench.engines.embedded import linear
from rolloutbench.engines.embedded.decoder import choose_decoder
from rolloutbench.weights import weights_of
from tests.toys import forward_logprobs, generate, request, toy_engine, toy_model


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_packed_weights_give_the_plain_log_probs_also_after_a_load(monkeypatch):
    monkeypatch.setattr(linear, "MIN_WEIGHTS", 1)
    model, newer = toy_model("qwen2"), toy_model("qwen2", seed=1)
    torch.nn.init.normal_(newer.model.layers[0].self_attn.q_proj.bias)
    engine = toy_engine(model)
    assert isinstance(model.lm_head, linear.PackedLinear)
    engine.load(weights_of(newer), 1)
    requests = [request(id, range(2, 5 + id)) for id in range(3)]
    for each, chunk in zip(requests, generate(engine, requests), strict=True):
        expected = forward_logprobs(newer, each.prompt, chunk.tokens)
        assert chunk.logprobs == pytest.approx(expected, abs=1e-4)


def test_a_model_with_a_padding_token_and_packed_weights_is_traced(monkeypatch):
    monkeypatch.setattr(linear, "MIN_WEIGHTS", 1)
    model = toy_model()
    model.get_input_embeddings().padding_idx = 2
    assert choose_decoder(model).keywords["traces"]
