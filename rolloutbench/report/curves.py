"""Figures with a line for each arm."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rolloutbench.analysis.cost import Currency, default_currency, median_cost, quality_range, spent
from rolloutbench.analysis.study import Arm, Study
from rolloutbench.record.run import Run
from rolloutbench.report.blocks import Chart
from rolloutbench.report.style import CROWD, MUTED, arm_colours, label, new_figure
from rolloutbench.report.words import UNITS

MAX_FAINT_LINES = 40
MAX_POINTS = 200  # on one line


def learning_chart(study: Study, currency: Currency) -> Chart | None:
    colours = arm_colours(study)
    curves = {
        arm: [points for run in arm.replicates if len(points := _points(run, currency))]
        for arm in study.arms
    }
    if not any(curves.values()):
        return None
    figure, axes = arm_axes(colours)
    faint = sum(map(len, curves.values())) <= MAX_FAINT_LINES
    for arm, lines in curves.items():
        for line in lines if faint and len(lines) > 1 else []:
            axes.plot(*_thin(line).T, color=colours[arm], linewidth=0.7, alpha=0.3)
        if lines:
            shared = min(map(len, lines))
            costs, qualities = _thin(np.mean([line[:shared] for line in lines], axis=0)).T
            arm_line(axes, costs, qualities, colours[arm])
    if study.quality is not None:
        axes.axhline(study.quality, color=MUTED, linewidth=0.9, linestyle="--")
    metric = next((run.metric for run in study.runs if run.metric), "quality")
    axes.set(xlabel=UNITS[currency], ylabel=label(metric, 40))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    caption = f"Quality against {UNITS[currency]}, averaged over runs at each evaluation."
    if faint:
        caption += " Faint lines are single runs."
    return Chart(f"learning-{currency}".replace("_", "-"), caption, figure)


def cost_chart(study: Study) -> Chart | None:
    targets = quality_range([run for arm in study.arms for run in arm.replicates])
    if not targets:
        return None
    colours, currency = arm_colours(study), default_currency(study.runs)
    figure, axes = arm_axes(colours)
    for arm in study.arms:
        runs = arm.replicates
        medians = (median_cost(runs, target, currency) for target in targets)
        costs = [math.nan if cost is None or math.isinf(cost) else cost for cost in medians]
        arm_line(axes, targets, costs, colours[arm])
    if study.quality is not None:
        axes.axvline(study.quality, color=MUTED, linewidth=0.9, linestyle="--")
    axes.set(xlabel="target quality q", ylabel=f"C(q), {UNITS[currency]}")
    caption = (
        "Median cost to reach each target; lower is better. A line ends where half of its runs "
        "miss. Where lines cross, the verdict depends on the target."
    )
    return Chart("cost-to-quality", caption, figure)


def length_chart(study: Study) -> Chart | None:
    colours = arm_colours(study)
    pooled = {
        arm: np.sort(np.concatenate(each))
        for arm in study.arms
        if (each := [run.lengths.tokens for run in arm.replicates if run.lengths])
    }
    if not pooled:
        return None
    figure, axes = arm_axes(colours)
    for arm, lengths in pooled.items():
        grid = np.unique(np.linspace(0, lengths[-1], MAX_POINTS).round())
        arm_line(axes, grid, 1 - np.searchsorted(lengths, grid) / len(lengths), colours[arm])
    axes.set(xlabel="response length, tokens", ylabel="responses at least this long", yscale="log")
    axes.yaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
    axes.minorticks_off()
    caption = (
        "The tail of response lengths, over every rollout: truncated ones too, and aborted ones "
        "at the length where they were stopped."
    )
    return Chart("lengths", caption, figure)


def arm_axes(colours: Mapping[Arm, str]) -> tuple[Figure, Axes]:
    keys = [(label(arm.name), colour) for arm, colour in colours.items() if colour != CROWD]
    if others := len(colours) - len(keys):
        keys.append((f"{others} more", CROWD))
    figure = new_figure(3.1 + 0.2 * math.ceil(len(keys) / 2))
    handles = [Line2D([], [], color=colour, linewidth=2.5) for _, colour in keys]
    figure.legend(handles, [name for name, _ in keys], loc="outside upper center", ncols=2)
    return figure, figure.subplots()


def arm_line(axes: Axes, x: object, y: object, colour: str, look: str = "-") -> None:
    width, layer = (0.8, 2) if colour == CROWD else (1.8, 3)
    x, y = np.asarray(x), np.asarray(y)
    marker = "o" if len(x) == 1 else ""
    axes.plot(x, y, look, color=colour, linewidth=width, zorder=layer, marker=marker)


def _points(run: Run, currency: Currency) -> np.ndarray:
    points = ((spent(run, each, currency), each.quality) for each in run.evaluations)
    return np.array([point for point in points if point[0] is not None], float)


def _thin(points: np.ndarray) -> np.ndarray:
    return points[np.unique(np.linspace(0, len(points) - 1, MAX_POINTS).round().astype(int))]
