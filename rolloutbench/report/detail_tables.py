"""The tables of a summary's detail: other targets, smoothing, headlines and validity."""

from collections.abc import Sequence

from rolloutbench.analysis.targets import TargetCost
from rolloutbench.report import words
from rolloutbench.report.blocks import Table
from rolloutbench.report.results import ArmValidity, RunTarget, Sensitivity, Summary


def target_table(
    rows: Sequence[TargetCost | RunTarget], currency: str, first: str = "arm"
) -> Table:
    targets = list(dict.fromkeys(row.target for row in rows))
    cells: dict[str, list[str]] = {}
    for row in rows:
        cell = _cost(getattr(row, currency), row.reached, row.runs)
        if isinstance(row, TargetCost) and row.gain and row.gain.ratio is not None:
            cell += f"\n{words.ratio(row.gain.ratio)}"
        cells.setdefault(getattr(row, first), []).append(cell)
    note = f"C(q) in {words.UNITS[currency]}, for each target q."
    if first == "arm":
        note = (
            f"Median {note} Under it, the gain over the baseline: with no miss, a geometric mean."
        )
    return Table(
        "Cost over a range of targets",
        [first, *(f"q={target:.6g}" for target in targets)],
        [[name, *own] for name, own in cells.items()],
        note,
    )


def sensitivity_table(summary: Summary) -> Table:
    def fitted(row: Sensitivity) -> str:
        if row.fitted_cost is None:
            return "out of range" if row.fitted else "no fit"
        return words.number(row.fitted_cost) + "\n(extrapolated)" * bool(row.extrapolated)

    return Table(
        "Sensitivity to smoothing",
        ["arm", "as evaluated", "isotonic", "isotonic gain", "sigmoid fit", "fitted ceiling"],
        [
            [
                row.arm,
                _cost(row.cost, row.reached, row.runs),
                _cost(row.isotonic_cost, row.isotonic_reached, row.runs),
                words.gain_cell(row.isotonic_gain) if row.isotonic_gain else "",
                fitted(row),
                words.fixed(row.fitted_ceiling),
            ]
            for row in summary.sensitivity
        ],
        f"C(q) in {words.UNITS[summary.currency]}. Isotonic smoothing keeps a curve from falling. "
        "The sigmoid is a model, and never counts as reaching the target.",
    )


def headline_words(summary: Summary) -> str:
    rows = summary.headlines
    if not rows:
        return ""
    ratios = [ratio for row in rows for ratio in (row.mean, row.median, row.best)]
    return (
        f"From these same runs, the speedup of {rows[0].arm} could be quoted as anything from "
        f"{words.ratio(min(ratios))} to {words.ratio(max(ratios))}. The verdict uses the mean "
        "of the whole step, per step."
    )


def headline_table(summary: Summary) -> Table:
    return Table(
        "One result, many headlines",
        ["time of", "per", "mean", "median step", "best step"],
        [
            [r.boundary, r.unit, *map(words.ratio, (r.mean, r.median, r.best))]
            for r in summary.headlines
        ],
        "The baseline's time over the arm's, with no intervals. A time per generated token "
        "counts wasted tokens as work, and the best step is mostly luck.",
    )


def validity_table(summary: Summary) -> Table:
    def cells(row: ArmValidity) -> list[str]:
        expected, shift = row.expected_zero_variance_share, row.length_shift
        return [
            words.percent(row.zero_variance_share)
            + ("" if expected is None else f"\n({words.percent(expected)})"),
            words.percent(row.truncated_share),
            words.percent(row.duplicate_share),
            words.number(row.mean_lag)
            + ("" if row.max_lag is None else f"\n(max {row.max_lag:g})"),
            words.number(row.logprob_gap),
            words.fixed(row.effective_sample_size),
            words.number(row.trained_length),
            words.gain_cell(shift) if shift else "",
        ]

    columns = ["zero-variance groups", "truncated", "duplicates", "lag", "log-prob gap", "ESS"]
    return Table(
        "Validity",
        ["arm", *columns, "trained length", "over baseline"],
        [[row.arm, *cells(row)] for row in summary.validity],
        "Means over runs. A zero-variance group has equal rewards and teaches nothing; in "
        "brackets, p^G + (1-p)^G, the share if every prompt were equally hard. Lag is in policy "
        "versions. The gap is between the learner's and the engine's log-probs, and ESS is the "
        "effective sample size as a share.",
    )


def _cost(median: float | None, reached: int, runs: int) -> str:
    missed = runs > 0 and 2 * reached <= runs
    text = "missed" if median is None and missed else words.number(median)
    return text + (f"\n({reached} of {runs} reach)" if runs > 1 and reached < runs else "")
