"""Claims that are false, on tables that make them look true."""

import json

import pytest

from tests.analysis.tables import write_table

SEEDS = range(6)


def rising(step):
    return 0.2 + step / 50


def table(path, pace, quality=rising, steps=20, every=5, first=1, column="quality"):
    """`steps` is a count, or one for each seed. The other functions take a step, from 1."""
    rows = []
    for seed in SEEDS:
        jitter = 1 + ((seed + len(path.name)) % 3 - 1) / 100 + seed / 1000
        for step in range(1, (steps if isinstance(steps, int) else steps[seed]) + 1):
            row = {"seed": seed, "step": step + first - 1, "step_s": pace(step) * jitter}
            rows.append(row | ({} if step % every else {column: quality(step) * jitter}))
    return write_table(path, rows)


@pytest.fixture
def judged(cli, tmp_path):
    """Gives the claim as `check` judged it, and what `compare` says of the same two tables."""

    def call(baseline, candidate, **keys):
        paths = [
            table(tmp_path / "base.csv", **baseline),
            table(tmp_path / "cheap.csv", **candidate),
        ]
        keys = {"name": "it", "baseline": "base.csv", "candidate": "cheap.csv", **keys}
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        (tmp_path / "claims.toml").write_text("\n".join(["[[claim]]", *lines]))
        (claim,) = json.loads(cli("check", tmp_path / "claims.toml", "--json")[1])["claims"]
        flags = [f"--{key}={keys[key]}" for key in ("quality", "metric", "crossing") if key in keys]
        return claim, json.loads(cli("compare", *paths, *flags, "--json")[1])

    return call


def steady(seconds, **more):
    return {"pace": lambda step: seconds, **more}


def quick_at_first(step):
    return 4 if step <= 4 else 12.5  # 216 s for 20 steps, against the baseline's 200


def test_a_crashed_seed_does_not_cut_every_run_to_its_length(judged):
    crashed = {"pace": quick_at_first, "steps": [20, 20, 4, 20, 20, 20]}
    claim, compared = judged(steady(10), crashed, gain="step", at_least=1.5)
    assert claim["verdict"] == "fail"
    assert compared["gains"]["step"]["ratio"] == pytest.approx(200 / 216, rel=0.01)
    assert (compared["gains"]["step"]["n"], compared["gains"]["step"]["interval"]) == (
        5,
        "paired t",
    )
    assert any("ends after 4 of 20 steps" in warning for warning in compared["warnings"])


@pytest.mark.parametrize("steps", [4, [4, 4, 20, 4, 20, 4], [12, 12, 20, 12, 20, 12]])
def test_an_arm_that_crashed_in_most_seeds_decides_nothing(judged, steps):
    crashed = {"pace": quick_at_first, "steps": steps}
    claim, compared = judged(steady(10), crashed, gain="step", at_least=1.5)
    assert (claim["verdict"], compared["gains"]["step"]["low"]) == ("inconclusive", None)
    assert "is cheaper" not in compared["verdict"]


def test_a_loss_in_quality_is_taken_at_the_last_step_where_both_were_evaluated(judged):
    slow_learner = steady(5, quality=lambda step: 0.2 + step / 100, steps=40)
    claim, _ = judged(steady(10), slow_learner, gain="step", at_least=1.5, max_quality_loss=0.05)
    assert (claim["verdict"], claim["quality_loss"]["mean"]) == (
        "fail",
        pytest.approx(0.2, abs=0.01),
    )


def test_arms_that_share_no_late_evaluation_have_no_known_loss(judged):
    limits = {"gain": "step", "at_least": 1.5, "max_quality_loss": 0.05}
    claim, _ = judged(steady(10, every=7), steady(5, every=9), **limits)
    assert (claim["verdict"], claim["quality_loss"]["mean"]) == ("inconclusive", None)


@pytest.mark.parametrize("firsts", [(1, 0), (0, 1)])
def test_logs_that_count_from_0_and_from_1_are_both_charged_their_slow_first_step(judged, firsts):
    arms = ({"pace": lambda step: 50 if step == 1 else 10, "first": first} for first in firsts)
    claim, compared = judged(*arms, gain="step", at_least=1.1, max_quality_loss=0.05)
    assert claim["verdict"] == "fail"
    assert claim["quality_loss"]["mean"] == pytest.approx(0, abs=0.002)
    assert compared["gains"]["step"]["ratio"] == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize(
    "keys", [{"gain": "to_quality", "quality": 0.5}, {"gain": "step", "max_quality_loss": 0.01}]
)
def test_per_cent_is_not_compared_with_a_fraction(judged, keys):
    per_cent = steady(5, quality=lambda step: 100 * rising(step / 2))
    claim, compared = judged(steady(10), per_cent, at_least=1.5, **keys)
    assert claim["verdict"] == "inconclusive" and "different scales" in claim["reasons"][0]
    assert compared["gains"]["to_quality"]["ratio"] is None
    assert "different scales" in compared["verdict"]


