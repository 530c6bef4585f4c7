from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from rolloutbench.analysis.claims.judge import judge
from rolloutbench.errors import InputError
from rolloutbench.record.run import Evaluation, Setup
from rolloutbench.record.schema import MethodInfo
from rolloutbench.types import Mode
from tests.analysis.claims.simulate import claim
from tests.analysis.records import memory_arm

OURS, THEIRS = [100, 104, 96, 101, 99, 98], [50, 53, 47, 52, 49, 48]
LEARNS, QUICK, STUCK = {0: 0.1, 3: 0.5, 4: 0.9}, {0: 0.1, 1: 0.9}, {0: 0.1, 4: 0.2}
TO_QUALITY = claim("to_quality", quality=0.8)


def judged(claimed=None, n=6, ours=None, **theirs):
    arms = memory_arm(OURS[:n], **ours or {}), memory_arm(THEIRS[:n], **theirs)
    return judge(claimed or claim(), *arms)


def says(outcome, verdict, words):
    return outcome.verdict == verdict and words in " ".join(outcome.reasons)


def scored(paces, qualities, error=None, digests=(None,) * 6):
    return [
        replace(run, evaluations=(Evaluation(q, 4, standard_error=error),), samples_digest=digest)
        for run, q, digest in zip(memory_arm(paces), qualities, digests, strict=True)
    ]


@pytest.mark.parametrize("claims", [1, 5])
def test_the_verdict_turns_at_one_sided_bounds_that_share_alpha(claims):
    def bound(side):
        test = stats.ttest_rel(np.log(OURS), np.log(THEIRS), alternative=side)
        return np.exp(test.confidence_interval(1 - 0.05 / claims))

    low, high = bound("greater")[0], bound("less")[1]
    verdicts = [
        judge(claim(at_least=level), memory_arm(OURS), memory_arm(THEIRS), claims).verdict
        for level in (low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6)
    ]
    assert verdicts == ["pass", "inconclusive", "inconclusive", "fail"]


def test_seeds_needed_agree_with_the_noncentral_t():
    logs = np.log(OURS) - np.log(THEIRS)
    effect = (logs.mean() - np.log(1.98)) / logs.std(ddof=1)
    powers = {
        n: stats.nct.sf(stats.t.ppf(0.95, n - 1), n - 1, effect * n**0.5) for n in range(2, 200)
    }
    outcome = judged(claim(at_least=1.98))
    assert outcome.seeds_needed == pytest.approx(min(n for n in powers if powers[n] >= 0.8), abs=1)
    assert says(outcome, "inconclusive", f"about {outcome.seeds_needed} seeds")


@pytest.mark.parametrize("at_least", [1.2, 5])
def test_one_seed_decides_nothing(at_least):
    outcome = judged(claim(at_least=at_least), n=1)
    assert says(outcome, "inconclusive", "at least 6 seeds")
    assert (outcome.gain.ratio, outcome.seeds_needed) == (pytest.approx(2), None)


def test_copies_of_one_run_decide_nothing():
    outcome = judge(claim(), memory_arm([10] * 6), memory_arm([5] * 6))
    assert says(outcome, "inconclusive", "one distinct run")


def test_an_exact_ratio_reaches_its_own_value_with_a_warning():
    outcome = judge(claim(at_least=3), memory_arm(OURS), memory_arm([s / 3 for s in OURS]))
    assert outcome.verdict == "pass"
    assert "allow for no noise" in outcome.warnings[0]


def test_a_method_that_never_acts_fails_whatever_the_clock_says():
    assert says(judged(activations={"mine": 0}), "fail", "mine never acted")
    assert says(judged(ours={"activations": {"mine": 0}}), "inconclusive", "baseline's mine")


def test_unreliable_timing_decides_only_a_claim_about_tokens():
    for level in (1.2, 5):
        assert says(judged(claim(at_least=level), timing_reliable=False), "inconclusive", "unrel")
    tokens = claim("algorithmic", quality=0.8)
    outcome = judged(tokens, ours={"curve": LEARNS}, curve=QUICK, timing_reliable=False)
    assert outcome.verdict == "pass"


def test_a_run_that_did_not_finish_keeps_the_rest_from_passing():
    *done, last = memory_arm(THEIRS)
    outcome = judge(claim(), memory_arm(OURS), [*done, replace(last, finished=False)])
    assert says(outcome, "inconclusive", "1 did not finish")
    assert says(judged(finished=False), "inconclusive", "6 did not finish")


