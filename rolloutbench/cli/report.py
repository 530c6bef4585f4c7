"""`rolloutbench report`."""

from pathlib import Path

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
def report(
    paths: tuple[str, ...],
    out: Path | None,
    quality: float | None,
    metric: str | None,
    devices: int | None,
    about: tuple[str, ...],
    crossing: str,
) -> None:
    """Write a report as HTML and Markdown, with figures, tables and a trace.

    Give one study's folder, or one PATH for each arm. The first arm is the baseline, and the
    verdict is about the last.
    """
    from rolloutbench.report.answers import report_on
    from rolloutbench.report.terminal import print_verdict

    folder, summary = report_on(paths, out, quality, metric, devices, about, crossing)
    print_verdict(summary)
    click.echo(f"Report: {folder / 'report.html'}")
