"""The figures of the exploration section."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from rolloutbench.analysis.contrasts import Contrast
from rolloutbench.analysis.exploration.arms import StudyExploration, TrainingStage
from rolloutbench.analysis.exploration.held_out import HeldOutStep
from rolloutbench.analysis.study import Study
from rolloutbench.report.blocks import Chart
from rolloutbench.report.curves import arm_axes, arm_line
from rolloutbench.report.exploration.arms import evidence
from rolloutbench.report.sharing import without_paths
from rolloutbench.report.style import CROWD, MUTED, arm_colours


def exploration_charts(study: Study, found: StudyExploration | None) -> Iterator[Chart]:
    """Held-out figures where evaluation took several samples, and otherwise training ones."""
    if not found:
        return
    rows = {row.arm: row for row in found.arms}
    colours = {arm: c for arm, c in arm_colours(study).items() if without_paths(arm.name) in rows}
    drawn = [(rows[without_paths(arm.name)], colour) for arm, colour in colours.items()]
    name, passes = evidence(drawn[0][0])
    ks = list(passes)
    if len(ks) < 2:
        return

    figure, axes = arm_axes(colours)
    for row, colour in drawn:
        curve: Sequence[HeldOutStep | TrainingStage] = (
            row.training_by_step if name == "training" else row.held_out_by_step
        )
        for k, look in ((ks[-1], "-"), (1, "--")):
            values = np.array([each.pass_at_k[k] for each in curve], float)
            arm_line(axes, [each.step for each in curve], values, colour, look)
    axes.set(xlabel="step", ylabel=f"{name} pass@k")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    caption = (
        f"Solid: {name} pass@{ks[-1]}. Dashed: pass@1. A policy that only sharpens lifts the "
        "dashed line towards the solid one."
    )
    yield Chart("pass-at-k", caption, figure)

    if not (candidates := [(row, colour) for row, colour in drawn[1:] if colour != CROWD]):
        return
    figure, axes = arm_axes({arm: c for arm, c in list(colours.items())[1:] if c != CROWD})
    for index, (row, colour) in enumerate(candidates):
        gaps = [each.contrast or Contrast() for each in evidence(row)[1].values()]
        mean, low, high = np.array([(gap.difference, gap.low, gap.high) for gap in gaps], float).T
        places = np.arange(len(ks)) + 0.08 * (index - (len(candidates) - 1) / 2)
        axes.plot(places, mean, "o-", color=colour, markersize=4.5, linewidth=1.4)
        axes.vlines(places, low, high, color=colour, linewidth=1.2)
    axes.axhline(0, color=MUTED, linewidth=0.9)
    axes.set_xticks(range(len(ks)), map(str, ks))
    axes.set(xlabel="k", ylabel=f"{name} pass@k minus baseline's")
    caption = (
        "At the end of training, with 95% intervals over seeds. A line that falls through zero "
        "wins at one try and loses at many."
    )
    yield Chart("pass-at-k-difference", caption, figure)
