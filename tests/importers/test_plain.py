import gzip

import pandas as pd
import pytest

from rolloutbench.analysis.describe import describe_run
from rolloutbench.errors import InputError
from rolloutbench.importers.load import load_runs
from rolloutbench.report.json_output import as_json
from tests.analysis.tables import write_arm

CLEAN = """step,step_s,rollout_s,update_s,tokens,devices,quality
0,,,,,,0.2
1,10,6,3,100,8,
2,12,7,4,110,8,0.5
3,8,5,2,90,8,0.7
"""


@pytest.fixture
def read(tmp_path):
    def described(text, quality=0.5, **options):
        (tmp_path / "t.csv").write_text(text)
        (run,) = load_runs(tmp_path / "t.csv", **options)
        return as_json(describe_run(run, quality))

    return described


def said(run):
    return " ".join(run["warnings"])


def test_a_table_gives_its_totals_and_leaves_the_rest_unknown(read):
    run = read(CLEAN)
    assert (run["mode"], run["steps"], run["train_seconds"]) == ("imported", 3, 30)
    assert run["phases"] == {"rollout": 18, "reward": None, "update": 9, "sync": None, "other": 3}
    assert run["rollout_share"] == 0.6
    assert (run["tokens"]["generated"], run["tokens"]["trained"]) == (300, None)
    assert run["device_phases"]["idle"] is None
    cost = run["cost_to_quality"]
    keys = ("step", "seconds", "device_seconds", "tokens", "money")
    assert [cost[key] for key in keys] == [2, 22, 176, 210, None]
    assert (cost["before"]["step"], cost["before"]["seconds"]) == (0, 0)


def test_only_step_and_its_time_are_needed(read):
    run = read("step,step_s\n1,4\n2,6\n")
    assert (run["train_seconds"], run["rollout_share"], run["devices"]) == (10, None, None)
    assert set(run["phases"].values()) == {None}
    assert run["cost_to_quality"]["reached"] is None and "no evaluation" in said(run)
    assert read("step,step_s\n1,4\n", devices=4)["devices"] == 4


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.tsv", lambda frame, path: frame.to_csv(path, sep="\t")),
        ("t.csv", lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="utf-16")),
        ("t.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("t.parquet", lambda frame, path: frame.to_parquet(path)),
        ("t.csv.gz", lambda frame, path: path.write_bytes(gzip.compress(CLEAN.encode()))),
        ("t.csv", lambda frame, path: frame.iloc[[2, 0, 3, 1]].to_csv(path, index=False)),
    ],
)
def test_every_format_and_row_order_reads_alike(tmp_path, read, name, save):
    expected = read(CLEAN)
    save(pd.read_csv(tmp_path / "t.csv"), tmp_path / name)
    (run,) = load_runs(tmp_path / name)
    assert as_json(describe_run(run, 0.5)) == expected


def test_repeated_steps_count_in_the_cost_beside_the_surviving_path(read):
    rows = "".join(f"{step},10,{step / 10}\n" for step in (1, 2, 3, 4, 3, 4, 5))
    run = read("step,step_s,quality\n" + rows)
    assert (run["steps"], run["train_seconds"], run["surviving_seconds"]) == (5, 70, 50)
    assert run["cost_to_quality"]["seconds"] == 70
    assert "repeated" in said(run)
    assert read("step,step_s,quality\n" + rows, 0.4)["cost_to_quality"]["seconds"] == 40


def test_an_evaluation_in_a_row_of_its_own_is_no_repeat(read):
    run = read("step,step_s,quality\n1,10,\n2,,0.6\n2,10,\n3,10,\n")
    assert (run["train_seconds"], run["cost_to_quality"]["seconds"]) == (30, 20)
    assert run["warnings"] == []


@pytest.mark.parametrize(
    "rows", ["1001,10,0.4\n1002,10,0.6\n", "1,10,0.1\n3,10,0.6\n", "1,10,0.1\n2,,\n3,10,0.6\n"]
)
def test_the_cost_is_unknown_after_steps_that_have_no_time(read, rows):
    run = read("step,step_s,quality\n" + rows)
    assert (run["cost_to_quality"]["reached"], run["cost_to_quality"]["seconds"]) == (True, None)
    assert "C(q) is unknown" in said(run)