def test_a_reward_that_climbs_past_1_from_the_same_start_is_still_compared(judged):
    quick = steady(10, quality=lambda step: 0.2 + step**2 / 100, every=1)
    claim, _ = judged(steady(10, every=1), quick, gain="to_quality", quality=0.5, at_least=2)
    assert claim["verdict"] == "pass"


@pytest.mark.parametrize(
    ("column", "baseline"),
    [("val_loss", lambda step: 0.9), ("quality", lambda step: 1 - step / 40)],
)
@pytest.mark.parametrize(
    "keys", [{"gain": "to_quality", "quality": 0.4}, {"gain": "step", "max_quality_loss": 0.01}]
)
def test_a_loss_is_known_by_its_name_or_its_fall_and_is_not_taken_for_a_score(
    judged, column, baseline, keys
):
    ours = steady(10, quality=baseline, column=column)
    theirs = steady(5, quality=lambda step: 0.95, column=column)
    claim, compared = judged(ours, theirs, at_least=1.5, metric=column, **keys)
    assert claim["verdict"] == "inconclusive" and "lower is better" in claim["reasons"][0]
    assert compared["gains"]["to_quality"]["ratio"] is None


@pytest.mark.parametrize(("crossing", "passes"), [("interpolated", False), ("first", True)])
def test_runs_that_cross_and_collapse_pass_only_under_the_first_crossing(judged, crossing, passes):
    brittle = steady(4, quality=lambda step: rising(step) if step < 18 else 0.05, every=1)
    keys = {"gain": "to_quality", "quality": 0.45, "at_least": 1.5, "crossing": crossing}
    claim, compared = judged(steady(10, every=1), brittle, **keys)
    assert (claim["verdict"] == "pass", "is cheaper in cost to" in compared["verdict"]) == (
        passes,
    ) * 2
    assert compared["reached"]["candidate"] == [6 * passes, 6]
    assert "unknown whether the baseline was tuned" in compared["verdict"]


@pytest.mark.parametrize(
    "curve",
    [
        [0.2, 0.65, 0.5, 0.6, 0.3, 0.35, 0.1],
        [0.1, 0.62, *[0.1] * 17, 0.62],
        [0.2, 0.4, 0.55, 0.7, *[float("nan")] * 16],
    ],
    ids=["ragged", "a lucky score", "diverged"],
)
def test_a_crossing_that_does_not_hold_is_no_win(judged, curve):
    brittle = steady(10, quality=lambda step: curve[step - 1], steps=len(curve), every=1)
    ours = steady(10, quality=lambda step: 0.2 + step / 30, every=1)
    claim, compared = judged(ours, brittle, gain="to_quality", quality=0.6, at_least=1.5)
    assert claim["verdict"] != "pass" and "is cheaper in cost to" not in compared["verdict"]


def test_a_collapse_after_the_last_common_evaluation_is_not_overlooked(judged):
    brittle = steady(
        5, quality=lambda step: rising(step) if step <= 20 else 0.02, steps=29, every=4
    )
    limits = {"gain": "step", "at_least": 1.5, "max_quality_loss": 0.05}
    claim, _ = judged(steady(10, steps=29, every=10), brittle, **limits)
    assert claim["verdict"] == "inconclusive" and "falls after" in claim["reasons"][0]


def test_one_curve_that_is_evaluated_more_often_is_no_gain(judged):
    def stalling(step):
        return min(0.61, 0.2 + 0.035 * step) + max(0, step - 20) / 50

    arms = (steady(10, quality=stalling, steps=40, every=every) for every in (10, 1))
    assert judged(*arms, gain="to_quality", quality=0.6, at_least=1.3)[0]["verdict"] != "pass"


def test_a_log_that_begins_later_is_not_alone_in_being_charged_a_first_step(judged):
    arms = ({"pace": lambda step: 50 if step == 1 else 10, "first": first} for first in (2, 1))
    _, compared = judged(*arms, gain="step", at_least=1.1)
    assert compared["gains"]["step"]["ratio"] == pytest.approx(1, abs=0.002)


def test_where_check_decides_and_compare_does_not_each_says_why(cli, tmp_path):
    # The log ratios have t = 2.3, between the one-sided 2.02 and the two-sided 2.57.
    for name, logs in (("a", [0] * 6), ("b", [-0.203, -0.003] * 3)):
        paces = [(10 + seed) * 2.718281828**log for seed, log in enumerate(logs)]
        write_table(
            tmp_path / f"{name}.csv",
            [{"seed": k, "step": 1, "step_s": s} for k, s in enumerate(paces)],
        )
    claim = 'name = "it"\nbaseline = "a.csv"\ncandidate = "b.csv"\ngain = "step"\nat_least = 1'
    (tmp_path / "claims.toml").write_text(f"[[claim]]\n{claim}")
    code, out, _ = cli("check", tmp_path / "claims.toml")
    assert code == 0 and "two-sided" in out
    compared = json.loads(cli("compare", tmp_path / "a.csv", tmp_path / "b.csv", "--json")[1])
    assert "`check` would pass" in compared["advice"] and compared["seeds_needed"] > 6
