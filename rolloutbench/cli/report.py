"""`rolloutbench report`."""

from pathlib import Path
from typing import Any

import click

from rolloutbench.cli import options


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--out",
    type=Path,
    metavar="DIR",
    help="Where to write.  [default: a study's own folder, else ./report]",
)
@options.reading
@options.crossing
def report(paths: tuple[str, ...], out: Path | None, **reading: Any) -> None:
    """Write a report as HTML and Markdown, with figures, tables and a trace.

    Give one study's folder, or one PATH for each arm. The first arm is the baseline, and the
    verdict is about the last.
    """
    from rolloutbench.analysis.arms import Reading
    from rolloutbench.report.answers import report_on
    from rolloutbench.report.terminal import print_verdict

    folder, summary = report_on(paths, out, Reading(**reading))
    print_verdict(summary)
    click.echo(f"Report: {folder / 'report.html'}")
