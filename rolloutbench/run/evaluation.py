"""Scores saved snapshots on the held-out prompts, once training is over."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rolloutbench import seeds
from rolloutbench.config import Workload
from rolloutbench.ports import ManagedCluster, Request
from rolloutbench.run import sampler
from rolloutbench.types import Prompt


def evaluate(
    cluster: ManagedCluster,
    workload: Workload,
    prompts: Sequence[Prompt],
    seed: int,
    step: int,
    snapshot: Path | None,
) -> dict[str, Any]:
    """One row of the `evals` table.

    All arms and steps of a seed draw on the same streams, so that equal weights score equally and
    a difference in quality is a difference in weights.
    """
    samples, temperature = workload.train.eval_samples, workload.train.eval_temperature
    groups = [
        [
            Request(
                index * samples + sample,
                prompt.tokens,
                seeds.stream(seed, "eval", prompt.id, sample),
                workload.rollout.max_new_tokens,
                workload.rollout.temperature if temperature is None else temperature,
            )
            for sample in range(samples)
        ]
        for index, prompt in enumerate(prompts)
    ]
    cluster.restore(snapshot)
    chunks = sampler.generate(cluster, groups)
    responses = [(prompts[id // samples], chunks[id].tokens) for id in range(len(chunks))]
    rewards = np.reshape(sampler.score(cluster, responses), (-1, samples))
    means = rewards.mean(axis=1)
    error = float(means.std(ddof=1) / np.sqrt(len(means))) if len(means) > 1 else None
    return {
        "step": step,
        "quality": float(means.mean()),
        "standard_error": error,
        "prompts": len(prompts),
        "samples": samples,
        "correct_by_prompt": (rewards >= 1).sum(axis=1).tolist(),
    }
