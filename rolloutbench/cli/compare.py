"""`rolloutbench compare`."""

from pathlib import Path
from typing import Any

import click

from rolloutbench.cli import options


@click.command()
@click.argument("baseline")
@click.argument("candidate")
@options.reading
@options.crossing
@options.report_folder
@options.as_json
def compare(baseline: str, candidate: str, out: Path | None, as_json: bool, **reading: Any) -> None:
    """Say whether CANDIDATE is cheaper than BASELINE, and how sure that is.

    Each is one arm: a run, a log, a table, or a folder of them. PATH::GLOB picks runs by name.
    """
    from rolloutbench.analysis.arms import Reading
    from rolloutbench.report.answers import compare_arms
    from rolloutbench.report.comparison import compare_result

    summary = compare_arms([baseline, candidate], Reading(**reading), out)
    if as_json:
        options.echo_json(compare_result(summary))
    else:
        from rolloutbench.report.terminal import print_comparison

        print_comparison(summary)
    if out:
        click.echo(f"Report: {out / 'report.html'}", err=True)