@pytest.mark.parametrize(
    ("claimed", "theirs", "cause"),
    [
        (claim("rollout"), {"overlapped": True}, "only a wait"),
        (claim("rollout"), {"shares": {}}, "times its rollout phase"),
        (claim("device_seconds"), {"devices": None}, "counts its devices"),
        (claim("money"), {}, "price"),
        (TO_QUALITY, {}, "not every run was evaluated"),
        (TO_QUALITY, {"curve": {0: 0.85, 4: 0.9}}, "met before training"),
        (claim("system", quality=0.8), {"curve": STUCK}, "only 6 of 12 runs reach"),
        (claim(max_quality_loss=0.1), {}, "not every run was evaluated"),
    ],
)
def test_what_is_unknown_is_inconclusive_and_says_why(claimed, theirs, cause):
    assert says(judged(claimed, ours={"curve": LEARNS}, **theirs), "inconclusive", cause)


def test_five_pairs_decide_when_only_one_arm_reaches_the_target():
    assert says(judged(TO_QUALITY, 5, {"curve": STUCK}, curve=QUICK), "pass", "0 of 5 baseline")
    assert judged(TO_QUALITY, 5, {"curve": QUICK}, curve=STUCK).verdict == "fail"
    fewer = judged(TO_QUALITY, 4, {"curve": STUCK}, curve=QUICK)
    assert fewer.verdict == "inconclusive" and fewer.seeds_needed >= 5


def test_more_seeds_are_not_advised_where_they_cannot_help():
    both_miss = judged(TO_QUALITY, ours={"curve": STUCK}, curve=STUCK)
    assert says(both_miss, "inconclusive", "train for longer")
    coarse = judged(TO_QUALITY, ours={"curve": QUICK}, curve=QUICK)
    assert says(coarse, "inconclusive", "evaluate more often")
    assert both_miss.seeds_needed is coarse.seeds_needed is None


def test_quality_loss_is_bounded_by_the_paired_differences():
    ours, theirs = [0.80, 0.70, 0.90, 0.60, 0.75, 0.85], [0.78, 0.69, 0.87, 0.59, 0.72, 0.83]
    outcomes = [
        judge(claim(max_quality_loss=limit), scored(OURS, ours), scored(THEIRS, theirs))
        for limit in (0.03, 0.022, 0.01)
    ]
    assert [outcome.verdict for outcome in outcomes] == ["pass", "inconclusive", "fail"]
    loss, expected = (
        outcomes[0].quality_loss,
        stats.ttest_rel(ours, theirs).confidence_interval(0.9),
    )
    assert (loss.mean, loss.low, loss.high) == pytest.approx((0.02, *expected))


def test_a_failed_quality_outranks_an_inconclusive_gain():
    both = claim(at_least=2, max_quality_loss=0.01)
    outcome = judge(both, scored(OURS, [0.8] * 6), scored(THEIRS, [0.5] * 6))
    assert says(outcome, "fail", "quality loss") and outcome.seeds_needed is None


@pytest.mark.parametrize(("digests", "verdict"), [("abcdef", "pass"), ("uvwxyz", "inconclusive")])
def test_tied_scores_show_no_loss_only_where_the_responses_were_the_same(digests, verdict):
    ours, theirs = scored(OURS, [0.5] * 6, 0.1, "abcdef"), scored(THEIRS, [0.5] * 6, 0.1, digests)
    assert judge(claim(max_quality_loss=0.02), ours, theirs).verdict == verdict


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        ({"samples_digest": "same"}, "same responses"),
        ({"metric": "reward"}, "different metrics"),
        ({"setup": Setup(settings={"data_digest": "b"})}, "their data or their reward"),
    ],
)
def test_learning_that_is_repeated_or_scored_otherwise_decides_only_speed(theirs, cause):
    ours = {"curve": LEARNS, "metric": "accuracy", "setup": Setup(settings={"data_digest": "a"})}
    for claimed in (TO_QUALITY, claim(max_quality_loss=0.1)):
        assert says(judged(claimed, 6, ours, curve=QUICK, **theirs), "inconclusive", cause)
    assert judged(claim(), 6, ours, curve=QUICK, **theirs).verdict == "pass"


def test_mixed_modes_mixed_arms_and_a_missing_target_are_mistakes():
    with pytest.raises(InputError, match=r"emulated.*measured"):
        judged(mode=Mode.EMULATED)
    with pytest.raises(InputError, match="add quality"):
        judged(claim("to_quality"), ours={"curve": LEARNS}, curve=QUICK)
    plain = memory_arm(OURS, setup=Setup(methods=()))
    other = memory_arm(THEIRS, setup=Setup(methods=(MethodInfo(name="pods"),)))
    with pytest.raises(InputError, match="candidate holds runs of different methods"):
        judge(claim(), plain, plain + other)
