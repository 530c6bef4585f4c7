"""pass@k on a recorded run's held-out prompts, which no method chooses or cuts off."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rolloutbench.analysis.exploration.ability import (
    Ability,
    ChangedPrompt,
    Tries,
    ability_sums,
    changed_prompts,
    describe_ability,
)
from rolloutbench.analysis.exploration.pass_at_k import doublings, pass_at
from rolloutbench.errors import InputError
from rolloutbench.record.reader import read_run_info, read_table


@dataclass(frozen=True)
class HeldOutStep:
    step: int
    pass_at_k: Mapping[int, float]


@dataclass(frozen=True)
class HeldOut:
    run: str
    prompts: int
    samples: int
    pass_at_k: Mapping[int, float]  # at the last evaluation
    by_step: list[HeldOutStep]
    ability: Ability | None
    changed_prompts: list[ChangedPrompt]


def held_out(folder: Path, ks: Sequence[int] = ()) -> HeldOut | None:
    """None for a run whose evaluations kept no successes by prompt."""
    rows = read_table(folder, "evals", ["step", "samples", "correct_by_prompt"]).to_pylist()
    evals = [_tries(folder, row) for row in rows if row["correct_by_prompt"]]
    if not evals:
        return None
    evals.sort(key=lambda tries: tries.step[0])
    first, last = evals[0], evals[-1]
    samples = int(min(tries.samples[0] for tries in evals))
    info = read_run_info(folder)
    # Greedy samples are all one response, so more than one of them is no further try.
    if info.config.get("train", {}).get("eval_temperature") == 0:
        samples = 1
    wanted = [k for k in ks or doublings(samples) if k <= samples]
    by_step = [
        HeldOutStep(
            int(tries.step[0]),
            {k: float(pass_at(k, tries.samples, tries.successes).mean()) for k in wanted},
        )
        for tries in evals
    ]
    comparable = first is not last and len(first.step) == len(last.step) and samples > 1
    ability = describe_ability(ability_sums(first, last)) if comparable else None
    changed = changed_prompts(info.name, first, last) if comparable else []
    at_end = by_step[-1].pass_at_k
    return HeldOut(info.name, len(last.step), samples, at_end, by_step, ability, changed)


def _tries(folder: Path, row: dict[str, Any]) -> Tries:
    counts, samples = row["correct_by_prompt"], row["samples"]
    if not samples or row["step"] is None or not all(n in range(samples + 1) for n in counts):
        raise InputError(
            f"{folder}: the record is damaged: correct_by_prompt at step {row['step']} does not "
            f"fit {samples} samples; delete this run and make it again"
        )
    step, tries = (np.full(len(counts), each) for each in (row["step"], samples))
    return Tries(pa.array(range(len(counts))), step, tries, np.array(counts))
