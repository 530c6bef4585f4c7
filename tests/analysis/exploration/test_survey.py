import json
from collections import defaultdict
from itertools import combinations, product
from math import comb
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rolloutbench.analysis.exploration import ability, lucky
from rolloutbench.analysis.exploration.pass_at_k import pass_at
from rolloutbench.analysis.exploration.survey import explore
from rolloutbench.errors import InputError
from rolloutbench.importers import trace_order
from rolloutbench.report.json_output import as_json

DATA = Path(__file__).parents[4] / "shared" / "data"


def group(prompt, outcomes, step=1, **columns):
    """`outcomes` has 1, 0 or ? for each sample. A column is one value, or a list of one each."""
    return [
        {
            "prompt_id": prompt,
            "step": step,
            "sample": sample,
            "tokens": 10,
            "correct": {"1": True, "0": False, "?": None}[outcome],
            **{k: v[sample] if isinstance(v, list) else v for k, v in columns.items()},
        }
        for sample, outcome in enumerate(outcomes)
    ]


@pytest.fixture
def explored(tmp_path):
    def run(*groups, ks=()):
        rows = [row for each in groups for row in each]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "trace.parquet")
        return as_json(explore(tmp_path / "trace.parquet", ks))

    return run


def test_pass_at_k_is_the_share_of_all_draws_of_k_that_hold_a_success():
    for samples in range(1, 8):
        for successes in range(samples + 1):
            for k in range(1, samples + 1):
                draws = combinations([1] * successes + [0] * (samples - successes), k)
                found = pass_at(k, np.array([samples]), np.array([successes]))
                assert found[0] == pytest.approx(fmean(map(any, draws)), abs=1e-12)


def test_pass_at_k_holds_for_thousands_of_samples():
    expected = 1 - comb(9997, 1024) / comb(10_000, 1024)
    assert pass_at(1024, np.array([10_000]), np.array([3]))[0] == pytest.approx(expected)


def test_a_group_is_one_prompt_at_one_step_and_each_group_counts_once(explored):
    found = explored(group("a", "1000"), group("a", "1111", step=2), group("b", "00", step=2))
    assert found["pass_at_k"] == pytest.approx({"1": 1.25 / 3, "2": 1.5 / 3, "4": 1.0})
    assert found["groups_at_k"] == {"1": 3, "2": 3, "4": 2}
    assert [row["pass_at_k"]["1"] for row in found["by_step"]] == [0.25, 0.5]
    assert "too few samples and are left out: 1 for pass@4" in found["warnings"][0]


def test_zero_variance_groups_and_their_tokens_leave_out_groups_of_one(explored):
    found = explored(
        group("a", "11", tokens=5), group("b", "00", tokens=20), group("c", "10"), group("d", "1")
    )
    assert found["degenerate_share"] == pytest.approx(2 / 3)
    assert found["all_correct_share"] == found["all_wrong_share"] == pytest.approx(1 / 3)
    assert (found["degenerate_tokens"], found["degenerate_token_share"]) == (50, 50 / 80)


def test_graded_rewards_that_differ_have_variance_though_none_is_correct(explored):
    found = explored(group("a", "00", reward=[0.2, 0.6]), group("b", "00", reward=0.2))
    assert found["degenerate_share"] == 0.5


def test_a_trace_with_rewards_alone_is_told_what_counts_as_correct(explored):
    rows = [{"prompt_id": 1, "sample": n, "tokens": 4, "reward": n / 2} for n in range(4)]
    found = explored(rows)
    assert found["pass_at_k"]["1"] == 0.5
    assert found["warnings"][0].startswith("A reward of 1 or more counts as correct")
    assert explored([row | {"correct": True} for row in rows])["warnings"] == []


