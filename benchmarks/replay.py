"""Does a replay of the baseline's trace predict the step time of a study's other arms?

    python benchmarks/replay.py RUNS PROFILE

RUNS holds recorded runs, in which one arm has no method. Each seed of each arm is simulated from
that seed's baseline trace alone, with the arm's settings and the costs in PROFILE.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from rolloutbench.errors import InputError
from rolloutbench.methods import registry
from rolloutbench.record.reader import find_runs, read_run_info, read_table
from rolloutbench.virtual.simulation.plan import Settings, plan_scenarios
from rolloutbench.virtual.simulation.population import load_population
from rolloutbench.virtual.simulation.runs import simulate_run

COLUMNS = ("step_s", "other_s", "trained_tokens")


def predicted(info, steps, trace, profile):
    settings = {
        f"{table}.{key}": info.config[table][key]
        for table in ("rollout", "train")
        for key, _ in getattr(Settings(), table)
    }
    (scenario,) = plan_scenarios(
        trace, ["lpt"], [len(info.devices)], profile, steps, overrides=settings
    )
    recipes = tuple(registry.find(each.name).with_params(each.params) for each in info.methods)
    rows = simulate_run(scenario, replace(scenario.arms[0], recipes=recipes), info.seed).steps
    return [np.mean([row[name] for row in rows]) for name in COLUMNS]


def replay(place, profile):
    """By arm, the baseline first: an array over seeds, recorded and simulated, and COLUMNS."""
    runs = {folder: read_run_info(folder) for folder in find_runs(place)}
    traces = {i.seed: load_population(str(f)) for f, i in runs.items() if not i.methods}
    if not traces or any(info.seed not in traces for info in runs.values()):
        raise InputError(f"{place}: each seed needs a recorded run with no method")
    arms = defaultdict(list)
    for folder, info in sorted(runs.items(), key=lambda run: bool(run[1].methods)):
        steps = read_table(folder, "steps", COLUMNS)
        recorded = [np.mean(steps[name].to_numpy()) for name in COLUMNS]
        arms[info.arm].append([recorded, predicted(info, len(steps), traces[info.seed], profile)])
    modes = sorted({info.mode.value for info in runs.values()})
    unreliable = sum(not info.timing_reliable for info in runs.values())
    print(f"{len(runs)} runs, {' and '.join(modes)}; {unreliable} marked as unreliable in timing")
    return {name: np.array(seeds) for name, seeds in arms.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("profile")
    args = parser.parse_args()
    try:
        arms = replay(args.runs, args.profile)
    except InputError as error:
        parser.error(str(error))

    print(
        "| arm | recorded s/step | simulated | error | by seed | recorded gain | simulated "
        "| `other` | error in trained tokens |\n" + "|---" * 9 + "|"
    )
    baseline = next(iter(arms.values())).mean(axis=0)[:, 0]
    for name, seeds in arms.items():
        (step_s, other_s, tokens), (simulated_s, _, simulated_tokens) = seeds.mean(axis=0)
        errors = seeds[:, 1, 0] / seeds[:, 0, 0] - 1
        print(
            f"| {name} | {step_s:.3f} | {simulated_s:.3f} | {simulated_s / step_s - 1:+.1%} "
            f"| {errors.min():+.0%} to {errors.max():+.0%} | {baseline[0] / step_s:.2f} "
            f"| {baseline[1] / simulated_s:.2f} | {other_s / step_s:.1%} "
            f"| {simulated_tokens / tokens - 1:+.1%} |"
        )


if __name__ == "__main__":
    main()
