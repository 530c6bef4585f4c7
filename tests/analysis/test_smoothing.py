import pytest

from rolloutbench.analysis.cost import Currency, cost_to_quality
from rolloutbench.analysis.smoothing import fit_sigmoid, isotonic
from tests.analysis.records import memory_run


def test_smoothing_pools_a_lucky_score_with_the_dip_after_it():
    run = memory_run(10, curve=enumerate([0.2, 0.7, 0.5, 0.8]))
    smooth = isotonic(run)
    assert [each.quality for each in smooth.evaluations] == pytest.approx([0.2, 0.6, 0.6, 0.8])
    costs = [cost_to_quality(each, 0.65, Currency.SECONDS).value for each in (run, smooth)]
    assert costs == pytest.approx([10 * 0.45 / 0.5, 20 + 10 * 0.05 / 0.2])


def test_the_fit_recovers_a_sigmoid_and_knows_its_limits():
    curve = {k: 0.2 + 0.6 / (1 + (40 / (10 * k)) ** 2) if k else 0.2 for k in range(9)}
    fit = fit_sigmoid([memory_run(10, curve=curve, steps=8)], Currency.SECONDS)
    assert (fit.ceiling, fit.seen, fit.levels_off) == (pytest.approx(0.8, rel=1e-3), 80, True)
    assert [fit.cost(0.5), fit.cost(0.74)] == pytest.approx([40, 120], rel=1e-3)
    assert [fit.cost(0.1), fit.cost(0.7999), fit.cost(0.9)] == [None] * 3


@pytest.mark.parametrize(
    "curve", [[0.2, 0.5, 0.7], [0.5] * 8, [0.4, 0.6] * 4, [0.8, 0.7, 0.6, 0.5, 0.4, 0.3]]
)
def test_few_flat_noisy_or_falling_scores_get_no_fit(curve):
    assert fit_sigmoid([memory_run(10, curve=enumerate(curve))], Currency.SECONDS) is None
