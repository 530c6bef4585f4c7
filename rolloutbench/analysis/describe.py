"""One run as the JSON that `show` and summary.json hold."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from rolloutbench.analysis.cost import (
    Crossing,
    Currency,
    find_crossing,
    interpolate,
    lasting_crossing,
    met_before_training,
    near_miss,
    relapse,
    spent,
)
from rolloutbench.analysis.phases import device_phase_seconds, phase_seconds, rollout_share
from rolloutbench.analysis.run import Evaluation, Lengths, Run
from rolloutbench.analysis.scales import why_incomparable
from rolloutbench.types import Fate


def describe_run(run: Run, quality: float | None = None) -> dict[str, Any]:
    """`quality` defaults to the run's own target."""
    quality = run.target if quality is None else quality
    crossing = find_crossing(run, quality)
    lasting = lasting_crossing(run, quality)
    curve = [evaluation.quality for evaluation in run.evaluations]
    return {
        "name": run.name,
        "seed": run.seed,
        "mode": run.mode.value,
        "hardware": run.setup.hardware,
        "finished": run.finished,
        "timing_reliable": run.timing_reliable,
        "steps": run.steps.count if run.steps.seconds is not None or run.steps.count else None,
        "devices": run.devices,
        "train_seconds": run.train_seconds,
        "wall_seconds": run.wall_seconds,
        "surviving_seconds": run.steps.surviving_seconds,
        "checkpoint_seconds": run.checkpoint_s,
        "eval_seconds": run.eval_s,
        "startup_seconds": run.startup_s,
        "warmup_seconds": run.warmup_s,
        "overlapped": run.overlapped,
        "rollout_share": rollout_share(run),
        "phases": phase_seconds(run),
        "device_phases": device_phase_seconds(run),
        "tokens": {
            "generated": run.generated_tokens,
            **{fate.value: run.fates[fate] if run.fates else None for fate in Fate},
        },
        "side_tokens": dict(run.side_tokens),
        "lengths": _lengths(run.lengths) if run.lengths else None,
        "quality": {
            "metric": run.metric,
            "first": curve[0] if curve else None,
            "best": max(curve, default=None),
            "final": curve[-1] if curve else None,
        },
        "cost_to_quality": {
            "target": quality,
            "reached": None if crossing is None else crossing.at is not None,
            **_spent(run, crossing.at if crossing else None),
            "before": _spent(run, crossing.before) if crossing and crossing.before else None,
            "interpolated": _interpolated(
                run, lasting if lasting and lasting.at else crossing, quality
            ),
            "lasting": lasting and lasting.at is not None,
        },
        "activations": None if run.activations is None else dict(run.activations),
        "audit": _audit(run),
        "warnings": [*run.warnings, *_warnings(run, quality)],
    }


def _spent(run: Run, evaluation: Evaluation | None) -> dict[str, float | None]:
    return {
        "step": evaluation.step if evaluation else None,
        **{currency.value: spent(run, evaluation, currency) for currency in Currency},
        "wall_seconds": evaluation.wall_seconds if evaluation else None,
    }


def _interpolated(
    run: Run, crossing: Crossing | None, quality: float | None
) -> dict[str, float | None]:
    def at(key: str) -> float | None:
        if crossing is None or quality is None:
            return None
        return interpolate(crossing, quality, lambda each: _spent(run, each)[key])

    return {key: at(key) for key in _spent(run, None)}


def _audit(run: Run) -> dict[str, Any] | None:
    if run.audit is None:
        return None
    processed, seconds = run.steps.processed, run.train_seconds
    rate = sum(processed.tolist()) / seconds if processed is not None and seconds else None
    return asdict(run.audit) | {"processed_per_s": rate}


def _lengths(lengths: Lengths) -> dict[str, float | None]:
    tokens = lengths.tokens
    return {
        "responses": len(tokens),
        "min": int(tokens.min()),
        "median": float(np.median(tokens)),
        "mean": float(tokens.mean()),
        "p99": float(np.quantile(tokens, 0.99)),
        "max": int(tokens.max()),
        "coefficient_of_variation": lengths.variation,
        "truncated_share": lengths.truncated / len(tokens),
        "aborted_share": lengths.aborted / len(tokens),
    }


def _warnings(run: Run, quality: float | None) -> Iterator[str]:
    if not run.timing_reliable:
        yield "The timing is unreliable."
    for method, count in (run.activations or {}).items():
        if run.finished and count == 0:
            yield f"{method} is inert: it never acted in this run."
    if quality is not None and not run.evaluations:
        yield f"There is no evaluation, so the cost to quality {quality:g} is unknown."
    if quality is not None and (reason := why_incomparable([[run]])):
        yield f"C(q) says nothing here: {reason}."
    elif last := relapse(run, quality):
        yield f"It reaches quality {quality:g} and then falls, to end at {last.quality:.3f}."
    if met_before_training(run, quality):
        yield f"Quality {quality:g} is met before training, so its cost is 0."
    if close := near_miss(run, quality):
        error = "standard error" if close.standard_error else "estimated standard error"
        place = f"{close.seconds:,.0f} s" if close.step is None else f"step {close.step}"
        yield (
            f"Quality {quality:g} is within one {error} of the evaluation at {place} "
            f"({close.quality:.3f}), so noise may decide C(q)."
        )
