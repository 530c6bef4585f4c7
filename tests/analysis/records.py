"""Synthetic records and runs whose every number is chosen by the test."""

import numpy as np

from rolloutbench.record.run import Evaluation, Run, Steps
from rolloutbench.record.schema import (
    HOST,
    STUDY_FILE,
    ArmInfo,
    MethodInfo,
    Provenance,
    RunInfo,
    Status,
    StudyInfo,
)
from rolloutbench.record.store import RunWriter, write_model
from rolloutbench.types import Mode, Phase

HARDWARE = "2 cores of a test CPU"
SHARES = {"rollout": 0.6, "reward": 0.05, "update": 0.25, "sync": 0.05, "other": 0.05}


def memory_run(step_s, seed=0, curve=(), steps=4, tokens=100, shares=SHARES, **fields):
    """A run of equal steps. `curve` maps a step to its quality."""
    seconds = np.full(steps, float(step_s))
    phases = {Phase(phase): seconds * share for phase, share in shares.items()}
    return Run(
        **{"name": f"seed-{seed}", "mode": Mode.MEASURED, "devices": 2, **fields},
        seed=seed,
        steps=Steps(np.arange(1, steps + 1), seconds, phases, np.full(steps, tokens)),
        evaluations=tuple(Evaluation(q, k, k * step_s, k * tokens) for k, q in dict(curve).items()),
    )


def memory_arm(paces, **fields):
    return [memory_run(step_s, seed, **fields) for seed, step_s in enumerate(paces)]


def start_run(folder, arm="baseline", seed=0, activations=None, **fields):
    defaults = {
        "name": f"{arm}/seed-{seed}",
        "mode": Mode.MEASURED,
        "methods": [MethodInfo(name=name) for name in activations or {}],
        "overlapped": False,
        "devices": ["cpu", "cpu"],
        "engine": "torch",
        "cluster": "local",
        "workload": "toy",
        "config": {"model": "toy", "train": {"target_quality": 0.7}, "prices": {"cpu": 180.0}},
        "quality_metric": "accuracy",
        "provenance": Provenance(
            versions={"rolloutbench": "0.1.0"},
            commit="abc1234",
            platform="Linux",
            hardware=HARDWARE,
            cores=2,
            load=0.0,
            started_at="2026-01-01T00:00:00Z",
            data_digest="d",
        ),
        "startup_s": 7.0,
        "warmup_s": 3.0,
    }
    info = RunInfo(arm=arm, seed=seed, activations=activations or {}, **defaults | fields)
    return RunWriter(folder, info)


def step_tables(step, step_s, seed=0):
    """16 tokens: 3 and 5 trained, 8 truncated and dropped. Worker 1 only generates, for half."""
    start = (step - 1) * step_s
    spans = [
        (0, "rollout", 0, 0.6),
        (1, "rollout", 0, 0.3),
        (HOST, "reward", 0.6, 0.65),
        (0, "update", 0.65, 0.9),
        (0, "sync", 0.9, 0.95),
    ]
    responses = [(3, "stop", "trained"), (5, "stop", "trained"), (8, "length", "dropped")]
    row = {"step": step, "start_s": start, "step_s": step_s, "checkpoint_s": 0.5, "tokens": 16}
    return {
        "steps": [row | {f"{p}_s": s * step_s for p, s in SHARES.items()} | {"reward": step / 10}],
        "spans": [
            {"worker": w, "phase": p, "start_s": start + a * step_s, "end_s": start + b * step_s}
            for w, p, a, b in spans
        ],
        "rollouts": [
            {"step": step, "tokens": n, "finish": finish, "fate": fate, "digest": seed * 100 + n}
            for n, finish, fate in responses
        ],
    }


def write_run(folder, step_s=10.0, curve=(0.3, 0.5, 0.6, 0.8, 0.9), drift=(), **fields):
    """A complete run, evaluated before training and after every step."""
    writer = start_run(folder, **fields)
    for step in range(1, len(curve)):
        writer.append(step_tables(step, step_s, writer.info.seed))
    writer.compact()
    evals = [{"step": k, "quality": q, "standard_error": 0.01} for k, q in enumerate(curve)]
    writer.write("evals", [row | {"prompts": 200} for row in evals])
    if drift:
        writer.write("drift", drift)
    writer.update(status=Status.COMPLETE, eval_s=20.0)
    return folder


def drift_row(drift, accepted, rejections, pool="main", refreshed=False, **fields):
    counts = {"accepted_draft_tokens": accepted, "rejections": rejections}
    rest = {"draft_tokens": 200, "tokens": 300, "passes": 200, "kl": drift / 100}
    return {"drift": drift, "pool": pool, "refreshed": refreshed, **counts, **rest, **fields}


def write_records(folder, arms, findings=(), command="rolloutbench run speedup"):
    """A study. Each arm has `paces`, one for each seed, `roles`, and any field of write_run."""
    infos = []
    for index, (name, spec) in enumerate(arms.items()):
        fields = {key: value for key, value in spec.items() if key not in ("paces", "roles")}
        methods, roles = list(spec.get("activations", {})), spec.get("roles", [])
        infos.append(ArmInfo(name=name, folder=f"arm-{index}", methods=methods, roles=roles))
        for seed, step_s in enumerate(spec["paces"]):
            write_run(
                folder / f"arm-{index}" / f"seed-{seed}", step_s, arm=name, seed=seed, **fields
            )
    info = StudyInfo(
        protocol="speedup",
        title="Speedup",
        question="Is it faster?",
        findings=list(findings),
        method=[],
        workload="toy",
        seeds=list(range(max(len(spec["paces"]) for spec in arms.values()))),
        arms=infos,
        command=command,
        settings={},
    )
    write_model(folder / STUDY_FILE, info)
    return folder
