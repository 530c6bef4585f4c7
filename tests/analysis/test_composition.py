import math

import pytest

from rolloutbench.analysis.composition import Square, compose, compose_all, predicted_delta
from rolloutbench.analysis.gains import GainName
from tests.analysis.records import SHARES, memory_arm, memory_run


def square(both_s, spread=0.001, **fields):
    """A gains 2 and B 1.25. Log delta has a sample deviation of `spread`."""
    paces = [1, 1.1, 1.2]
    both = [both_s * p * math.exp(k * spread) for k, p in zip((-1, 0, 1), paces, strict=True)]
    singles = (memory_arm([step_s * p for p in paces]) for step_s in (100, 50, 80))
    return Square(*singles, memory_arm(both, **fields))


@pytest.mark.parametrize(
    ("both_s", "spread", "verdict"),
    [
        (40, 0.001, "independent"),
        (39, 0.001, "independent"),
        (30, 0.001, "synergy"),
        (45, 0.001, "overlap"),
        (60, 0.001, "conflict"),
        (40, 0.2, "inconclusive"),
    ],
)
def test_the_verdict_is_the_first_that_holds(both_s, spread, verdict):
    found = compose(square(both_s, spread), GainName.DEVICE_SECONDS)
    assert found.verdict == verdict
    assert (found.increment.ratio, found.delta.ratio) == pytest.approx((50 / both_s, 40 / both_s))


@pytest.mark.parametrize(("spread", "verdict"), [(0.001, "independent"), (0.1, "inconclusive")])
def test_a_pair_that_a_losing_part_only_drags_down_is_no_conflict(spread, verdict):
    arms = square(100, spread)
    dragged = Square(arms.baseline, arms.a, memory_arm([200, 220, 240]), arms.both)
    assert compose(dragged, GainName.STEP).verdict == verdict


def test_a_tie_stays_one_when_the_interval_is_widened_for_many_pairs():
    # Delta is 1.035, and its interval ends at 1.048 for 95% and at 1.065 for 99%.
    assert (
        compose(square(40 / 1.035, 0.005), GainName.STEP, confidence=0.99).verdict == "independent"
    )


def test_the_margin_to_quality_is_twice_that_per_step():
    curve = {step: step / 4 for step in range(5)}
    arms = Square(*(memory_arm([s, 1.1 * s], curve=curve) for s in (100, 50, 80, 40 / 1.08)))
    verdicts = [compose(arms, name, 0.6).verdict for name in (GainName.STEP, GainName.TO_QUALITY)]
    assert verdicts == ["synergy", "independent"]


def test_a_method_that_never_acted_makes_the_pair_inert():
    assert compose(square(30, activations={"a": 3, "b": 0}), GainName.STEP).verdict == "inert"


def test_holm_holds_back_a_marginal_pair_until_the_others_are_decided():
    # t = log(4/3) / (0.1 / sqrt(3)) = 4.98, between the 4.30 of 95% and the 6.21 of 97.5%.
    marginal, clear, noisy = square(30, 0.1), square(30), square(40, 0.2)
    assert compose_all([marginal, noisy], GainName.STEP)[0].verdict == "inconclusive"
    assert compose_all([marginal, clear], GainName.STEP)[0].verdict == "synergy"


def test_two_methods_that_halve_one_phase_are_predicted_to_overlap():
    shares = {p: (30 if p == "rollout" else 100 * s) / 70 for p, s in SHARES.items()}
    halved = [memory_run(70, shares=shares)]
    predicted = predicted_delta(Square([memory_run(100)], halved, halved, halved))
    assert predicted == pytest.approx((100 / 55) / (100 / 70) ** 2)
