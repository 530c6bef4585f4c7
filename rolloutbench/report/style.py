"""The look of every figure, and the colour that an arm keeps throughout a report."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rolloutbench.analysis.study import Arm, Study
from rolloutbench.report.sharing import without_paths
from rolloutbench.report.words import printable, ratio

INK, MUTED, RULE = "#1c2430", "#5b6675", "#e3e7ec"
# Okabe and Ito's palette for colour-blind readers, with an indigo in place of its faint yellow.
ARM_COLOURS = (
    "#3b4350",
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#d55e00",
    "#56b4e9",
    "#332288",
)
CROWD = "#b9c0c9"  # the arms beyond the palette
# From Paul Tol's muted scheme, so that a phase or a fate is not taken for an arm.
PART_COLOURS = ("#44aa99", "#aa4499", "#332288", "#ddcc77", "#c9ced6")
HALF_INCHES, FULL_INCHES = 4.8, 9.8

_SETTINGS: Any = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "rolloutbench",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.labelcolor": INK,
    "xtick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1.1,
    "legend.handlelength": 1.3,
    "legend.handletextpad": 0.5,
}


def house_style() -> AbstractContextManager[None]:
    """Figures are both made and saved inside this."""
    return matplotlib.rc_context(_SETTINGS)


def arm_colours(study: Study) -> dict[Arm, str]:
    """Where arms outnumber the colours, the subject and the shortest stacks of methods get them."""
    ranked = sorted(study.arms[1:], key=lambda arm: (arm is not study.subject, len(arm.methods)))
    coloured = sorted([study.baseline, *ranked][: len(ARM_COLOURS)], key=study.arms.index)
    return dict.fromkeys(study.arms, CROWD) | dict(zip(coloured, ARM_COLOURS, strict=False))


def label(name: str, width: int = 26) -> str:
    lines = textwrap.wrap(printable(without_paths(name)), width, max_lines=2, placeholder="...")
    return "\n".join(lines)


def new_figure(height: float = 3.5, width: float = HALF_INCHES) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """One row for each name, from the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)


def ratio_ticks(low: float, high: float) -> list[float]:
    logs = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(math.log2(low), math.log2(high))
    return [tick for log in logs if low <= (tick := round(2.0**log, 2)) <= high]


def mark_ratios(axis: Axis, reach: float) -> None:
    """On an axis of logs from -reach to reach: 1, and a round factor to either side."""
    factor = 1 + float(f"{math.exp(0.75 * reach) - 1:.1g}")
    ticks = [1 / factor, 1, factor]
    axis.set_ticks(list(map(math.log, ticks)), list(map(ratio, ticks)))


def stamp(figure: Figure, mode: str) -> None:
    """So that a figure keeps its mode when it is taken out of the report."""
    figure.text(0.004, 0.008, mode, color=MUTED, fontsize=7, va="bottom", gid="stamp")


def unstamped(svg: str) -> str:
    """For the page, where the caption gives the mode."""
    return re.sub(r'<g id="stamp">.*?</g>', "", svg, count=1, flags=re.DOTALL)


def as_pdf(figure: Figure, subject: str) -> bytes:
    return _saved(figure, "pdf", {"CreationDate": None, "Subject": subject})


def as_svg(figure: Figure) -> str:
    return _saved(figure, "svg", dict.fromkeys(("Date", "Creator", "Type", "Format"))).decode()


def _saved(figure: Figure, form: str, metadata: dict[str, Any]) -> bytes:
    data = io.BytesIO()
    with warnings.catch_warnings():
        # The reader's browser draws the text of an SVG, with whatever font has the glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(data, format=form, metadata=metadata)
    return data.getvalue()
