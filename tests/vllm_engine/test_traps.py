"""Ways in which vLLM gives wrong numbers in silence, and that the engine has none of them."""

import math

import pytest
import torch

from rolloutbench.errors import InputError, RunError
from rolloutbench.types import Draft, Finish
from rolloutbench.weights import weights_of
from tests.toys import drain, forward_logprobs, generate, request
from tests.vllm_engine.engines import (
    CONTEXT,
    LONG_PROMPT,
    MAX_BATCH,
    VOCAB,
    needs_vllm,
    policy,
    shared_engine,
    unstopped,
)

pytestmark = needs_vllm
PROMPT, RESPONSE = (3, 4, 5), tuple(range(20, 60))


@pytest.fixture
def engine():
    return shared_engine()


def gap(model, each, chunk):
    expected = forward_logprobs(model, each.prompt, chunk.tokens, each.temperature)
    return max(abs(a - b) for a, b in zip(chunk.logprobs, expected, strict=True))


def send_unchecked(engine, tensors, folder):
    """An update through vLLM's protocol, past the engine's own checks."""
    from safetensors.torch import save_file

    from rolloutbench.engines.vllm.plugins import FILES

    save_file(tensors, folder / "weights")
    engine._update(FILES, [{"path": str(folder / "weights")}], 1, False)


@pytest.mark.parametrize("running", [False, True])
def test_an_update_clears_the_prefix_cache(engine, running):
    generate(engine, [request(0, LONG_PROMPT)])
    engine.take_work()
    generate(engine, [request(1, LONG_PROMPT)])
    assert engine.take_work().prefill_tokens == len(LONG_PROMPT) - 256 - 1
    if running:
        engine.add(unstopped(engine, prompt=LONG_PROMPT)[0])
        engine.step()
    newer, each = policy(seed=1), request(2, LONG_PROMPT)
    engine.load(weights_of(newer), 1)
    assert gap(newer, each, generate(engine, [each])[0]) < 2e-4


def test_a_tied_output_head_is_updated_with_the_embedding(engine, tmp_path):
    newer, each = policy(seed=1), request(0)
    assert "lm_head.weight" not in weights_of(newer)
    send_unchecked(engine, weights_of(newer), tmp_path)
    assert gap(newer, each, generate(engine, [each])[0]) > 0.5
    engine.load(weights_of(newer), 2)
    assert gap(newer, each, generate(engine, [each])[0]) < 2e-4


def test_verification_catches_a_partial_update(engine, tmp_path):
    newer = policy(seed=1)
    expected = forward_logprobs(newer, PROMPT, RESPONSE)
    tensors = {name: each.clone() for name, each in newer.state_dict().items()}
    del tensors["model.layers.1.mlp.down_proj.weight"]
    send_unchecked(engine, tensors, tmp_path)
    with pytest.raises(RunError, match="does not hold the learner's policy"):
        engine.verify(PROMPT, RESPONSE, expected)
    engine.load(weights_of(newer), 2)
    engine.verify(PROMPT, RESPONSE, expected)
    with pytest.raises(RunError, match="does not hold the learner's policy"):
        engine.verify(PROMPT, RESPONSE, [math.nan] * len(RESPONSE))


def test_a_misshapen_update_is_refused_and_the_engine_lives(engine):
    weights = weights_of(policy(seed=1)) | {"model.norm.weight": torch.ones(3)}
    with pytest.raises(RunError, match=r"model\.norm\.weight has the shape \(3,\), not \(64,\)"):
        engine.load(weights, 1)
    assert gap(policy(), request(0), generate(engine, [request(0)])[0]) < 2e-4


def test_verification_costs_a_running_request_no_token(engine):
    each, whole = unstopped(engine)
    engine.add(each)
    for _ in range(5):
        engine.step()
    engine.verify(PROMPT, RESPONSE, forward_logprobs(policy(), PROMPT, RESPONSE))
    (chunk,) = drain(engine)[each.id]
    assert chunk.tokens[:5] == whole.tokens[:5] and gap(policy(), each, chunk) < 2e-4
    assert engine.take_work().generated == len(chunk.tokens)


def test_logprobs_have_the_temperature_and_none_of_the_models_own_defaults(engine):
    """The model's generation config asks for top-k 2 and 3 tokens, and its config stops at 7."""
    requests = [request(i, max_tokens=30, temperature=1.5) for i in range(20)]
    chunks, model = generate(engine, requests), policy()
    assert max(gap(model, *pair) for pair in zip(requests, chunks, strict=True)) < 2e-4
    assert any(7 in chunk.tokens[:-1] for chunk in chunks)
    assert max(len(chunk.tokens) for chunk in chunks) == 30


def test_speculation_on_the_cpu_is_refused_unless_greedy():
    engine = shared_engine(draft_depths=(1, 3))
    with pytest.raises(InputError, match="draft on a GPU, or with --engine torch"):
        engine.add(request(0))
    assert not engine.busy


