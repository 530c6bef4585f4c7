"""The statistics keep their promises on seeded studies whose truth is known."""

import math
from dataclasses import replace

import numpy as np
import pytest

from rolloutbench.analysis.claims.judge import judge
from rolloutbench.analysis.gains import GainName, gain
from rolloutbench.record.run import Evaluation
from tests.analysis.claims.simulate import claim, learning_arms, timed_arms


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def coverage(name, studies, truth):
    gains = [gain(name, [ours], [theirs], quality=0.5) for ours, theirs in studies]
    return np.mean([not (each.above(truth) or each.below(truth)) for each in gains])


def share(verdict, claimed, studies, claims=1):
    return np.mean([judge(claimed, *arms, claims).verdict == verdict for arms in studies])


def about(rate, trials):
    """A rate, with the two standard errors by which a simulation may exceed it."""
    return rate + 2 * math.sqrt(rate * (1 - rate) / trials)


@pytest.mark.parametrize("n", [3, 6, 10])
def test_intervals_on_step_gains_cover_93_to_97_percent(rng, n):
    studies = (timed_arms(rng, n, 1.25) for _ in range(1000))
    assert 0.93 <= coverage(GainName.STEP, studies, 1.25) <= 0.97


def test_intervals_cover_when_seeds_do_not_pair(rng):
    studies = (timed_arms(rng, 6, 1.25, paired=False) for _ in range(600))
    assert 0.93 <= coverage(GainName.STEP, studies, 1.25) <= 0.97


@pytest.mark.parametrize("n", [3, 6, 10])
@pytest.mark.parametrize("every", [1, 10])
def test_intervals_on_cost_to_quality_cover_on_a_fine_grid_and_a_coarse_one(rng, n, every):
    studies = (learning_arms(rng, n, 1.25, every) for _ in range(400))
    assert coverage(GainName.TO_QUALITY, studies, 1.25) >= 0.93


def test_intervals_cover_when_some_runs_never_reach_the_target(rng):
    studies = (learning_arms(rng, 6, 1.25, 1, spread=0.3, budget=60) for _ in range(600))
    assert coverage(GainName.TO_QUALITY, studies, 1.25) >= 0.93


def test_a_coarse_grid_still_shows_a_large_gain(rng):
    studies = (learning_arms(rng, 6, 2, 5) for _ in range(100))
    assert share("pass", claim("to_quality", 1.2, quality=0.5), studies) >= 0.95


@pytest.mark.parametrize(("n", "claims"), [(3, 1), (6, 1), (6, 5)])
def test_a_claim_just_short_of_true_passes_at_most_at_its_share_of_5_percent(rng, n, claims):
    studies = (timed_arms(rng, n, 1.199) for _ in range(600))
    assert share("pass", claim(at_least=1.2), studies, claims) <= about(0.05 / claims, 600)


def test_a_false_claim_on_cost_to_quality_rarely_passes_though_runs_miss(rng):
    studies = (learning_arms(rng, 5, 1.199, 1, spread=0.3, budget=60) for _ in range(400))
    assert share("pass", claim("to_quality", 1.2, quality=0.5), studies) <= about(0.05, 400)


def test_a_quality_loss_just_past_its_limit_rarely_passes_on_eight_prompts(rng):
    def scored(run, accuracy):
        quality = rng.binomial(8, accuracy) / 8
        error = math.sqrt(quality * (1 - quality) / 7)
        return replace(run, evaluations=(Evaluation(quality, 3, standard_error=error),))

    studies = (
        ([scored(run, 0.6) for run in ours], [scored(run, 0.579) for run in theirs])
        for ours, theirs in (timed_arms(rng, 2, 100) for _ in range(600))
    )
    assert share("pass", claim(max_quality_loss=0.02), studies) <= about(0.05, 600)


def test_six_pairs_catch_a_20_percent_regression(rng):
    studies = (timed_arms(rng, 6, 1 / 1.2) for _ in range(300))
    assert share("fail", claim(at_least=1), studies) >= 0.95


def test_a_study_of_the_advised_size_decides_about_four_times_in_five(rng):
    pilots = [judge(claim(), *timed_arms(rng, 6, 1.24)) for _ in range(200)]
    # The advice supposes that the pilot is typical, so these are the pilots that were.
    typical = [p for p in pilots if abs(p.gain.ratio - 1.24) < 0.01 and p.seeds_needed]
    seeds = int(np.median([pilot.seeds_needed for pilot in typical]))
    studies = (timed_arms(rng, seeds, 1.24) for _ in range(200))
    assert 0.7 <= share("pass", claim(), studies) <= 0.92