def test_entropy_is_per_token_and_responses_are_distinct_within_their_group(explored):
    found = explored(
        group("a", "110", logprob=[-1.0, -5.0, None], digest=[7, 7, 8], finish="stop"),
        group("b", "1?", logprob=-3.0, digest=7, finish=["stop", "abort"]),
    )
    assert found["entropy"] == pytest.approx(12 / 40)
    assert found["distinct_share"] == 3 / 4
    assert found["differing_pairs"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("size", [2, 6])
def test_the_share_of_pairs_that_differ_does_not_depend_on_the_groups_size(explored, size):
    """Every way in which a policy with two equally likely responses can fill a group."""
    ways = enumerate(product((1, 2), repeat=size))
    found = explored(*(group(prompt, "0" * size, digest=list(way)) for prompt, way in ways))
    assert (found["differing_pairs"], found["group_size"]) == (0.5, size)
    assert found["distinct_share"] == pytest.approx((2 - 2 / 2**size) / size)


def test_an_unscored_response_is_no_failure_and_its_bias_is_named(explored):
    found = explored(group("a", "11??"), group("b", "????"), group("c", "10"))
    assert found["pass_at_k"] == {"1": 0.75, "2": 1.0}
    assert found["warnings"][0].startswith("2 of 3 groups have a response that was cut off")


def test_what_a_trace_does_not_say_is_null(explored):
    found = explored([{"prompt_id": 1, "sample": sample, "tokens": 4} for sample in (0, 1)])
    unknown = ("degenerate_share", "degenerate_tokens", "entropy", "distinct_share", "lucky")
    assert [found[key] for key in (*unknown, "lucky_groups", "ability")] == [None] * 7
    assert (found["pass_at_k"], found["by_step"], found["tokens"]) == ({}, [], 8)
    assert "pass@k is unknown" in found["warnings"][0]


def test_a_k_beyond_the_samples_is_refused_and_any_within_them_is_given(explored):
    assert explored(group("a", "10000"), ks=[3])["pass_at_k"] == {"3": pytest.approx(0.6)}
    with pytest.raises(InputError, match=r"too few samples for pass@8.*choose k up to 5"):
        explored(group("a", "10000"), ks=[1, 8])


def test_a_lucky_success_is_followed_by_its_fate_and_the_prompts_later_rate(explored):
    passed_over = ["unselected", "trained", "trained", "trained"]
    found = explored(
        group("hard", "0000", step=1, fate="trained"),
        group("hard", "1000", step=2, fate="trained"),
        group("hard", "1110", step=3, fate="trained"),
        group("wasted", "1000", step=1, fate=passed_over),
        group("wasted", "0000", step=3, fate="trained"),
        group("easy", "1111", step=1, fate="trained"),
        group("easy", "1000", step=2, fate="trained"),
        group("late", "0001", step=3, fate="outstanding"),
    )["lucky"]
    keys = ("prompt_id", "step", "outcome", "pass_rate_until", "pass_rate_after")
    assert [tuple(event[key] for key in keys) for event in found["events"]] == [
        ("wasted", 1, "discarded", 0.25, 0.0),
        ("hard", 2, "trained", 0.125, 0.75),
        ("late", 3, "outstanding", 0.25, None),
    ]
    assert found["discarded_share"] == pytest.approx(1 / 3)


def test_without_fates_no_lucky_success_is_said_to_be_trained_or_discarded(explored):
    found = explored(group("a", "1000"))["lucky"]
    assert (found["discarded_share"], found["events"][0]["outcome"]) == (None, "unknown")


def test_prompts_are_new_lost_kept_or_unsolved_between_their_first_and_last_visit(explored):
    visits = {"new": "00 11 01", "lost": "10 00", "kept": "10 11", "never": "00 00", "once": "11"}
    explored_visits = explored(
        *(
            group(prompt, outcomes, step)
            for prompt, each in visits.items()
            for step, outcomes in enumerate(each.split())
        )
    )
    assert [tuple(row.values()) for row in explored_visits["changed_prompts"]] == [
        ("trace", "lost", "lost", 0, 1, 2, 1, 0, 2),
        ("trace", "new", "new", 0, 0, 2, 2, 1, 2),
    ]
    found = explored_visits["ability"]
    assert [found[key] for key in ("prompts", "new", "lost", "kept", "unsolved")] == [4, 1, 1, 1, 1]
    assert found["by_chance"] == 1  # a lone success is as likely to fall late as early, twice


def test_more_samples_at_the_end_do_not_pass_for_new_ability(explored):
    found = explored(group("a", "00", step=1), group("a", "10000000", step=2))["ability"]
    assert (found["k"], found["new"]) == (2, 0.25)


def test_an_unchanged_policy_gains_and_loses_about_what_chance_predicts(explored):
    draws = np.random.default_rng(0).random((2000, 2, 4)) < 0.15
    found = explored(
        *(
            group(prompt, "".join(map(str, row.astype(int))), step)
            for prompt, rows in enumerate(draws)
            for step, row in enumerate(rows)
        )
    )["ability"]
    expected = 2000 * 0.85**4 * (1 - 0.85**4)
    assert [found[k] for k in ("new", "lost", "by_chance")] == pytest.approx([expected] * 3, 0.1)


def test_neither_the_order_of_rows_nor_the_size_of_parts_changes_an_answer(explored, monkeypatch):
    random = np.random.default_rng(1)
    monkeypatch.setattr(lucky, "MAX_EVENTS", 10)
    monkeypatch.setattr(ability, "MAX_LISTED", 5)
    rows = [
        row
        for prompt in range(40)
        for step in random.choice(9, 3, replace=False).tolist()
        for row in group(
            f"p{prompt}",
            random.choice(list("0001?"), random.integers(1, 10)),
            step,
            logprob=-float(prompt),
            digest=random.choice(list("abc"), 9).tolist(),
            fate=str(random.choice(["trained", "dropped"])),
        )
    ]
    whole = explored(rows)
    monkeypatch.setattr(trace_order, "PART_ROWS", 50)
    dealt = explored([rows[index] for index in random.permutation(len(rows))])

    def rounded(found):
        return json.loads(json.dumps(found), parse_float=lambda text: round(float(text), 8))

    assert rounded(dealt) == rounded(whole)
    assert len(whole["lucky"]["events"]) == 10 < whole["lucky"]["count"]
    assert len(whole["changed_prompts"]) == 5


@pytest.mark.skipif(not DATA.exists(), reason="needs the shared data")
def test_a_real_trace_of_28_models_gives_its_known_figures():
    name = "traces/reasoning_models_eval.csv"
    known = json.loads((DATA / "expected.json").read_text())[name]
    found = as_json(explore(DATA / name))
    assert [found[key] for key in ("rollouts", "groups", "tokens", "degenerate_groups")] == [
        known[key] for key in ("rows", "groups", "sum_tokens", "zero_variance_groups")
    ]
    assert len(found["runs"]) == known["models"]
    outcomes = defaultdict(list)
    for line in (DATA / name).read_text().splitlines()[1:]:
        model, prompt, *_, correct = line.split(",")
        outcomes[model, prompt].append(correct == "1")
    for k in (1, 2, 4):
        means = [fmean(map(any, combinations(g, k))) for g in outcomes.values() if len(g) >= k]
        assert found["pass_at_k"][str(k)] == pytest.approx(fmean(means))
