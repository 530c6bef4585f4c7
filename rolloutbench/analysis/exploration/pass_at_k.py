"""The unbiased estimator of pass@k (Chen et al., arXiv 2107.03374)."""

import numpy as np

from rolloutbench.record.run import Floats, Ints


def pass_at(k: int | Ints, samples: Ints, successes: Ints) -> Floats:
    """The chance that k of the samples, drawn without replacement, hold a success. k <= samples."""
    log_factorial = np.r_[0.0, np.log(np.arange(1, samples.max(initial=0) + 1)).cumsum()]
    failures = samples - successes
    all_fail = log_factorial[failures] - log_factorial[np.maximum(failures - k, 0)]
    any_draw = log_factorial[samples] - log_factorial[samples - k]
    return np.where(failures < k, 1.0, 1 - np.exp(all_fail - any_draw))


def doublings(samples: int) -> list[int]:
    """1, 2, 4, ... as far as the samples go."""
    return [2**power for power in range(samples.bit_length())]
