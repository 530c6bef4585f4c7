"""Pipeline decoupling and resource-aware execution, on cases worked by hand."""

from itertools import pairwise

import pytest
import torch

from rolloutbench.errors import InputError
from rolloutbench.methods import Market, Offer, View
from rolloutbench.weights import weights_of
from rolloutbench.workers.quantize import Quantizer
from tests.scripts import method, run
from tests.toys import toy_model


@pytest.mark.parametrize(("update_s", "steady_s"), [(6, 10), (14, 14)])
def test_one_step_off_takes_the_longer_stage_and_lags_by_one(update_s, steady_s):
    got = run({"m": method("one-step-off")}, [10], batch=1, steps=4, devices=2, update_s=update_s)
    assert got.column("step_s") == [10 + update_s, steady_s, steady_s, steady_s]
    assert got.column("max_lag") == got.column("mean_lag") == [0, 1, 1, 1]
    assert all(row["first_version"] == row["last_version"] for row in got.rollouts)


def test_one_step_off_needs_two_devices():
    with pytest.raises(InputError, match="--clock virtual"):
        run({"m": method("one-step-off")}, [10], batch=1)


@pytest.mark.parametrize(("name", "reprefill"), [("areal", 2 + 5), ("pipeline-rl", 0)])
def test_weights_that_land_mid_response_split_its_versions(name, reprefill):
    # Prompt 0 ends at 3 s and its update at 4.5 s; prompt 1 has 5 tokens at the next pass.
    got = run({"m": method(name, bound=1)}, [3, 8], batch=1, steps=2, devices=2, update_s=1.5)
    (long,) = got.rows(prompt_id=1)
    assert (long["first_version"], long["last_version"], long["tokens"]) == (0, 1, 8)
    assert got.column("mean_lag") == [0, 5 / 8]
    assert sum(got.column("reprefill_tokens")) == reprefill


def test_pipeline_rl_holds_the_batch_constant():
    got = run({"m": method("pipeline-rl", concurrency=2)}, [4], batch=2, steps=3, devices=2)
    assert got.column("step_s") == [4, 4, 4]
    wide = run({"m": method("areal")}, [4], batch=2, steps=3, devices=2)
    assert wide.column("step_s") == [4, 0, 0]


def test_areal_trains_on_what_has_finished_but_never_past_the_bound():
    # Prompt 0 is overtaken twice, and then the learner must wait for it.
    got = run({"m": method("areal", bound=2)}, [50, 3, 4, 3, 3], batch=1, steps=4, devices=2)
    assert [got.prompts(step=step, fate="trained") for step in (1, 2, 3)] == [[1], [2], [0]]
    assert max(got.column("max_lag")) == 2


@pytest.mark.parametrize("name", ["areal", "pipeline-rl"])
def test_at_bound_zero_nothing_lags_or_overlaps(name):
    got = run({"m": method(name, bound=0)}, [10], batch=1, steps=3, devices=2, update_s=6)
    assert (got.column("max_lag"), got.column("step_s")) == ([0] * 3, [16] * 3)


@pytest.mark.parametrize(("token_s", "learners"), [(0.1, 1), (3.0, 3), (0.8, 2)])
def test_replan_moves_devices_to_the_stage_with_more_work(token_s, learners):
    # Generation is 120 device-seconds a step, and the update is 156 x token_s.
    costs = {"pass_s": 1e-9, "row_s": 1, "update_token_s": token_s}
    got = run({"m": method("replan")}, [10], batch=12, steps=10, devices=4, **costs)
    assert (got.steps[0]["learners"], got.steps[-1]["learners"]) == (2, learners)
    assert got.activations["m"] == abs(learners - 2)
    assert got.tokens(fate="trained") == sum(got.column("tokens")) == 1200


def test_a_device_that_turns_learner_hands_over_its_running_responses():
    methods = {"a": method("areal", bound=2), "r": method("replan")}
    got = run(methods, [10, 95, 30], batch=6, steps=14, devices=4, update_token_s=2)
    assert got.steps[-1]["learners"] == 3
    assert {row["tokens"] for row in got.rows(fate="trained")} == {10, 95, 30}
    for worker in range(4):
        spans = sorted((s["start_s"], s["end_s"]) for s in got.spans if s["worker"] == worker)
        assert all(a[1] <= b[0] + 1e-9 for a, b in pairwise(spans))


def test_areal_hex_buys_cheap_bandwidth_to_generate_and_compute_to_learn():
    # For 8, four `wide` generate and two `fast` learn, both at 1/4 a token. No mix is quicker.
    offers = (Offer("fast", 2, 0, 1, 0.5), Offer("wide", 1, 0, 1, 4))
    view = View(0, 1, 8, 8, 100, 256, ("fast",) * 4, 4, Market(offers, budget=8))
    plan = method("areal-hex").plan(view)
    assert (plan.fleet, plan.learners) == (("wide",) * 4 + ("fast",) * 2, (4, 5))


def test_quantized_weights_take_few_values_in_each_row_and_leave_the_head_alone():
    model = toy_model()
    weights = {name: tensor.clone() for name, tensor in weights_of(model).items()}
    name = "model.layers.0.mlp.up_proj.weight"
    weights[name][0] = torch.tensor([3.0, 1.4, -1.6, 0.2] * 8)
    rounded = Quantizer(model)(weights, bits=3)
    assert rounded[name][0, :4].tolist() == [3, 1, -2, 0]
    assert max(len(row.unique()) for row in rounded[name]) <= 7
    assert rounded["lm_head.weight"] is weights["lm_head.weight"]


@pytest.mark.parametrize("name", ["areal", "pipeline-rl", "one-step-off"])
def test_groups_that_april_cuts_off_are_resumed_before_they_grow_too_old(name):
    # No response is three times as long as another, so none need outlive its bound.
    lengths = [6 + 5 * prompt % 11 for prompt in range(64)]
    methods = {name: method(name), "april": method("april")}
    got = run(methods, lengths, batch=4, steps=24, devices=2, row_s=0.2, optimizer_s=1)
    assert got.activations["april"] > 24
    assert got.tokens(reason="too_old") < 0.1 * got.tokens()
