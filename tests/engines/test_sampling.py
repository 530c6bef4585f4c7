import math
from collections import Counter

import pytest
import torch
from scipy.stats import kstest

from rolloutbench import seeds
from rolloutbench.engines.embedded.sampling import sample

STREAMS = [seeds.stream(i) for i in range(4000)]


def draw(logits, temperature=1.0, **limits):
    rows = torch.tensor([logits]).expand(len(STREAMS), -1)
    tokens, logprobs = sample(rows, STREAMS, [0] * len(rows), [temperature] * len(rows), **limits)
    return Counter(tokens), dict(zip(tokens, logprobs, strict=True))


def test_the_logprob_is_taken_after_temperature():
    counts, logprobs = draw([2.0, 1.0, 0.0], temperature=0.5)
    assert logprobs[0] == pytest.approx(-0.14293, abs=1e-5)
    assert counts[0] / len(STREAMS) == pytest.approx(math.exp(-0.14293), abs=0.02)


@pytest.mark.parametrize("limits", [{"top_k": 2}, {"top_p": 0.7}])
def test_the_logprob_is_taken_after_truncation(limits):
    _, logprobs = draw([math.log(p) for p in (0.15, 0.5, 0.05, 0.3)], **limits)
    assert logprobs == pytest.approx({1: math.log(0.5 / 0.8), 3: math.log(0.3 / 0.8)})


def test_a_greedy_token_is_certain():
    assert draw([0.0, 3.0, 1.0], temperature=0.0)[1] == {1: 0.0}


def test_the_positions_of_one_stream_are_uniform():
    assert kstest(seeds.uniforms([5] * 5000, range(5000)), "uniform").pvalue > 0.01
