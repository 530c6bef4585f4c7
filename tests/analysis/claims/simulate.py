"""Seeded studies whose true gain is known."""

import numpy as np

from rolloutbench.analysis.claims.file import Claim
from rolloutbench.record.run import Evaluation, Run, Steps
from rolloutbench.types import Mode

NOISE = 0.04  # between runs, as the standard deviation of a log


def claim(gain="step", at_least=1.2, **fields):
    return Claim(name="it", baseline="a", candidate="b", gain=gain, at_least=at_least, **fields)


def timed_arms(rng, n, gain, paired=True):
    """Steps vary far more than runs do, and a seed moves both of its runs alike."""
    luck = rng.normal(0, 0.1 if paired else 0, n)

    def run(seed, pace):
        weights = rng.lognormal(0, 0.3, 3)
        seconds = pace * np.exp(luck[seed % n] + rng.normal(0, NOISE)) * weights / weights.mean()
        return Run(f"{seed}", Mode.MEASURED, seed, Steps(np.arange(1, 4), seconds), devices=2)

    first = 0 if paired else n
    return [run(s, 10) for s in range(n)], [run(first + s, 10 / gain) for s in range(n)]


def learning_arms(rng, n, gain, every, spread=0.1, budget=120):
    """The baseline typically passes quality 0.5 at step 42, and is evaluated `every` steps."""

    def run(seed, typical):
        crossing, pace = typical * rng.lognormal(0, spread), rng.lognormal(0, 0.005)
        grid = range(0, budget + 1, every)
        last = next((k for k in grid if k >= crossing), grid[-1])
        curve = tuple(
            Evaluation(k / (k + crossing), k, k * pace) for k in (0, last - every, last) if k >= 0
        )
        return Run(f"{seed}", Mode.MEASURED, seed, evaluations=curve, devices=2)

    return [run(s, 42) for s in range(n)], [run(s, 42 / gain) for s in range(n)]
