"""The figures of each finding. They stand apart, as matplotlib is slow to import."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from rolloutbench.analysis.acceptance import Acceptance
from rolloutbench.analysis.contrasts import final_qualities, mean_of
from rolloutbench.analysis.gains import GainName
from rolloutbench.analysis.intervals import Gain
from rolloutbench.analysis.matched import Standing
from rolloutbench.analysis.study import Arm, Study
from rolloutbench.report import words
from rolloutbench.report.blocks import Chart
from rolloutbench.report.curves import arm_axes
from rolloutbench.report.findings.composition import COSTS, PairInteraction, climbs
from rolloutbench.report.findings.discarded import AgainstChance, compared_arms
from rolloutbench.report.findings.fair import AgainstTuned
from rolloutbench.report.findings.ranking import SPEND, MatchedCost
from rolloutbench.report.findings.staleness import AtBound, series
from rolloutbench.report.sharing import without_paths
from rolloutbench.report.style import (
    ARM_COLOURS,
    CROWD,
    FULL_INCHES,
    INK,
    MUTED,
    PART_COLOURS,
    RULE,
    arm_colours,
    label,
    name_rows,
    new_figure,
    ratio_ticks,
)

LADDER_REACH = 8  # an interval is cut at this factor from its gain
HEAT_REACH = 2.0  # the delta, or its inverse, that gets the full colour


def _named(study: Study) -> dict[str, Arm]:
    return {without_paths(arm.name): arm for arm in study.arms}


def _acceptance(study: Study, rows: Sequence[Acceptance]) -> list[Chart]:
    if all(row.drift_effect.difference is None for row in rows):
        return []
    figure = new_figure()
    axes = figure.subplots()
    frozen, refreshed = np.array([(r.acceptance, r.refreshed_acceptance) for r in rows], float).T
    axes.plot(frozen, "o-", color=ARM_COLOURS[-1], label="frozen drafts", ms=4.5, clip_on=False)
    axes.plot(refreshed, "s--", color=MUTED, label="refreshed control", ms=4.5, clip_on=False)
    axes.set_xticks(range(len(rows)), [str(row.drift) for row in rows])
    axes.set(xlabel="updates since the drafts were frozen", ylabel="acceptance", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2)
    caption = "The gap between the two lines is what the policy's drift costs the drafter."
    return [Chart("acceptance", caption, figure)]


def _discarded(study: Study, found: AgainstChance) -> list[Chart]:
    method, control = compared_arms(study)
    arms, colours = [study.baseline, control, method], arm_colours(study)
    finals = [final_qualities(arm.runs) for arm in arms]
    if not (found.method and all(finals)):
        return []
    figure = new_figure()
    axes = figure.subplots()
    places = np.arange(len(arms))
    for index, seed in enumerate(finals[0], start=1):
        nudge = 0.24 * (index / (len(finals[0]) + 1) - 0.5)  # or equal scores hide each other
        scores = [each.get(seed, math.nan) for each in finals]
        axes.plot(places + nudge, scores, color=CROWD, linewidth=0.8, zorder=1)
        axes.scatter(places + nudge, scores, 20, [colours[arm] for arm in arms], zorder=2)
    for place, (arm, each) in enumerate(zip(arms, finals, strict=True)):
        mean = np.mean(list(each.values()))
        axes.plot(place, mean, "_", color=colours[arm], ms=34, markeredgewidth=2.2)
    axes.set_xticks(range(len(arms)), [label(arm.name, 16) for arm in arms])
    axes.set(xlim=(-0.5, len(arms) - 0.5), ylabel="final quality")
    axes.grid(False, axis="x")
    caption = (
        "A line joins the runs of one seed; a bar is the mean. From the baseline to the control is "
        "what discarding at random does, and from there to the method is what choosing does."
    )
    return [Chart("random-control", caption, figure)]


def _composition(study: Study, entries: Sequence[PairInteraction]) -> list[Chart]:
    if not entries:
        return []
    draw = _ladder if climbs(entries) else _heat_map
    return [chart for name in entries[0].by_gain if (chart := draw(study, entries, name))]


def _ladder(study: Study, entries: Sequence[PairInteraction], name: GainName) -> Chart | None:
    arms, colours = _named(study), arm_colours(study)

    def gain(arm: str) -> Gain:
        return study.gains(arms[arm])[name]

    rungs = [entries[0].a, *(entry.both for entry in entries)]
    ratios = [gain(rung).ratio for rung in rungs]
    if not any(ratios):
        return None
    figure = new_figure(1.2 + 0.55 * len(rungs))
    axes = figure.subplots()
    axes.plot([ratio or math.nan for ratio in ratios], range(len(rungs)), color=CROWD, zorder=1)
    for row, (rung, ratio) in enumerate(zip(rungs, ratios, strict=True)):
        if ratio:
            low, high, colour = gain(rung).low, gain(rung).high, colours[arms[rung]]
            if low or high:
                ends = np.clip([low or 0, high or math.inf], ratio / LADDER_REACH, None)
                axes.plot(ends.clip(max=ratio * LADDER_REACH), [row, row], color=colour, lw=2.2)
            axes.plot(ratio, row, "o", color=colour, ms=7)
    for row, entry in enumerate(entries, start=1):
        if (before := ratios[row - 1]) and (alone := gain(entry.b).ratio):
            axes.plot(before * alone, row, "D", color=INK, markerfacecolor="none", ms=8)
    axes.axvline(1, color=INK, linewidth=0.9, zorder=1)
    axes.set(xscale="log", xlabel=f"gain over the baseline, in cost {COSTS[name]}")
    axes.set_xticks(ticks := ratio_ticks(*axes.get_xlim()), list(map(words.ratio, ticks)))
    axes.minorticks_off()
    added = [f"+ {label(e.b, 22)}\n({e.by_gain[name].verdict})" for e in entries]
    name_rows(axes, [label(rungs[0], 22), *added])
    caption = (
        f"Each rung's gain in cost {COSTS[name]}, with its 95% interval, cut at a factor of "
        f"{LADDER_REACH}. A diamond is where the rung would be if the part added multiplied the "
        "gain as it does alone."
    )
    return Chart(f"ladder-{name}".replace("_", "-"), caption, figure)


def _heat_map(study: Study, entries: Sequence[PairInteraction], name: GainName) -> Chart | None:
    if all(entry.by_gain[name].delta.ratio is None for entry in entries):
        return None
    columns = list(dict.fromkeys(entry.a for entry in entries))
    rows = list(dict.fromkeys(entry.b for entry in entries))
    reach = math.log(HEAT_REACH)
    scale = ScalarMappable(Normalize(-reach, reach, clip=True), "PuOr")
    figure = new_figure(1.0 + 0.5 * len(rows), FULL_INCHES)
    axes = figure.subplots()
    for entry in entries:
        result, x, y = entry.by_gain[name], columns.index(entry.a), rows.index(entry.b)
        delta, verdict = result.delta.ratio, result.verdict
        decided = delta is not None and verdict not in ("inert", "inconclusive")
        log = np.log(delta or 1)
        fill: Any = scale.to_rgba(log) if decided else "white"
        fill = RULE if verdict == "inert" else fill
        axes.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, fc=fill, ec=CROWD, lw=0.6))
        dark = decided and abs(log) > 0.55 * reach
        text = verdict if verdict == "inert" else f"{words.ratio(delta)}\n{verdict}"
        ink = "white" if dark else INK if decided else MUTED
        axes.text(x, y, text, ha="center", va="center", color=ink, fontsize=8.5)
    name_rows(axes, [label(row, 18) for row in rows])
    axes.set_xticks(range(len(columns)), [label(column, 16) for column in columns])
    axes.set(xlim=(-0.5, len(columns) - 0.5), title=f"Delta in cost {COSTS[name]}")
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines.bottom.set_visible(False)
    bar = figure.colorbar(scale, ax=axes, extend="both", aspect=22, pad=0.015)
    bar.set_ticks([-reach, 0, reach], labels=[words.ratio(HEAT_REACH**k) for k in (-1, 0, 1)])
    caption = (
        f"Each pair's gain in cost {COSTS[name]}, over the product of its two gains. Only a pair "
        "that the runs decide, under Holm's correction, is coloured."
    )
    return Chart(f"atlas-{name}".replace("_", "-"), caption, figure, wide=True)


def _staleness(study: Study, rows: Sequence[AtBound]) -> list[Chart]:
    if all(row.quality is None or row.mean_lag is None for row in rows):
        return []
    arms = _named(study)
    figure = new_figure(3.7, FULL_INCHES)
    quality, ess, rate = figure.subplots(1, 3, sharex=True, width_ratios=[2, 1, 1])
    panels = {"quality": quality, "effective_sample_size": ess, "tokens_per_second": rate}
    for index, (name, line) in enumerate(series(rows).items()):
        line = sorted((r for r in line if r.mean_lag is not None), key=lambda r: r.mean_lag or 0)
        lags, colour = [row.mean_lag for row in line], PART_COLOURS[(2, 1, 0, 3)[index % 4]]
        look = "o-" if index % 2 == 0 else "s--"
        for key, axes in panels.items():
            values = np.array([getattr(row, key) for row in line], float)
            shown = label(name, 40) if axes is quality else None
            axes.plot(lags, values, look, color=colour, ms=4.5, label=shown)
        for row in line:
            runs = list(final_qualities(arms[row.arm].runs).values())
            quality.plot([row.mean_lag] * len(runs), runs, ".", color=colour, alpha=0.35)
    if (synchronous := mean_of(final_qualities(study.baseline.runs))) is not None:
        quality.axhline(synchronous, color=MUTED, linewidth=1.1, linestyle=":", label="baseline")
    titles = ("final quality", "effective sample size", "generated tokens a second")
    for axes, title in zip(panels.values(), titles, strict=True):
        axes.set(title=title, xlabel="mean lag, versions")
        axes.ticklabel_format(axis="y", useOffset=False)
    ess.set_ylim(0, 1.05)
    rate.set_ylim(bottom=0)
    figure.legend(loc="outside upper center", ncols=3)
    caption = (
        "Against the lag that trained tokens really had; each point is one bound. Faint dots are "
        "single runs."
    )
    return [Chart("staleness", caption, figure, wide=True)]


def _ranking(study: Study, entries: Sequence[MatchedCost]) -> list[Chart]:
    if not (entries := [entry for entry in entries if entry.at_steps]):
        return []
    arms, colours = _named(study), arm_colours(study)
    figure = new_figure(3.4, FULL_INCHES)
    panels = figure.subplots(1, 2, sharey=True)
    spend = " or ".join(sorted({SPEND[entry.currency] for entry in entries}))
    for axes, key, unit in zip(panels, ("at_steps", "at_budgets"), ("steps", spend), strict=True):
        for entry in entries:
            name = label(entry.arm, 40) if key == "at_steps" else None
            _leads(axes, getattr(entry, key), colours[arms[entry.arm]], name)
        axes.axhline(0, color=INK, linewidth=0.9, zorder=1)
        axes.set(xlabel=unit, title=f"at equal {unit}")
        axes.set_xlim(left=0)
    panels[0].set_ylabel("quality less the baseline's")
    figure.legend(loc="outside upper center", ncols=3)
    caption = (
        "The lead in quality over the baseline, with 95% intervals. Above the line is ahead. The "
        "ranking is read at the last point of each panel."
    )
    return [Chart("matched-cost", caption, figure, wide=True)]


def _leads(axes: Axes, rows: Sequence[Standing], colour: str, name: str | None) -> None:
    marks = [row.at for row in rows]
    leads = [(row.lead.difference, row.lead.low, row.lead.high) for row in rows]
    middle, low, high = np.array(leads, float).T
    axes.vlines(marks, low, high, color=colour, linewidth=1.2, alpha=0.6)
    axes.plot(marks, middle, "o-", color=colour, ms=5, label=name)


def _fair(study: Study, found: AgainstTuned) -> list[Chart]:
    costs = {
        each.arm: (each.seconds, each.device_seconds)
        for each in found.points
        if each.seconds and each.device_seconds
    }
    if not costs:
        return []
    named, colours = _named(study), arm_colours(study)
    figure, axes = arm_axes({named[arm]: colours[named[arm]] for arm in costs})
    plain = sorted(cost for arm, cost in costs.items() if arm != found.arm)
    line = [cost for i, cost in enumerate(plain) if all(cost[1] < c[1] for c in plain[:i])]
    axes.plot(*np.reshape(line, (-1, 2)).T, color=MUTED, linewidth=0.9, linestyle="--")
    for arm, cost in costs.items():
        axes.plot(*cost, "D" if arm == found.arm else "o", color=colours[named[arm]], ms=8)
    width, height = 1.15 * np.max(list(costs.values()), axis=0)
    axes.set(xlabel="wall seconds", ylabel="device-seconds", xlim=(0, width), ylim=(0, height))
    caption = (
        f"Median cost to quality {found.quality:g}. The dashed line joins the best that plain "
        "GRPO does, where fewer devices save device-seconds and cost time. A method is worth "
        "having if it lies to the left of that line, or below it."
    )
    return [Chart("against-tuned-grpo", caption, figure)]


CHARTS: dict[str, Callable[[Study, Any], list[Chart]]] = {
    "acceptance": _acceptance,
    "composition": _composition,
    "discarded": _discarded,
    "fair": _fair,
    "staleness": _staleness,
    "ranking_changed": _ranking,
}
