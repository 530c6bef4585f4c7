import json

import pytest

from rolloutbench.analysis.describe import describe_run
from rolloutbench.importers.load import load_runs
from rolloutbench.report.json_output import as_json


@pytest.fixture
def save(tmp_path):
    def call(content, name="train.log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return call


@pytest.fixture
def shown(save):
    """A log's one run, as `show --json` gives it, but with its warnings as one text."""

    def call(content, name="train.log", quality=None, **options):
        (run,) = load_runs(save(content, name), **options)
        found = json.loads(json.dumps(as_json(describe_run(run, quality)), allow_nan=False))
        return found | {"warnings": " ".join(found["warnings"])}

    return call
