from dataclasses import asdict

import pytest

from rolloutbench.analysis.validity import Validity, length_shift, mean_validity, run_validity
from rolloutbench.record.native import read_run
from tests.analysis.records import memory_arm, start_run, step_tables


def validity_of(folder, top_reward):
    responses = [  # prompt, reward, digest, tokens, finish, fate
        (0, top_reward, 1, 4, "stop", "trained"),
        (0, top_reward, 1, 4, "stop", "trained"),
        (1, top_reward, 1, 4, "stop", "trained"),
        (1, 0.0, 2, 8, "length", "trained"),
        (2, None, 3, 1, "abort", "dropped"),
    ]
    keys = ("prompt_id", "reward", "digest", "tokens", "finish", "fate")
    writer = start_run(folder)
    for step, tokens, lag, gap, ess in ((1, 5, 0, 0.0, 1.0), (2, 15, 2, 0.4, 0.6)):
        tables = step_tables(step, 10.0)
        tables["steps"][0] |= {"trained_tokens": tokens, "mean_lag": lag, "max_lag": 2 * lag}
        tables["steps"][0] |= {"logprob_gap": gap, "ess": ess}
        tables["rollouts"] = [dict(zip(keys, r, strict=True)) for r in responses if step == 1]
        writer.append(tables)
    return run_validity(read_run(folder))


def test_each_sign_equals_its_hand_count(tmp_path):
    assert asdict(validity_of(tmp_path, 1.0)) == pytest.approx(
        {
            "zero_variance_share": 1 / 2,
            "expected_zero_variance_share": 0.75**2 + 0.25**2,
            "truncated_share": 1 / 5,
            "duplicate_share": 1 / 4,
            "mean_lag": 1.5,
            "max_lag": 4,
            "logprob_gap": 0.3,
            "effective_sample_size": 0.7,
            "trained_length": 5,
        }
    )


def test_graded_rewards_have_no_expected_share(tmp_path):
    assert validity_of(tmp_path, 0.5).expected_zero_variance_share is None


def test_an_arm_has_the_mean_lag_but_the_worst_maximum():
    found = mean_validity(
        [Validity(mean_lag=1, max_lag=2, logprob_gap=0.1), Validity(mean_lag=3, max_lag=8)]
    )
    assert (found.mean_lag, found.max_lag, found.logprob_gap) == (2, 8, None)


def test_the_length_shift_is_the_candidate_over_the_baseline():
    runs = memory_arm([10, 11])
    ours, theirs = ([Validity(trained_length=n) for n in ns] for ns in ((40, 60), (20, 30)))
    assert length_shift(runs, ours, runs, theirs).ratio == pytest.approx(0.5)
    assert length_shift(runs, ours, runs, [Validity()] * 2).ratio is None
