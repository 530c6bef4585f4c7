"""Scheduling and partial rollout, on cases worked by hand."""

import pytest

from rolloutbench.methods.makespan import PassTime
from rolloutbench.types import Work
from tests.scripts import method, run

ADDITIVE = {"pass_s": 1e-12, "row_s": 1.0}


def sieve(**params):
    return {"tailsieve": method("tailsieve", **params)}


def test_tailsieve_cuts_off_the_slowest_group_and_redoes_it_from_scratch_in_the_tail_pool():
    fixed = sieve(adapt_groups=False, adapt_replicas=False)
    got = run(fixed, [4, 30, 5, 6, 40], batch=2, steps=2, devices=2)
    assert got.prompts(step=1, fate="trained") == [0, 2]
    (cut,) = got.rows(step=1, fate="restarted")
    assert (cut["prompt_id"], cut["tokens"]) == (1, 5)
    (redone,) = got.rows(pool="tail")
    assert (redone["prompt_id"], redone["restart"], redone["tokens"]) == (1, 1, 30)
    assert (redone["replica"], redone["first_version"]) == (0, 1)
    # The bulk is cut off at its own time, and the step ends with the tail.
    assert [(r["prompt_id"], r["tokens"], r["replica"]) for r in got.rows(pool="bulk")] == [
        (4, 6, 1),
        (3, 6, 1),
    ]
    assert got.column("rollout_s") == [5, 30]


def test_tailsieve_gives_the_tail_deeper_drafts_at_the_same_mean_depth():
    got = run({**sieve(), "h": method("history-draft")}, [4, 30, 5], batch=2, steps=2, devices=2)
    depths = {row["pool"]: row["draft_depth"] for row in got.rollouts}
    assert depths == {"all": 4, "tail": 5, "bulk": 3}


@pytest.mark.parametrize("first", [1, 8])
def test_tailsieve_moves_q_until_the_pools_end_together(first):
    # With additive time and like groups, one replica of four should take a quarter of the batch.
    controls = sieve(tail_groups=first, tail_replicas=1, adapt_replicas=False)
    got = run(controls, [10] * 64, batch=16, steps=40, devices=4, **ADDITIVE)
    assert len(got.rows(step=2, pool="tail")) == first
    assert len(got.rows(step=40, pool="tail")) in (4, 5)
    assert got.column("groups") == [16] * 40


def test_tailsieve_returns_to_uniform_routing_where_there_is_no_tail_and_drops_no_prompt():
    got = run(sieve(), [10] * 500, batch=8, steps=20, devices=2, **ADDITIVE)
    assert {row["pool"] for row in got.rows(step=2)} == {"tail", "bulk"}
    assert {row["pool"] for row in got.rows(step=20)} == {"all"}
    assert got.prompts(fate="trained") == list(range(160))


@pytest.mark.parametrize("first", [0, 4])
def test_tailsieve_settles_on_one_tail_replica_for_one_long_group(first):
    # A pass costs 1 + its batch. The long group takes 60 s alone, as do two others on each of the
    # seven remaining replicas; any other split puts 80 s or more on some replica.
    controls = sieve(tail_groups=1, tail_replicas=first, adapt_groups=False)
    got = run(controls, ([30] + [20] * 13) * 44, batch=14, steps=40, devices=8, row_s=1)
    assert got.column("rollout_s")[1] >= 80
    assert got.column("rollout_s")[-2:] == [60, 60]
    assert {row["replica"] for row in got.rows(step=40, pool="bulk")} == set(range(1, 8))


def test_pass_time_is_recovered_from_stretches_of_decoding():
    model = PassTime(memory=0.8)
    stretches = [(Work(passes=p, rows=r), 2 * p + 0.25 * r) for p, r in [(3, 90), (10, 20), (5, 5)]]
    model.observe([*stretches, (Work(passes=1, rows=1, prefills=1), 99.0)])
    assert (model.a, model.c) == pytest.approx((2, 0.25))
    assert model.pool([[4, 8], [6], [2]], replicas=2) == pytest.approx(2 * 8 + 0.25 * 14)


def test_lpt_gives_grahams_seven_once_it_has_seen_the_lengths():
    got = run({"lpt": method("lpt")}, [30, 20, 30, 20, 20], batch=5, steps=2, devices=2, **ADDITIVE)
    assert got.column("rollout_s") == [80, 70]


