"""The two levers on one plane, where the gain to quality is the product of the coordinates."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from rolloutbench.analysis.gains import GainName
from rolloutbench.analysis.intervals import Gain
from rolloutbench.analysis.study import Arm, Study
from rolloutbench.report import words
from rolloutbench.report.blocks import Chart
from rolloutbench.report.curves import arm_axes
from rolloutbench.report.style import (
    ARM_COLOURS,
    CROWD,
    FULL_INCHES,
    INK,
    MUTED,
    arm_colours,
    label,
    mark_ratios,
    new_figure,
    ratio_ticks,
)

# Intervals are cut at this factor past the points, so that a vast one does not flatten them.
MAX_REACH = 2
NEAR = 0.025  # of each axis
_AXES = {"xlabel": "system lever: cheaper tokens", "ylabel": "algorithmic lever: fewer tokens"}


def lever_chart(study: Study) -> Chart | None:
    gains = {arm: study.gains(arm) for arm in study.arms[1:]}
    pairs = {arm: (own[GainName.SYSTEM], own[GainName.ALGORITHMIC]) for arm, own in gains.items()}
    levers = {arm: pair for arm, pair in pairs.items() if all(gain.ratio for gain in pair)}
    if not levers:
        return None
    every = [gain for pair in levers.values() for gain in pair]
    if len(levers) >= len(ARM_COLOURS):
        return Chart("levers", _caption(study, len(levers), ""), _crowded(levers), wide=True)
    points = np.abs(np.log([gain.ratio or 1 for gain in every])).max()
    ends = np.abs(np.log([end or 1 for gain in every for end in (gain.low, gain.high)])).max()
    reach = 1.15 * max(points, min(ends, points + np.log(MAX_REACH)), np.log(1.1))
    colours = arm_colours(study)
    figure, axes = arm_axes({arm: colours[arm] for arm in (study.baseline, *levers)})
    axes.fill([-reach, reach, reach], [reach, -reach, reach], color="#f1f5f9", zorder=0)
    axes.axline((0, 0), slope=-1, color=MUTED, linewidth=0.9, linestyle="--")
    for place, text, side in ((0.97, "cheaper", "right"), (0.03, "costlier", "left")):
        axes.text(place, place, text, transform=axes.transAxes, ha=side, va="center", color=MUTED)
    axes.plot(0, 0, "s", color=colours[study.baseline], markersize=5)
    for arm, (system, algorithmic) in levers.items():
        x, y = np.log([system.ratio or 1, algorithmic.ratio or 1])
        if colours[arm] != CROWD:
            for gain, draw, at in ((system, axes.hlines, y), (algorithmic, axes.vlines, x)):
                if gain.low or gain.high:
                    low = np.log(gain.low) if gain.low else -reach
                    high = np.log(gain.high) if gain.high else reach
                    draw(at, low, high, color=colours[arm], linewidth=1.2, alpha=0.75)
        axes.plot(x, y, "o", color=colours[arm], markeredgecolor=INK, markeredgewidth=0.4, ms=7)
    for axis in (axes.xaxis, axes.yaxis):
        mark_ratios(axis, reach)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), **_AXES)
    return Chart("levers", _caption(study, len(levers), " cut at the frame"), figure)


def _crowded(levers: Mapping[Arm, tuple[Gain, Gain]]) -> Figure:
    """Too many arms for colours: points that coincide share a number, and a key names them."""
    logs = {arm: np.log([gain.ratio or 1 for gain in pair]) for arm, pair in levers.items()}
    span = np.ptp([np.zeros(2), *logs.values()], axis=0).clip(min=0.1)
    spots: list[list[Arm]] = []
    for arm in sorted(logs, key=lambda arm: -logs[arm].sum()):
        near = (spot for spot in spots if (abs(logs[spot[0]] - logs[arm]) < NEAR * span).all())
        if spot := next(near, None):
            spot.append(arm)
        else:
            spots.append([arm])
    figure = new_figure(max(4.8, 0.19 * len(levers) + 0.8), FULL_INCHES)
    axes, key = figure.subplots(1, 2, width_ratios=(3, 1))
    key.axis("off")
    axes.axline((0, 0), slope=-1, color=MUTED, linewidth=0.9, linestyle="--")
    axes.plot(0, 0, "s", color=ARM_COLOURS[0], markersize=5, zorder=4)
    for arm, (system, algorithmic) in levers.items():
        x, y = logs[arm]
        for gain, draw, at in ((system, axes.hlines, y), (algorithmic, axes.vlines, x)):
            if gain.low and gain.high:
                draw(at, np.log(gain.low), np.log(gain.high), color=CROWD, linewidth=1)
        axes.plot(x, y, "o", color=ARM_COLOURS[1], markersize=5)
    lines = []
    for number, spot in enumerate(spots, start=1):
        axes.annotate(str(number), logs[spot[0]], (4, 4), textcoords="offset points", fontsize=8.5)
        lines += [f"{number:>2}  {label(arm.name, 40)}" for arm in spot]
    key.text(0, 1, "\n".join(lines), va="top", fontsize=8.5, linespacing=1.45)
    for axis in (axes.xaxis, axes.yaxis):
        ticks = ratio_ticks(*np.exp(axis.get_view_interval()))
        axis.set_ticks(np.log(ticks), [words.ratio(tick) for tick in ticks])
    axes.set(**_AXES)
    return figure


def _caption(study: Study, shown: int, cut: str) -> str:
    caption = (
        f"The two levers at quality {study.quality:g}, on log scales, with 95% intervals{cut}. "
        "Their product is the gain to quality, which is 1 on the dashed line and greater above it."
    )
    if shown < len(study.arms) - 1:
        caption += " An arm with a run that misses the target has no point."
    return caption
