"""Verdicts against tuned GRPO and between sweeps, on arms whose costs a test writes down."""

import numpy as np
import pytest

from rolloutbench.analysis.decision import best_against_best, judge_fairly
from rolloutbench.analysis.study import Arm, make_study
from rolloutbench.record.schema import StudyInfo
from rolloutbench.report.json_output import as_json
from rolloutbench.report.summary import summarize
from tests.analysis.records import memory_run

CURVE = {step: 0.2 + step / 10 for step in range(5)}
JITTER = np.array([-1, 1, 0, -1, 1, 0])


def arm(name, cost, roles=(), methods=(), spread=0.01, devices=2):
    paces = np.broadcast_to(cost, 6) * np.exp(spread * JITTER) * (1 + np.arange(6) / 10)
    runs = (memory_run(pace, seed, CURVE, devices=devices) for seed, pace in enumerate(paces))
    return Arm(name, tuple(runs), roles, methods)


def study(arms, findings=()):
    texts = dict.fromkeys(("protocol", "title", "question", "workload", "command"), "it")
    lists = {"findings": list(findings), "method": [], "seeds": list(range(6)), "arms": []}
    return make_study(StudyInfo(**texts, **lists, settings={}), arms, quality=0.45)


@pytest.mark.parametrize(
    ("cost", "spread", "control", "verdict"),
    [
        (5, 0.01, 8, "cheaper than tuned GRPO"),
        (5, 0.01, 5, "no better than tuning"),
        (10, 0.01, 12, "no better than tuning"),
        (15, 0.01, 8, "costlier"),
        (9, 0.4, 12, "not yet decided"),
        (5, 0.3, 5.5, "not yet decided"),
    ],
)
def test_a_method_must_beat_the_tuned_baseline_and_the_controls(cost, spread, control, verdict):
    arms = [
        arm("baseline", 10, spread=0),
        arm("m", cost, ("method",), ("m",), spread),
        arm("larger-batch", control, ("plain",), spread=0),
        arm("fewer-devices", 4, ("plain",), devices=1),  # the cheapest, and no rival
    ]
    found = judge_fairly(study(arms, ["fair"]))
    assert (found.verdict, found.gain.ratio) == (verdict, pytest.approx(10 / cost))
    assert [each.gain.ratio for each in found.controls] == pytest.approx([10 / control, 5])


def test_a_sweep_is_judged_best_against_best():
    arms = [
        arm("baseline", 20, spread=0),
        arm("baseline rate=2", 10, ("sweep",), spread=0),
        arm("m rate=1", 30, ("sweep",), ("m",)),
        arm("m rate=2", 15, ("sweep",), ("m",)),
    ]
    summary = as_json(summarize(study(arms)))
    assert "against baseline rate=2: m rate=2 gains 0.67" in summary["verdict"]
    assert "costlier; from 4 runs" in summary["verdict"]
    assert summary["verdict"].endswith("the baseline was tuned.")


def test_the_seeds_that_picked_the_best_do_not_judge_it():
    lucky = arm("m rate=2", [2, 2, 10, 10, 10, 10], ("sweep",), ("m",), spread=0)
    best = best_against_best(study([arm("baseline", 10, spread=0), arm("m", 9, (), ("m",)), lucky]))
    (duel,) = best.best
    assert (duel.arm, best.picked_on, duel.gain.ratio) == (lucky.name, [0, 1], pytest.approx(1))
