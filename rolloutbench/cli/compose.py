"""`rolloutbench compose`."""

from pathlib import Path
from typing import Any

import click

from rolloutbench.cli import options


@click.command()
@click.argument("baseline")
@click.argument("a")
@click.argument("b")
@click.argument("ab")
@click.option(
    "--gain",
    metavar="NAME",
    help="The gain to judge.  [default: to_quality with a target, else device_seconds]",
)
@options.reading
@options.crossing
@options.report_folder
@options.as_json
def compose(
    baseline: str,
    a: str,
    b: str,
    ab: str,
    gain: str | None,
    out: Path | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Say whether the gains of two methods multiply.

    The four PATHs are the arms: neither method, A alone, B alone, and both.
    """
    from rolloutbench.analysis.arms import Reading
    from rolloutbench.report.answers import compose_arms

    found, summary = compose_arms([baseline, a, b, ab], gain, Reading(**reading), out)
    if as_json:
        options.echo_json(found)
    else:
        from rolloutbench.report.terminal import print_composition

        print_composition(found, summary)
    if out:
        click.echo(f"Report: {out / 'report.html'}", err=True)
