"""How well frozen drafts are accepted as the policy moves away from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rolloutbench.analysis.contrasts import Contrast, contrast, mean_of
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


def acceptance_by_drift(runs: Sequence[Run]) -> list[Acceptance]:
    by_run = {run: read_table(run.folder, "drift").to_pylist() for run in runs if run.folder}
    tables = by_run.values()
    drafters = {run.setup.drafter for run, table in by_run.items() if table}
    drafter = " and ".join(sorted(filter(None, drafters))) or None
    drifts = sorted({row["drift"] for table in tables for row in table})
    return [
        _at_drift(
            drift,
            drafter,
            [rows for t in tables if (rows := [r for r in t if r["drift"] == drift])],
        )
        for drift in drifts
    ]


def _at_drift(drift: int, drafter: str | None, runs: list[Rows]) -> Acceptance:
    def by_run(rate: Rate, **where: object) -> dict[int, float]:
        picked = ([r for r in rows if where.items() <= r.items()] for rows in runs)
        return {i: value for i, rows in enumerate(picked) if (value := rate(rows)) is not None}

    def mean(rate: Rate, **where: object) -> float | None:
        return mean_of(by_run(rate, **where))

    pools = sorted({row["pool"] for rows in runs for row in rows if row["pool"] is not None})
    return Acceptance(
        drift=drift,
        drafter=drafter,
        kl=mean(lambda rows: rows[0]["kl"]),
        acceptance=mean(_per_token, refreshed=False),
        tokens_per_pass=mean(lambda rows: _share(rows, "tokens", "passes"), refreshed=False),
        refreshed_acceptance=mean(_per_token, refreshed=True),
        by_pool={pool: mean(_per_token, refreshed=False, pool=pool) for pool in pools},
        accepted_share=mean(
            lambda rows: _share(rows, "accepted_draft_tokens", "draft_tokens"), refreshed=False
        ),
        n=len(runs),
        drift_effect=contrast(
            by_run(_per_token, refreshed=False), by_run(_per_token, refreshed=True)
        ),
    )


def _per_token(rows: Rows) -> float | None:
    return _share(rows, "accepted_draft_tokens", "accepted_draft_tokens", "rejections")


def _share(rows: Rows, part: str, *whole: str) -> float | None:
    total = sum(row[column] for row in rows for column in whole)
    return sum(row[part] for row in rows) / total if total else None
