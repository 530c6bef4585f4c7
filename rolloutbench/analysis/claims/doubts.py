"""What keeps runs from deciding a claim, whatever their bounds say. Each doubt is a sentence."""

from collections.abc import Iterator

from rolloutbench.analysis.cost import count_reached, met_before_training
from rolloutbench.analysis.gains import GainName, Runs
from rolloutbench.analysis.replicates import distinct_metrics
from rolloutbench.analysis.scales import why_incomparable
from rolloutbench.analysis.window import common_window
from rolloutbench.types import Phase


def timing_doubts(runs: Runs) -> Iterator[str]:
    if shaky := [run.name for run in runs if not run.timing_reliable]:
        yield (
            f"The timing of {len(shaky)} of {len(runs)} runs is unreliable; measure again on a "
            "quiet machine, with a core or GPU for each device."
        )


def learning_doubts(baseline: Runs, candidate: Runs) -> Iterator[str]:
    for name, arm in (("baseline", baseline), ("candidate", candidate)):
        digests = [run.samples_digest for run in arm if run.samples_digest]
        if len(set(digests)) < len(digests):
            yield (
                f"Runs of the {name} generated the same responses, so they are one sample of "
                "learning; give each run a seed of its own."
            )
    runs = [*baseline, *candidate]
    if len(metrics := distinct_metrics(runs)) > 1:
        yield f"The runs' qualities are different metrics ({', '.join(metrics)}); set metric."
    if len({run.setup.settings.get("data_digest") for run in runs} - {None}) > 1:
        yield "The runs differ in their data or their reward, so their qualities do not compare."


def why_unknown(name: GainName, baseline: Runs, candidate: Runs, quality: float | None) -> str:
    """Why the runs give no such gain."""
    runs = [*baseline, *candidate]
    if name.needs_quality:
        if reason := why_incomparable([baseline, candidate]):
            return reason
        reached, evaluated = count_reached(runs, quality)
        if evaluated < len(runs):
            return "not every run was evaluated"
        if any(met_before_training(run, quality) for run in runs):
            return f"quality {quality:g} is met before training"
        if name is not GainName.TO_QUALITY and reached < evaluated:
            return f"only {reached} of {evaluated} runs reach quality {quality:g}"
        cost = "seconds" if name is GainName.TO_QUALITY else "tokens or seconds"
        return f"not every run records the {cost} that it spent up to quality {quality:g}"
    if not common_window([baseline, candidate]).steps:
        return "there is no step that every run took"
    if name is GainName.ROLLOUT and any(run.overlapped for run in runs):
        return "generation overlaps the update, so the rollout phase is only a wait"
    if name is GainName.ROLLOUT and any(Phase.ROLLOUT not in run.steps.phases for run in runs):
        return "not every run times its rollout phase"
    if name is GainName.DEVICE_SECONDS and any(run.devices is None for run in runs):
        return "not every run counts its devices (set devices)"
    if name is GainName.MONEY and any(run.price_per_hour is None for run in runs):
        return "not every run has a price for its devices"
    return "a run's time is missing or 0"
