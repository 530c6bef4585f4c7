import numpy as np
import pytest

from rolloutbench.analysis.headlines import headlines
from rolloutbench.record.run import Run, Steps
from rolloutbench.types import Mode, Phase


def arm(seconds, rollout, tokens, **fields):
    phases = {Phase.ROLLOUT: np.array(rollout, float)}
    steps = Steps(np.arange(1, 4), np.array(seconds, float), phases, np.array(tokens))
    return [Run("run", Mode.IMPORTED, steps=steps, **fields)]


BASELINE = arm([10, 10, 40], [6, 6, 36], [100, 100, 100], devices=8)


def table(candidate):
    return {
        (h.boundary, h.unit): (h.mean, h.median, h.best) for h in headlines(BASELINE, candidate)
    }


def test_the_same_runs_give_speedups_from_a_half_to_twenty_four():
    assert table(arm([10, 10, 10], [3, 3, 3], [200, 200, 200], devices=16)) == {
        ("rollout phase", "step"): pytest.approx((48 / 9, 2, 12)),
        ("rollout phase", "generated token"): pytest.approx((96 / 9, 4, 24)),
        ("whole step", "step"): pytest.approx((2, 1, 4)),
        ("whole step", "generated token"): pytest.approx((4, 2, 8)),
        ("whole step on all devices", "step"): pytest.approx((1, 0.5, 2)),
        ("whole step on all devices", "generated token"): pytest.approx((2, 1, 4)),
    }


def test_a_wait_and_a_unit_that_never_occurs_give_no_headline():
    found = table(arm([10, 10, 10], [3, 3, 3], [0, 0, 0], devices=8, overlapped=True))
    assert list(found) == [("whole step", "step")]
