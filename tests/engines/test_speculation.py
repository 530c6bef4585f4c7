import itertools
import math
import random
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from rolloutbench import seeds
from rolloutbench.engines.embedded import drafting
from rolloutbench.engines.embedded.drafting import HistoryLookup
from rolloutbench.types import Draft
from tests.toys import forward_logprobs, generate, request, toy_engine, toy_model

PROMPT = (0, 2, 1)


def small_model(seed=0):
    return toy_model(seed=seed, vocab=3, spread=0.08)


def goodness_of_fit(draft, drafter=None):
    """The p-value of 3,000 drafted responses of three tokens, against the exact distribution."""
    engine = toy_engine(small_model(), stop_ids=(), drafter=drafter, max_batch=1000)
    chunks = generate(
        engine, [request(i, PROMPT, 3, stream=seeds.stream(i), draft=draft) for i in range(3000)]
    )
    assert sum(c.accepted for c in chunks) > 500
    assert sum(c.rejections for c in chunks) > 100
    counts = Counter(chunk.tokens for chunk in chunks)
    model, outcomes = small_model(), list(itertools.product(range(3), repeat=3))
    exact = [math.exp(sum(forward_logprobs(model, PROMPT, each))) for each in outcomes]
    expected = [3000 * p / sum(exact) for p in exact]
    assert min(expected) > 5
    return chisquare([counts[each] for each in outcomes], expected).pvalue


def test_samples_drafted_from_history_follow_the_exact_distribution():
    assert goodness_of_fit(Draft(2, ((1, 2, 0),))) > 0.01


def test_samples_drafted_by_a_model_follow_the_exact_distribution():
    assert goodness_of_fit(Draft(2), drafter=small_model(seed=1)) > 0.01


def test_a_verifier_that_resamples_from_the_policy_after_a_rejection_fails_the_same_test(
    monkeypatch,
):
    exact, rng, model = drafting.verify, random.Random(0), small_model()
    first = [math.exp(forward_logprobs(model, PROMPT, (token,))[0]) for token in range(3)]

    def resampling(draft, sampled):
        if len(draft) == 2 and draft[0] != sampled[0]:  # only the first pass has room for two
            return rng.choices(range(3), first)
        return exact(draft, sampled)

    monkeypatch.setattr(drafting, "verify", resampling)
    assert goodness_of_fit(Draft(2, ((1, 2, 0),))) < 1e-6


@pytest.mark.parametrize("source", ["history", "model"])
def test_ragged_drafts_change_the_passes_and_no_token(source):
    model = toy_model(dtype=torch.float64)
    drafter = toy_model(dtype=torch.float64)
    with torch.no_grad():
        drafter.lm_head.weight *= 0.8
    engine = toy_engine(model, drafter=drafter, max_batch=9)
    plain = generate(engine, [request(i, (3 + i % 3, 4), 40) for i in range(16)])
    history = tuple(chunk.tokens for chunk in plain[::2]) if source == "history" else None
    drafts = [Draft(i % 5, history) if i % 5 else None for i in range(16)]
    engine.take_work()
    drafted = generate(engine, [request(i, (3 + i % 3, 4), 40, draft=drafts[i]) for i in range(16)])
    for before, after in zip(plain, drafted, strict=True):
        assert (after.tokens, after.finish) == (before.tokens, before.finish)
        assert after.logprobs == pytest.approx(before.logprobs, abs=1e-6)
    work = engine.take_work()
    assert 0 < work.accepted == sum(chunk.accepted for chunk in drafted) < work.drafted
    assert sum(c.passes for c in drafted) < sum(c.passes for c in plain)


@pytest.mark.parametrize("source", ["history", "model"])
def test_a_perfect_draft_of_depth_three_yields_four_tokens_a_pass(source):
    engine = toy_engine(toy_model(), stop_ids=(), drafter=toy_model())
    history = (generate(engine, [request(0)])[0].tokens,) if source == "history" else None
    chunk = generate(engine, [request(0, draft=Draft(3, history))])[0]
    assert (chunk.passes, chunk.drafted, chunk.accepted, chunk.rejections) == (3, 9, 9, 0)


def test_a_lookup_prefers_the_longest_suffix_and_then_the_latest_response():
    lookup = HistoryLookup(Draft(3, ((1, 2, 3, 4, 5), (9, 3, 7), (9, 3, 8))))
    assert lookup.propose([], 2) == [9, 3]
    assert lookup.propose([6, 2, 3], 3) == [4, 5]
    assert lookup.propose([6, 3], 3) == [8]
    assert lookup.propose([6], 3) == []
    assert HistoryLookup(Draft(3, ((9, 3, 8),), min_match=2)).propose([6, 3], 3) == []
