"""What must hold for any two plain tables."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolloutbench.analysis.arms import Reading
from rolloutbench.analysis.gains import compare
from rolloutbench.errors import InputError
from rolloutbench.importers.load import load_runs
from rolloutbench.report.answers import compare_arms
from rolloutbench.report.json_output import as_json
from tests.analysis.tables import write_table

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
STEP = st.tuples(st.floats(0.1, 1000), st.integers(1, 10**6), st.floats(0, 1))


@st.composite
def arms(draw, reaching=True):
    rows, devices = [], draw(st.integers(1, 64))
    for seed in range(3):
        steps = draw(st.lists(STEP, min_size=2, max_size=5))
        rows.append({"seed": seed, "step": 0, "quality": 0.0})
        for step, (seconds, tokens, quality) in enumerate(steps, start=1):
            last = reaching and step == len(steps)
            row = {"seed": seed, "step": step, "step_s": seconds, "rollout_s": seconds / (1 + step)}
            rows.append(row | {"tokens": tokens, "devices": devices, "quality": last + quality})
    return rows


def gains(baseline, candidate):
    with tempfile.TemporaryDirectory() as folder:
        runs = [load_runs(write_table(Path(folder) / "t.csv", t)) for t in (baseline, candidate)]
    return {name: (g.ratio, g.low, g.high) for name, g in compare(*runs, 0.6).gains.items()}


def close(found):
    return {name: tuple(v and pytest.approx(v) for v in gain) for name, gain in found.items()}


@seeded
@given(arms(), arms())
def test_the_levers_multiply_to_the_total(baseline, candidate):
    found = gains(baseline, candidate)
    assert found["algorithmic"][0] * found["system"][0] == pytest.approx(found["to_quality"][0])


@seeded
@given(arms(reaching=False), arms())
def test_swapping_the_arms_inverts_every_gain_and_its_interval(baseline, candidate):
    inverted = {
        name: tuple(value and 1 / value for value in (ratio, high, low))
        for name, (ratio, low, high) in gains(baseline, candidate).items()
    }
    assert gains(candidate, baseline) == close(inverted)


@seeded
@given(arms(), arms(reaching=False), st.randoms(use_true_random=False))
def test_row_order_and_units_change_nothing(baseline, candidate, random):
    scales = {"step_s": 1000, "rollout_s": 1000, "tokens": 7, "devices": 2}

    def disguised(rows):
        rows = [{key: value * scales.get(key, 1) for key, value in row.items()} for row in rows]
        return random.sample(rows, len(rows))

    assert gains(disguised(baseline), disguised(candidate)) == close(gains(baseline, candidate))


AMOUNT = st.sampled_from([None, 0, 1e-300, 1e-9, 0.5, 1, 3, 1e15])
ODD_ROW = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1),
        "step": st.integers(0, 8),
        "step_s": AMOUNT,
        "rollout_s": AMOUNT,
        "tokens": AMOUNT,
        "devices": st.sampled_from([None, 8]),
        "quality": AMOUNT | st.floats(-1, 1),
    }
)
ODD_TABLE = st.lists(ODD_ROW, min_size=1, max_size=24)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(seeded, max_examples=120)
@given(ODD_TABLE, ODD_TABLE, st.sampled_from([None, 0, 0.5, 2]))
def test_any_table_gets_strict_json_or_a_message(baseline, candidate, quality):
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            write_table(Path(folder) / f"{n}.csv", t) for n, t in enumerate((baseline, candidate))
        ]
        try:
            summary = as_json(compare_arms(paths, Reading(quality)))
        except InputError as error:
            assert folder in str(error)
        else:
            assert "nan" not in json.dumps(summary, allow_nan=False).lower().split()
