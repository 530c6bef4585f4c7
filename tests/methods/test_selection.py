"""Rollout selection, prompt filtering and their random control, on cases worked by hand."""

from collections import Counter

import pytest

from rolloutbench.methods.knapsack import allocate
from rolloutbench.methods.random_control import Discards, RandomControl
from tests.scripts import method, run


def test_pods_keeps_the_extremes_and_normalises_over_them_alone():
    rewards = [5, 0, 4, 9, 6, 5, 10, 1]
    got = run(
        {"m": method("pods", oversample=2)}, [3], batch=1, size=4, reward=lambda p, s: rewards[s]
    )
    kept = {row["reward"]: row["advantage"] for row in got.rows(fate="trained")}
    deviation = ((25 + 16 + 16 + 25) / 3) ** 0.5
    assert kept == pytest.approx({r: (r - 5) / deviation for r in (0, 1, 9, 10)})
    assert got.tokens(fate="unselected") == 4 * 3


def test_pods_breaks_ties_at_random():
    got = run({"m": method("pods")}, [3] * 40, batch=40, size=2, reward=lambda p, s: 0)
    assert set(Counter(row["sample"] for row in got.rows(fate="trained"))) == set(range(8))


def test_dapo_adds_up_the_cost_of_its_refills():
    # Batches keep 1, 0 and 1 of their 2 groups.
    got = run(
        {"dapo": method("dapo")},
        [10] * 6,
        batch=2,
        size=4,
        reward=lambda prompt, sample: prompt in (0, 5) and sample == 0,
        pass_s=0.5,
    )
    assert [got.column(k) for k in ("rollout_s", "tokens", "trained_tokens")] == [[15], [240], [80]]
    assert got.prompts(fate="trained") == [0, 5]


@pytest.mark.parametrize(("top_up", "second"), [(1.25, 4), (None, 8)])
def test_dapo_tops_up_with_what_is_missing_over_the_share_that_it_kept(top_up, second):
    # Six of the first eight are kept: 1.25 x 2 / (6 / 8) is 3.3 groups.
    dapo = method("dapo", top_up=top_up)
    got = run({"m": dapo}, [5] * 16, batch=8, size=2, reward=lambda p, s: s and p > 1)
    assert (len(got.prompts(wave=2)), got.column("groups")) == (second, [8])


def test_dapo_stops_at_its_cap_with_the_cost_recorded():
    got = run({"dapo": method("dapo", max_batches=3)}, [10], batch=2, size=4, reward=lambda p, s: 0)
    assert [got.column(k) for k in ("waves", "groups", "tokens")] == [[3], [0], [240]]
    assert got.tokens(fate="dropped") == 240


def test_greso_tries_a_prompt_with_a_streak_of_z_with_probability_p_to_the_z():
    # The first 400 prompts are always solved, and the other 400 are always mixed.
    got = run(
        {"m": method("greso", rate=0)},
        [2] * 800,
        batch=50,
        size=2,
        steps=42,
        reward=lambda prompt, sample: prompt < 400 or sample,
    )
    tried = [set(got.prompts(visit=visit)) for visit in range(3)]
    assert tried[0] == set(range(800))
    assert tried[1] >= set(range(400, 800))
    twice, once = (set(range(400)) & tried[1]), (set(range(400)) - tried[1])
    assert len(twice) == pytest.approx(200, abs=30)
    assert len(twice & tried[2]) / len(twice) == pytest.approx(0.25, abs=0.09)
    assert len(once & tried[2]) / len(once) == pytest.approx(0.5, abs=0.1)  # a skip changes nothing


def test_greso_tries_less_of_the_kind_that_is_over_its_target():
    greso = method("greso", rate=0.1)
    run({"m": greso}, [2] * 4, batch=4, size=2, steps=3, reward=lambda prompt, sample: 1)
    assert greso._chance == pytest.approx({"easy": 0.3, "hard": 0.7})


@pytest.mark.parametrize(
    ("rates", "sizes"),
    [
        ((None, None), (8, 8)),
        ((1.0, 0.5, None), (2, 14, 8)),
        # At p = 0.5 five responses give a mixed group 15 times in 16, and the rest go to p = 0.
        ((0.5, 0.0, 0.0, 1.0), (5, 13, 12, 2)),
    ],
)
def test_knapsack_allocates_the_same_total(rates, sizes):
    assert allocate(rates, 8, 2, 128, 0.9) == sizes


def test_knapsack_finds_the_optimum_of_the_papers_objective():
    def value(p, n):
        return (1 - p**n - (1 - p) ** n) * p * (1 - p) ** 2

    best = max(range(2, 7), key=lambda n: value(0.125, n) + value(0.75, 8 - n))
    assert allocate((0.125, 0.75), 4, 2, 128, 0.9) == (best, 8 - best)


def test_knapsack_is_uniform_in_the_first_epoch():
    got = run(
        {"m": method("knapsack")}, [2, 2], batch=2, size=4, steps=2, reward=lambda p, s: p or s % 2
    )
    assert [len(got.rows(step=step, prompt_id=p)) for step in (1, 2) for p in (0, 1)] == [
        4,
        4,
        6,
        2,
    ]


def test_the_control_discards_the_same_count_at_each_stage_whatever_the_rewards():
    discards = Discards({1: 3}, {(1, 1): 2}, {(1, 1): 1}, {1: [0, 1, 2, 3, 0]})
    methods = {"m": method("selective-rollout", check_at=4), "control": RandomControl(discards)}
    got = run(methods, [9] * 20, batch=8, size=4, judge="control")
    assert got.column("skipped_prompts") == [3]
    assert (got.tokens(reason="stopped"), got.tokens(reason="filtered")) == (2 * 4 * 4, 4 * 9)
    assert len(got.rows(reason="passed_over")) == 6
