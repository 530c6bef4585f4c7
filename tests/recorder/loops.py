"""A loop whose every duration the test chooses."""

from rolloutbench.analysis.describe import describe_run
from rolloutbench.importers.load import load_runs
from rolloutbench.report.json_output import as_json


def take_step(recorder, time, rollout=6, update=4, **counts):
    for name, seconds in (("rollout", rollout), ("update", update)):
        with recorder.phase(name):
            time.spend(seconds)
    recorder.end_step(**counts)


def shown(folder, quality=None, metric=None):
    (run,) = load_runs(folder, metric)
    return as_json(describe_run(run, quality))


def warned(run, words):
    return any(words in warning for warning in run["warnings"])
