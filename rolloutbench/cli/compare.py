"""`rolloutbench compare`."""

from pathlib import Path

import click

from rolloutbench.cli import options


@click.command()
@click.argument("baseline")
@click.argument("candidate")
@options.reading
@options.crossing
@options.report_folder
@options.as_json
def compare(
    baseline: str,
    candidate: str,
    quality: float | None,
    metric: str | None,
    devices: int | None,
    about: tuple[str, ...],
    crossing: str,
    out: Path | None,
    as_json: bool,
) -> None:
    """Say whether CANDIDATE is cheaper than BASELINE, and how sure that is.

    Each is one arm: a run, a log, a table, or a folder of them. PATH::GLOB picks runs by name.
    """
    from rolloutbench.report.answers import compare_arms
    from rolloutbench.report.comparison import comparison_json

    summary = compare_arms([baseline, candidate], quality, metric, devices, out, about, crossing)
    if as_json:
        options.echo_json(comparison_json(summary))
    else:
        from rolloutbench.report.terminal import print_comparison

        print_comparison(summary)
    if out:
        click.echo(f"Report: {out / 'report.html'}", err=True)
