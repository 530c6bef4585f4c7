"""`rolloutbench show`."""

from typing import Any

import click

from rolloutbench.cli import options


@click.command()
@click.argument("path")
@options.reading
@options.as_json
def show(path: str, as_json: bool, **reading: Any) -> None:
    """Show where the time and the tokens of runs went, and their cost to quality.

    PATH is a run, a log, a table, a folder of them, or - for standard input. PATH::GLOB picks
    runs by name.
    """
    from rolloutbench.analysis.arms import Reading
    from rolloutbench.report.answers import show_runs

    found = show_runs(path, Reading(**reading))
    if as_json:
        options.echo_json(found)
    else:
        from rolloutbench.report.terminal import print_runs

        print_runs(found)
