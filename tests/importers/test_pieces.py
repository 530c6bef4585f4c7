import json

import pytest

from rolloutbench.importers.load import load_runs
from tests.importers.logs import console, events, file_logger, history, state, steady


@pytest.mark.parametrize("container", [console, events, file_logger, history])
def test_a_restart_shows_what_was_spent_and_the_surviving_path(shown, container):
    run = shown(container(steady([1, 2, 3, 4, 3, 4, 5], {5: 0.9})), quality=0.9)
    assert (run["steps"], run["train_seconds"], run["surviving_seconds"]) == (5, 70, 50)
    assert run["cost_to_quality"]["seconds"] == 70
    assert "70 s were spent, 50 s of them on the surviving path" in run["warnings"]


def test_a_log_that_starts_in_mid_run_has_no_cost_to_quality(shown):
    run = shown(console(steady([1001, 1002], {1002: 0.9})), quality=0.9)
    assert (run["train_seconds"], run["cost_to_quality"]["seconds"]) == (20, None)


def test_a_count_that_starts_again_is_a_new_run_unless_the_user_says_otherwise(save):
    path = save(console(steady([1, 2, 3]) + steady([0, 1, 2], {0: 0.1}, seconds=5)))
    assert [(run.name, run.train_seconds) for run in load_runs(path)] == [
        ("train/run-1", 30),
        ("train/run-2", 10),
    ]
    assert [run.train_seconds for run in load_runs(f"{path}::*run-2")] == [10]
    assert [run.train_seconds for run in load_runs(path, about=["one_run=true"])] == [40]


@pytest.mark.parametrize(("container", "name"), [(console, "{}.log"), (events, "e.tfevents.{}")])
def test_a_run_resumed_in_another_file_is_one_run(save, container, name):
    save(container(steady([1, 2, 3, 4])), name.format(1))
    folder = save(container(steady([3, 4, 5], {5: 0.9})), name.format(2)).parent
    (run,) = load_runs(folder)
    assert (run.evaluations[0].seconds, run.steps.surviving_seconds) == (70, 50)


def test_each_seeds_parts_find_each_other(save):
    for seed in (1, 2):
        save(console(steady([1, 2], seconds=seed)), f"seed{seed}-a.log")
        folder = save(console(steady([3], seconds=seed)), f"seed{seed}-b.log").parent
    assert [(run.seed, run.train_seconds) for run in load_runs(folder)] == [(1, 3), (2, 6)]


def test_one_run_that_two_loggers_wrote_is_not_two_replicates(save):
    save(events(steady([1, 2, 3], seconds=10.1)), "tb/events.out.tfevents.1")
    folder = save(console(steady([1, 2], seconds=10.1))).parent
    assert [run.steps.count for run in load_runs(folder)] == [3]


def test_of_a_trainers_checkpoints_the_last_counts(save, tmp_path):
    rows = [(step, {"step_time": 2.0 + step}) for step in (1, 2, 3)]
    for last in (2, 3):
        save(state(rows[:last]), f"out/checkpoint-{last}/trainer_state.json")
    assert [(run.name, run.train_seconds) for run in load_runs(tmp_path)] == [("out", 12)]


def test_a_line_that_is_printed_twice_is_no_restart(shown):
    assert shown(console(steady([1, 1, 2, 2])))["train_seconds"] == 20


def test_a_first_evaluation_that_is_logged_late_starts_no_new_run(shown):
    run = shown(console(steady([1, 2, 0, 3], {0: 0.2, 3: 0.9})), quality=0.9)
    assert (run["quality"]["first"], run["cost_to_quality"]["seconds"]) == (0.2, 30)


def test_json_lines_of_several_seeds_are_told_apart_as_a_tables_are(save):
    rows = [
        {"seed": seed, "step": step, "timing_s/step": 10 * seed}
        for step in (1, 2, 3)
        for seed in (1, 2)
    ]
    runs = load_runs(save("\n".join(map(json.dumps, rows)), "all.jsonl"))
    assert [(run.seed, run.train_seconds) for run in runs] == [(1, 30), (2, 60)]


def test_a_progress_bar_that_runs_into_a_line_leaves_its_last_value(shown):
    bar = "Training Progress:  50%|#####| 1/2 [00:10<00:10, 10.0s/it]\n"
    log = console(steady([1, 2], {1: 0.2, 2: 0.9}))
    assert shown(log.replace("\n", bar)) == shown(log)


@pytest.mark.parametrize("name", ["org:sums", "sums:7b"])
def test_a_data_sets_name_may_hold_a_colon(shown, name):
    assert shown(console(steady([1], {1: 0.2})).replace("sums", name))["quality"]["final"] == 0.2


@pytest.mark.parametrize("stump", ["0.", "9e-", "np.float64(0.3"])
def test_a_score_that_is_cut_short_is_not_the_final_quality(shown, stump):
    run = shown(console(steady([1, 2], {1: 0.2, 2: 0.9})).replace("0.9\n", stump))
    assert (run["train_seconds"], run["quality"]["final"]) == (20, 0.2)
