"""The parts of a summary that show how far its verdict can be trusted."""

from collections.abc import Iterator, Mapping, Sequence

from rolloutbench.analysis.cost import count_reached, default_currency, median_cost
from rolloutbench.analysis.gains import GainName, Runs, gain
from rolloutbench.analysis.intervals import Gain
from rolloutbench.analysis.smoothing import fit_sigmoid, isotonic
from rolloutbench.analysis.study import Study
from rolloutbench.analysis.targets import (
    finite,
    flip,
    ratios_by_target,
)
from rolloutbench.analysis.validity import length_shift, mean_validity, run_validity
from rolloutbench.report import words
from rolloutbench.report.results import ArmValidity, Sensitivity, Summary

LENGTH_SHIFT_MARGIN = 0.05


def flip_warning(subject: str, over: Sequence[Runs], under: Sequence[Runs]) -> Iterator[str]:
    ratios = ratios_by_target(over, under)
    if targets := flip(ratios):
        low, high = (f"{words.ratio(ratios[q])} at quality {q:.10g}" for q in targets)
        yield f"The verdict depends on the target: {subject} is {low} and {high}."


def detail_warnings(study: Study, found: Summary) -> Iterator[str]:
    baseline, subject = study.baseline, study.subject
    if subject is not baseline:
        yield from flip_warning(f"the gain of {subject.name}", [baseline.runs], [subject.runs])
    for row in found.sensitivity:
        if row.isotonic_reached < row.reached:
            yield (
                f"With its curves smoothed, {row.arm} reaches quality {study.quality:g} in "
                f"{row.isotonic_reached} of {row.runs} runs, not {row.reached}."
            )
        if row.arm == subject.name and row.isotonic_gain:
            raw = study.gains(subject)[GainName.TO_QUALITY].ratio
            if flip({0: raw, 1: (smooth := row.isotonic_gain.ratio)}):
                yield (
                    f"Smoothing the curves turns the gain to quality of {subject.name} from "
                    f"{words.ratio(raw)} to {words.ratio(smooth)}."
                )
    for each in found.validity:
        shift = each.length_shift or Gain()
        clear = shift.low and shift.high and shift.side
        if clear and abs((shift.ratio or 1) - 1) > LENGTH_SHIFT_MARGIN:
            yield (
                f"The arm {each.arm} trains on responses {words.ratio(shift.ratio)} as long as "
                "the baseline's, so its steps are not the same work."
            )


def sensitivity(study: Study, arms: Mapping[str, Runs]) -> Iterator[Sensitivity]:
    quality, currency = study.quality, default_currency(study.runs)
    if quality is None or not any(run.evaluations for run in study.runs):
        return
    smooth = {name: [isotonic(run) for run in runs] for name, runs in arms.items()}
    baseline = study.baseline.name
    for name, runs in arms.items():
        reached, evaluated = count_reached(runs, quality)
        fit = fit_sigmoid(runs, currency)
        cost = fit.cost(quality) if fit else None
        smooth_gain = gain(GainName.TO_QUALITY, [smooth[baseline]], [smooth[name]], quality)
        yield Sensitivity(
            arm=name,
            runs=evaluated,
            reached=reached,
            cost=finite(median_cost(runs, quality, currency)),
            isotonic_reached=count_reached(smooth[name], quality)[0],
            isotonic_cost=finite(median_cost(smooth[name], quality, currency)),
            isotonic_gain=None if name == baseline else smooth_gain,
            fitted=fit is not None,
            fitted_ceiling=fit.ceiling if fit and fit.levels_off else None,
            fitted_cost=cost,
            extrapolated=cost > fit.seen if fit and cost is not None else None,
        )


def validity(arms: Mapping[str, Runs], baseline: str) -> Iterator[ArmValidity]:
    each = {name: [run_validity(run) for run in runs] for name, runs in arms.items()}
    for name, runs in arms.items():
        shift = length_shift(arms[baseline], each[baseline], runs, each[name])
        means = vars(mean_validity(each[name]))
        yield ArmValidity(name, **means, length_shift=None if name == baseline else shift)
