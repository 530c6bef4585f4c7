import pyarrow as pa
import pytest

from rolloutbench.record.schema import HOST
from rolloutbench.record.spans import busy_seconds


@pytest.mark.parametrize(
    ("spans", "busy_s"),
    [
        ([(0, 0, 20), (0, 40, 60), (0, 90, 100)], 50),
        ([(0, 10, 30), (0, 0, 20)], 30),
        ([(0, 0, 50), (0, 10, 20), (0, 30, 40)], 50),
        ([(0, 0, 20), (1, 10, 30), (HOST, 0, 100)], 40),
        ([(0, -5, 10), (0, 95, 130)], 15),
    ],
)
def test_busy_time_is_the_union_of_each_workers_spans_within_the_run(spans, busy_s):
    rows = [{"worker": w, "phase": "rollout", "start_s": a, "end_s": b} for w, a, b in spans]
    assert busy_seconds(pa.Table.from_pylist(rows), 100)["rollout"] == busy_s
