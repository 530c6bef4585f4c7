"""Does speculation survive a moving policy?"""

from collections.abc import Sequence

from rolloutbench.analysis.acceptance import Acceptance, acceptance_by_drift
from rolloutbench.analysis.replicates import replicates
from rolloutbench.analysis.study import Study
from rolloutbench.groups import EVERYWHERE
from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.findings.base import Finding, contrast_cell, contrast_phrase
from rolloutbench.report.verdict import Answer


def _compute(study: Study) -> list[Acceptance]:
    return acceptance_by_drift([run for arm in study.arms for run in replicates(arm.runs)])


def _controlled(rows: Sequence[Acceptance]) -> bool:
    """An engine's own drafter cannot be frozen, and has no refreshed control."""
    return any(row.refreshed_acceptance is not None for row in rows)


def _effect(rows: Sequence[Acceptance]) -> str | None:
    """At the greatest drift alone: picking the worst of several would find one by chance."""
    known = [r for r in rows if r.drift and r.drift_effect.difference is not None]
    if not known:
        return None
    if known[-1].kl == 0:
        return "The policy did not move, so drift was not tested"
    effect = known[-1].drift_effect
    verb = "look" if effect.exploratory else "are"
    claim = {-1: f"{verb} worse than", 0: "show no clear loss to", 1: f"{verb} better than"}
    return (
        f"After {words.count(known[-1].drift, 'update')} frozen drafts {claim[effect.side]} "
        f"refreshed ones (acceptance {contrast_phrase(effect)})"
    )


def _words(rows: Sequence[Acceptance]) -> str:
    drafted = [row for row in rows if row.acceptance is not None]
    if not drafted:
        return "Nothing was drafted for the drift probe, so acceptance is unknown."
    first, last = drafted[0], drafted[-1]
    text = f"The drafter is {first.drafter}. " if first.drafter else ""
    text += "Frozen drafts" if _controlled(rows) else "Drafts, which nothing froze,"
    text += f" are accepted at {first.acceptance:.1%} a token at drift {first.drift}"
    if last is first:
        return f"{text}; with one drift there is no trend."
    text += f" and at {last.acceptance:.1%} after {words.count(last.drift, 'update')}"
    if last.kl is not None:
        text += f" (KL {words.number(last.kl)} a token)"
    if last.refreshed_acceptance is not None:
        text += f", where refreshed drafts get {last.refreshed_acceptance:.1%}"
    text += f". These are means over {words.count(last.n, 'run')}."
    return f"{text} {effect}." if (effect := _effect(rows)) else text


def _answer(study: Study, rows: Sequence[Acceptance]) -> Answer | None:
    return Answer(_effect(rows) or "The effect of drift on drafts is unknown", with_gains=True)


def _tables(rows: Sequence[Acceptance]) -> list[Table]:
    pools = sorted({pool for row in rows for pool in row.by_pool})
    pools = pools if len(pools) > 1 else []
    drafts = "frozen" if _controlled(rows) else "acceptance"
    columns = ["drift", "KL", drafts, "refreshed", "difference", "tokens/pass"]
    cells = [
        [
            str(row.drift),
            words.number(row.kl),
            words.percent(row.acceptance),
            words.percent(row.refreshed_acceptance),
            contrast_cell(row.drift_effect),
            words.fixed(row.tokens_per_pass, 2),
            *(words.percent(row.by_pool.get(pool)) for pool in pools),
        ]
        for row in rows
    ]
    note = (
        "Acceptance is accepted draft tokens over those tested. Drift is in updates. In brackets, "
        "95% intervals."
    )
    columns += ["no pool" if pool == EVERYWHERE else f"{pool} pool" for pool in pools]
    return [Table(FINDING.title, columns, cells, note)]


FINDING = Finding("acceptance", "Acceptance against drift", _compute, _words, _tables, _answer)