def test_a_timed_step_zero_is_paid_for(read):
    run = read("step,step_s,quality\n0,10,0.6\n1,10,0.7\n")
    assert (run["steps"], run["cost_to_quality"]["seconds"]) == (2, 10)
    assert "before training" not in said(run)


def test_rows_logged_every_ten_steps_stand_for_all_of_them(read):
    run = read("step,step_s,tokens\n10,2,100\n20,2,100\n30,2,100\n")
    assert (run["steps"], run["train_seconds"], run["tokens"]["generated"]) == (30, 60, 3000)
    assert "estimates" in said(run)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("step,step_s,tokens\n1,2,1000\n2,2,2000\n3,2,3000\n", "running total"),
        ("step,step_s,rollout_s,update_s\n1,30,6,4\n", "take it out of step_s"),
        ("step,step_s,rolout_s\n1,30,6\n", "not used: rolout_s"),
        ("step,step_s,devices\n1,2,8\n2,2,16\n", "varies from 8 to 16"),
    ],
)
def test_a_doubtful_column_gets_a_warning(read, text, warning):
    assert warning in said(read(text))


@pytest.mark.parametrize("rows", ["1,10,6,3\n2,10,9,4\n", "1,10,6,\n2,10,,4\n"])
def test_phases_that_exceed_the_step_or_have_gaps_are_unknown(read, rows):
    run = read("step,step_s,rollout_s,update_s\n" + rows)
    assert (run["train_seconds"], run["rollout_share"]) == (20, None)
    assert "row 3" in said(run)


def test_another_column_can_stand_for_quality(read):
    run = read("step,step_s,quality,Reward\n1,10,0.1,0.9\n", metric="reward")
    assert run["quality"]["final"] == 0.9 and "not held-out" in said(run)
    with pytest.raises(InputError, match='did you mean "quality"'):
        read(CLEAN, metric="qualty")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,step_s\n1,10\n2,-1\n", 'row 3: step_s is "-1"'),
        ("step,step_s\n1,fast\n", 'row 2: step_s is "fast"'),
        ("step,step_s\n1,inf\n", 'row 2: step_s is "inf"'),
        ("step,step_s\n1,1e308\n", "row 2: step_s"),
        ("step,step_s,rollout_s\n1,10,-2\n", 'row 2: rollout_s is "-2"'),
        ("step,step_s\n1.5,10\n", "row 2: step .* whole number"),
        ("step,step_s\n,10\n", "row 2: step is empty"),
        ("step,step_s,devices\n1,10,0\n", "row 2: devices"),
        ("step,step_s,seed\n1,10,0\n2,10,\n", "row 3: seed is empty"),
        ("run,step,step_s\nx,1,10\nx,2,10\nTotal,3,20\n", "row 4: is a row of totals"),
        ("step,seconds\n1,10\n", 'no column "step_s"'),
        ("step,step_s\n", "no row"),
        ("step,step_s\n1,0\n", "empty or 0 in every row"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(read, text, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read(text)


def test_a_name_that_is_typed_in_another_case_is_the_same_run(read):
    assert read("run,step,step_s\nMine,1,10\nmine.,2,10\n")["train_seconds"] == 20


def test_runs_come_from_seeds_labels_and_files_and_are_picked_by_name(tmp_path):
    write_arm(tmp_path / "a.csv", [10, 11])
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "b.csv").write_text("run,seed,step,step_s\nx,0,1,5\nx2,0,1,6\n")
    (tmp_path / "notes.md").write_text("not a table")

    def names(suffix):
        return [run.name for run in load_runs(f"{tmp_path}{suffix}")]

    assert names("") == ["a/seed-0", "a/seed-1", "x/seed-0", "x2/seed-0"]
    assert names("::*-1") == ["a/seed-1"]
    assert names("/more/b.csv::x") == ["x/seed-0"]