def test_rollpacker_makes_one_long_round_of_what_four_short_ones_left():
    lengths = [[3, 4, 5, 9, 2], 3, 3, 3, 50] * 5
    got = run({"m": method("rollpacker")}, lengths, batch=4, size=4, steps=5)
    assert got.column("rollout_s") == [5, 5, 5, 5, 50]
    assert got.prompts(step=5) == [4, 9, 14, 19]
    assert len(got.rows(step=5)) == 16
    assert [row["sample"] for row in got.rows(prompt_id=0, fate="trained")] == [0, 1, 2, 4]
    assert [(r["sample"], r["tokens"]) for r in got.rows(prompt_id=0, reason="outrun")] == [(3, 5)]


def test_seer_probes_first_and_then_runs_the_longest_first():
    # One slot: three probes take 2 + 9 + 5 s, and then the siblings go 9, 5, 2.
    seer = {"seer": method("seer", concurrency=1, chunk=100)}
    order = []
    got = run(seer, [2, 9, 5], batch=3, size=2, body=lambda p, s: order.append((p, s)) or 7)
    assert order == [(0, 0), (1, 0), (2, 0), (1, 1), (2, 1), (0, 1)]
    assert got.column("rollout_s") == [32]


def test_seer_moves_a_response_to_an_idle_replica_at_the_end_of_a_chunk():
    # Responses alternate over the replicas, which leaves both long ones on replica 0.
    got = run({"seer": method("seer", chunk=10)}, [50, 2, 50, 2], batch=4, devices=2, **ADDITIVE)
    assert {row["replica"] for row in got.rows(tokens=50)} == {0, 1}
    assert (got.column("rollout_s"), got.column("reprefill_tokens")) == ([20 + 40], [2 + 10])


def test_april_resumes_a_paused_response_within_its_first_budget():
    got = run({"april": method("april")}, [7, 50, 9], batch=1, steps=2, cap=10)
    (resumed,) = got.rows(prompt_id=1)
    assert (resumed["step"], resumed["tokens"], resumed["finish"]) == (2, 10, "length")
    assert (got.column("rollout_s"), got.column("reprefill_tokens")) == ([7, 3], [0, 2 + 7])


def test_a_response_paused_exactly_at_the_cap_is_truncated_and_still_scored():
    got = run({"april": method("april")}, [10, 50, 9], batch=1, steps=2, cap=10)
    (resumed,) = got.rows(prompt_id=1)
    assert (resumed["fate"], resumed["tokens"], resumed["finish"]) == ("trained", 10, "length")
    assert resumed["reward"] is not None
    assert got.column("rollout_s") == [10, 0]


def test_a_resumed_response_has_a_logprob_and_a_version_for_every_token():
    got = run({"april": method("april")}, [3, 5, 9], batch=1, steps=2)
    (sample,) = got.updates[1][0]
    assert (len(sample.response), len(sample.logprobs), sample.weight) == (5, 5, 1 / 5)
    assert (got.steps[1]["trained_tokens"], got.steps[1]["mean_lag"]) == (5, pytest.approx(3 / 5))


def test_april_starts_a_group_afresh_once_it_is_too_old():
    got = run({"april": method("april", max_age=2)}, [90] + [3] * 9, batch=1, steps=4)
    assert [(r["tokens"], r["reason"]) for r in got.rows(prompt_id=0, restart=0)] == [
        (9, "too_old")
    ]
    assert got.tokens(prompt_id=0, restart=1) == 3


def test_selective_rollout_stops_the_group_that_began_alike():
    stopper = {"m": method("selective-rollout", check_at=5)}
    got = run(stopper, [20, 12], batch=2, size=3, body=lambda prompt, sample: 7 + prompt * sample)
    assert (got.tokens(reason="stopped"), got.tokens(fate="trained")) == (3 * 5, 3 * 12)
    assert (got.column("rollout_s"), got.column("groups")) == ([12], [1])


def test_history_draft_does_nothing_at_first_and_then_takes_five_tokens_a_pass():
    got = run({"m": method("history-draft", min_match=1)}, [5], batch=1, steps=2)
    assert (got.column("rollout_s"), got.column("draft_tokens")) == ([5, 1], [0, 4])


def test_model_draft_drafts_from_the_first_step():
    got = run({"m": method("model-draft", depth=3)}, [12], batch=1)
    assert (got.column("rollout_s"), got.column("draft_tokens")) == ([3], [9])
