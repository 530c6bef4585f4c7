"""The `spans` table as arrays, and the time that it covers."""

import numpy as np
import pyarrow as pa

from rolloutbench.record.run import Floats
from rolloutbench.record.schema import HOST
from rolloutbench.types import Phase


def merge_spans(starts: Floats, ends: Floats, gap_s: float = 0.0) -> tuple[Floats, Floats]:
    """The union of spans, in order. Spans at most `gap_s` apart become one."""
    if not len(starts):
        return starts, ends
    order = np.argsort(starts)
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    breaks = starts[1:] > reach[:-1] + gap_s
    return starts[np.r_[True, breaks]], reach[np.r_[breaks, True]]


def span_columns(spans: pa.Table) -> tuple[np.ndarray, np.ndarray, Floats, Floats]:
    """Worker, phase, start and end."""
    return (
        np.array(spans["worker"].to_pylist(), np.int64),
        np.array(spans["phase"].to_pylist(), str),
        np.array(spans["start_s"].to_pylist(), np.float64),
        np.array(spans["end_s"].to_pylist(), np.float64),
    )


def busy_seconds(spans: pa.Table, train_seconds: float) -> dict[Phase, float]:
    """Device-seconds by phase. A moment in two phases on one worker goes to the earlier phase."""
    workers, phases, starts, ends = span_columns(spans)
    starts, ends = starts.clip(0, train_seconds), ends.clip(0, train_seconds)
    busy = dict.fromkeys(Phase, 0.0)
    for worker in set(workers.tolist()) - {HOST}:
        taken, counted = np.zeros(len(workers), bool), 0.0
        for phase in Phase:
            taken |= (workers == worker) & (phases == phase.value)
            begun, ended = merge_spans(starts[taken], ends[taken])
            covered = float((ended - begun).sum())
            busy[phase] += covered - counted
            counted = covered
    return busy
