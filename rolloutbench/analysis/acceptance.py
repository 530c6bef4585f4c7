"""How well frozen drafts are accepted as the policy moves away from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rolloutbench.analysis.contrasts import Contrast, contrast, mean_of
from rolloutbench.config import has_weights
from rolloutbench.record.reader import read_table
from rolloutbench.record.run import Run

Rows = list[dict[str, Any]]
Rate = Callable[[Rows], float | None]


@dataclass(frozen=True)
class Acceptance:
    """One drift. Each run's counts are pooled, and the runs' rates are then averaged."""

    drift: int
    drafter: str | None
    kl: float | None
    acceptance: float | None  # per token tested, so it does not depend on the draft's depth
    tokens_per_pass: float | None
    refreshed_acceptance: float | None
    by_pool: dict[str, float | None]
    accepted_share: float | None  # of all draft tokens, those after a rejection included
    n: int  # runs
    drift_effect: Contrast  # frozen less refreshed acceptance
    frozen: bool  # false for an engine's own lookup, whose acceptance is then unknown
    tokens_per_pass_change: Contrast  # since drift 0
    tokens_per_pass_by_pool: dict[str, float | None]
    depth_by_pool: dict[str, int | None]


def acceptance_by_drift(runs: Sequence[Run]) -> list[Acceptance]:
    read = {run: read_table(run.folder, "drift").to_pylist() for run in runs if run.folder}
    probed = {run: table for run, table in read.items() if table}
    drafter = " and ".join(sorted(filter(None, {run.setup.drafter for run in probed}))) or None
    frozen = all(_is_frozen(run, table) for run, table in probed.items())
    drifts = sorted({row["drift"] for table in probed.values() for row in table})
    return [_at_drift(drift, drafter, frozen, list(probed.values())) for drift in drifts]


def _is_frozen(run: Run, table: Rows) -> bool:
    """An engine's own drafter has no control. It is frozen if it is a model, as none is trained."""
    own = run.setup.drafter is not None and not any(row["refreshed"] for row in table)
    return not own or has_weights(run.setup.settings.get("vllm.speculation"))


def _at_drift(drift: int, drafter: str | None, frozen: bool, runs: list[Rows]) -> Acceptance:
    def by_run(rate: Rate, **where: object) -> dict[int, float]:
        wanted = {"drift": drift, "refreshed": False, **where}.items()
        picked = ([row for row in rows if wanted <= row.items()] for rows in runs)
        rates = {i: rate(rows) for i, rows in enumerate(picked) if rows}
        return {i: value for i, value in rates.items() if value is not None}

    def mean(rate: Rate, **where: object) -> float | None:
        return mean_of(by_run(rate, **where))

    def accepted(rate: Rate, **where: object) -> float | None:
        """vLLM's lookups fill every slot of a draft, with or without a match."""
        return mean(rate, **where) if frozen else None

    here = [row for rows in runs for row in rows if row["drift"] == drift]
    pools = sorted({row["pool"] for row in here if row["pool"] is not None})
    return Acceptance(
        drift=drift,
        drafter=drafter,
        kl=mean(lambda rows: rows[0]["kl"]),
        acceptance=accepted(_per_token),
        tokens_per_pass=mean(_per_pass),
        refreshed_acceptance=mean(_per_token, refreshed=True),
        by_pool={pool: accepted(_per_token, pool=pool) for pool in pools},
        accepted_share=accepted(lambda rows: _share(rows, "accepted_draft_tokens", "draft_tokens")),
        n=sum(any(row["drift"] == drift for row in rows) for rows in runs),
        drift_effect=contrast(by_run(_per_token), by_run(_per_token, refreshed=True)),
        frozen=frozen,
        tokens_per_pass_change=contrast(by_run(_per_pass), by_run(_per_pass, drift=0)),
        tokens_per_pass_by_pool={pool: mean(_per_pass, pool=pool) for pool in pools},
        depth_by_pool={
            pool: max((r["depth"] for r in here if r["pool"] == pool and r["depth"]), default=None)
            for pool in pools
        },
    )


def _per_pass(rows: Rows) -> float | None:
    return _share(rows, "tokens", "passes")


def _per_token(rows: Rows) -> float | None:
    return _share(rows, "accepted_draft_tokens", "accepted_draft_tokens", "rejections")


def _share(rows: Rows, part: str, *whole: str) -> float | None:
    total = sum(row[column] for row in rows for column in whole)
    return sum(row[part] for row in rows) / total if total else None