def test_speculation_changes_no_greedy_token_and_its_counts_add_up(engine):
    requests = [request(i, LONG_PROMPT[i : i + 40], 60, temperature=0.0) for i in range(8)]
    plain = generate(engine, requests)
    drafting = shared_engine(draft_depths=(1, 3))
    chunks, work = generate(drafting, requests), drafting.take_work()
    assert (engine.drafter, drafting.drafter) == (None, "vLLM n-gram, depths up to 3")
    assert [chunk.tokens for chunk in chunks] == [chunk.tokens for chunk in plain]
    assert 0 < work.accepted < work.drafted and 0 < work.verify_passes <= work.passes
    assert work.accepted == sum(chunk.accepted for chunk in chunks)
    assert work.drafted == sum(chunk.drafted for chunk in chunks)
    for chunk in chunks:
        # A pass yields one token more than it accepts, but for a last one that is cut short.
        assert chunk.passes + chunk.accepted - len(chunk.tokens) in (0, 1)
        assert chunk.accepted + chunk.rejections <= chunk.drafted
    drafting.verify(PROMPT, RESPONSE, forward_logprobs(policy(), PROMPT, RESPONSE))


def test_requests_of_one_batch_draft_at_their_own_depths():
    requests = [
        request(2 * i + odd, LONG_PROMPT[i : i + 40], 60, temperature=0.0, draft=Draft(depth, ()))
        for i in range(8)
        for odd, depth in enumerate((1, 3))
    ]
    chunks = generate(shared_engine(draft_depths=(1, 3)), requests)
    shallow, deep = chunks[::2], chunks[1::2]
    assert [chunk.tokens for chunk in shallow] == [chunk.tokens for chunk in deep]
    # A draft of one token is either accepted or rejected. A longer one can be cut short.
    assert all(each.drafted == each.accepted + each.rejections for each in shallow)
    assert any(each.drafted > each.accepted + each.rejections for each in deep)
    assert any(each.drafted for each in shallow)


def test_padding_of_a_cached_prompt_is_not_counted_as_a_draft():
    drafting = shared_engine(draft_depths=(1, 3))
    for id in range(2):
        (chunk,) = generate(drafting, [request(id, LONG_PROMPT[:257], 1, temperature=0.0)])
    work = drafting.take_work()
    assert (work.prefill_tokens, work.drafted, chunk.rejections) == (256, 0, 0)


def test_an_abort_frees_its_place_in_vllm(engine):
    each, whole = unstopped(engine, max_tokens=20)
    for id in range(MAX_BATCH):
        engine.add(request(id, max_tokens=20, stream=each.stream))
    engine.step()
    engine.add(request(9, max_tokens=1))
    assert engine.step() == []
    chunk = engine.abort(0)
    assert (chunk.tokens, chunk.finish) == (whole.tokens[:2], Finish.ABORT)
    assert [chunk.request_id for chunk in engine.step()] == [9]


def test_neighbouring_streams_share_no_sample(engine):
    requests = [request(i, max_tokens=8, temperature=2.0, stream=i) for i in range(16)]
    requests += [
        request(16 + i, max_tokens=8, temperature=2.0, stream=2 ** (32 + i)) for i in (0, 31)
    ]
    samples = [chunk.tokens for chunk in generate(engine, requests) if len(chunk.tokens) > 2]
    assert len(set(samples)) == len(samples) > 12


def test_a_response_may_fill_the_context_and_is_never_cut_by_it(engine):
    prompt = (LONG_PROMPT * 2)[: CONTEXT - 5]
    assert len(unstopped(engine, prompt=prompt, max_tokens=5)[1].tokens) == 5
    with pytest.raises(InputError, match=rf"513 tokens.*{CONTEXT}; lower rollout\.max_new_tokens"):
        engine.add(request(0, prompt, 6))
    assert not engine.busy


@pytest.mark.parametrize("token", [VOCAB, -1])
def test_a_token_outside_the_vocabulary_is_refused(engine, token):
    for each in (request(0, (3, token)), request(0, prefix=(token,))):
        with pytest.raises(InputError, match=f"outside the vocabulary of {VOCAB}"):
            engine.add(each)
    assert not engine.busy


def test_long_prompts_beyond_one_pass_are_all_served(engine):
    requests = [request(i, (3 + i, *LONG_PROMPT, *LONG_PROMPT[:200]), 4) for i in range(12)]
    pairs = zip(requests, generate(engine, requests), strict=True)
    assert max(gap(policy(), *pair) for pair in pairs) < 2e-4


def test_a_change_in_the_number_of_threads_changes_no_logprob(engine):
    threads, each = torch.get_num_threads(), request(0)
    torch.set_num_threads(threads + 1)
    try:
        chunk = generate(engine, [each])[0]
        assert torch.get_num_threads() == threads + 1
    finally:
        torch.set_num_threads(threads)
    assert gap(policy(), each, chunk) < 2e-4
