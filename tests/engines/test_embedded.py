import pytest
import torch

from rolloutbench import seeds
from rolloutbench.config import RolloutConfig
from rolloutbench.engines.embedded.decoder import SlotDecoder, choose_decoder
from rolloutbench.engines.embedded.engine import EmbeddedEngine
from rolloutbench.ports import Capability
from rolloutbench.types import Finish
from rolloutbench.weights import weights_of
from tests.toys import (
    ARCHITECTURES,
    drain,
    forward_logprobs,
    generate,
    request,
    toy_engine,
    toy_model,
)

PROMPTS = [(3,), (4, 5, 6), (4, 5, 6), (7, 8, 9, 10, 11, 12, 13), (14, 2)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_output_equals_transformers_generate(architecture):
    reference = toy_model(architecture)
    requests = [request(i, prompt, 20, temperature=0.0) for i, prompt in enumerate(PROMPTS)]
    chunks = generate(toy_engine(toy_model(architecture), max_batch=3), requests)
    for prompt, chunk in zip(PROMPTS, chunks, strict=True):
        ids = torch.tensor([prompt])
        expected = reference.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=20
        )
        assert list(chunk.tokens) == expected[0, len(prompt) :].tolist()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logprobs_match_a_plain_forward_pass(architecture):
    reference = toy_model(architecture)
    requests = [request(i, prompt, 90, temperature=0.8) for i, prompt in enumerate(PROMPTS * 3)]
    chunks = generate(toy_engine(toy_model(architecture), max_batch=7), requests)
    assert len({len(chunk.tokens) for chunk in chunks}) > 2
    for each, chunk in zip(requests, chunks, strict=True):
        expected = forward_logprobs(reference, each.prompt, chunk.tokens, 0.8)
        assert chunk.logprobs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_only_a_model_with_attention_of_its_own_runs_without_the_cache(architecture):
    cached = Capability.KV_CACHE in toy_engine(toy_model(architecture)).capabilities
    assert cached == (architecture != "bloom")


def test_the_model_reads_a_shared_prompt_once_and_nothing_of_a_finished_sequence():
    model = toy_model()
    choose_decoder(model)
    engine = EmbeddedEngine(SlotDecoder(model), RolloutConfig(), frozenset([1]))  # not traced
    read = []
    model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: read.append(ids[0].numel())
    )
    chunks = generate(engine, [request(i, range(2, 12), 40) for i in range(8)])
    lengths = [len(chunk.tokens) for chunk in chunks]
    assert min(lengths) < max(lengths)
    assert sum(read) == 9 + sum(lengths)
    work = engine.take_work()
    assert (work.prefill_tokens, work.generated, work.passes) == (9, sum(lengths), max(lengths))


def test_a_sample_does_not_depend_on_its_neighbours():
    engine = toy_engine(toy_model(dtype=torch.float64))
    requests = [request(i, PROMPTS[i % 5], 30) for i in range(10)]
    together = [chunk.tokens for chunk in generate(engine, requests)]
    assert together == [generate(engine, [each])[0].tokens for each in requests]


def test_a_group_differs_within_repeats_exactly_and_changes_with_the_seed():
    model = toy_model()
    torch.nn.init.zeros_(model.lm_head.weight)
    engine = toy_engine(model, stop_ids=())

    def group(seed):
        requests = [request(i, max_tokens=32, stream=seeds.stream(seed, 0, 0, i)) for i in range(8)]
        return [chunk.tokens for chunk in generate(engine, requests)]

    assert len(set(group(0))) == 8
    assert group(0) == group(0)
    assert not set(group(0)) & set(group(1))


def test_an_aborted_request_resumes_on_its_stream_within_its_first_budget():
    engine = toy_engine(toy_model(dtype=torch.float64), stop_ids=())
    whole = generate(engine, [request(0, max_tokens=10)])[0]
    engine.add(request(0, max_tokens=10))
    for _ in range(7):
        engine.step()
    first = engine.abort(0)
    assert (len(first.tokens), first.finish, engine.busy) == (7, Finish.ABORT, False)
    assert engine.abort(0) is None
    engine.take_work()
    rest = generate(engine, [request(0, max_tokens=10, prefix=first.tokens)])[0]
    assert (len(rest.tokens), rest.finish) == (3, Finish.LENGTH)
    assert first.tokens + rest.tokens == whole.tokens
    assert engine.take_work().reprefill_tokens == 2 + 7


def test_every_stop_token_ends_a_response_and_counts_as_part_of_it():
    free = generate(toy_engine(toy_model(), stop_ids=()), [request(0)])[0].tokens
    stop = free[2]
    assert stop not in free[:2]
    # The stop token lands exactly on the cap, and still counts as a stop.
    chunk = generate(toy_engine(toy_model(), stop_ids=(99, stop)), [request(0, max_tokens=3)])[0]
    assert (chunk.tokens, chunk.finish) == (free[:3], Finish.STOP)


def test_checkpoints_report_and_go_on():
    engine = toy_engine(toy_model(), stop_ids=())
    chunks = drain(engine, [request(0, max_tokens=10, checkpoints=(3, 8))])[0]
    assert [(len(c.tokens), c.finish) for c in chunks] == [(3, None), (5, None), (2, Finish.LENGTH)]


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
@pytest.mark.parametrize("keep_cache", [False, True])
def test_a_new_request_meets_no_cache_of_older_weights(architecture, keep_cache):
    engine = toy_engine(toy_model(architecture), stop_ids=())
    newer = toy_model(architecture, seed=1)
    engine.add(request(0, range(2, 12)))
    for _ in range(4):
        engine.step()
    engine.load(weights_of(newer), 1, keep_cache)
    chunks = drain(engine, [request(1, range(2, 12))])
    old, new = chunks[0][0], chunks[1][0]
    assert new.logprobs == pytest.approx(
        forward_logprobs(newer, range(2, 12), new.tokens), abs=1e-4
    )
    assert old.versions == (0,) * 4 + (1,) * 8
    rebuilt = forward_logprobs(newer, range(2, 12), old.tokens)[4:]
    assert (old.logprobs[4:] == pytest.approx(rebuilt, abs=1e-4)) != keep_cache


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_decoding_on_a_cpu_leaves_out_the_python_of_the_common_architectures(architecture):
    model, calls = toy_model(architecture), []
    engine = toy_engine(model, stop_ids=())
    model.register_forward_hook(lambda *_: calls.append(1))
    generate(engine, [request(0, max_tokens=10)])
    assert len(calls) == 1  # the prefill
