"""`rolloutbench calibrate`."""

from pathlib import Path

import click

from rolloutbench.cli.run import set_option, workload_option
from rolloutbench.errors import InputError


@click.command()
@workload_option
@set_option
@click.option(
    "--devices", type=click.IntRange(1), metavar="N", help="Workers to measure on, as for run."
)
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="PROFILE"
)
def calibrate(workload: str, assignments: tuple[str, ...], devices: int | None, out: Path) -> None:
    """Measure this machine's cost profile for a workload, for use with --clock virtual."""
    from rolloutbench.config import load_workload
    from rolloutbench.files.settings import parse_assignment
    from rolloutbench.record.store import replace_file
    from rolloutbench.run.calibration import measure_profile
    from rolloutbench.tasks import load_task
    from rolloutbench.virtual.profile import load_profile

    if out.exists() and out.stat().st_size:
        try:
            load_profile(str(out))
        except InputError:
            raise InputError(f"{out} exists and is not a profile; choose another --out") from None
    settings = load_workload(workload, dict(map(parse_assignment, assignments)))
    task = load_task(settings)
    click.echo("Calibrating; keep other work off this machine meanwhile.", err=True)
    profile = measure_profile(settings, task, devices)
    replace_file(out, profile.write)
    click.echo(f"{profile.description}\nUse it with: --clock virtual --profile {out}")
