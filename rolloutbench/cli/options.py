"""The options that the commands which read runs have in common."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

as_json = click.option(
    "--json", "as_json", is_flag=True, help="Write JSON alone to standard output."
)
report_folder = click.option(
    "--out", type=Path, metavar="DIR", help="Write a report with its exports there."
)
crossing = click.option(
    "--crossing",
    type=click.Choice(["interpolated", "first"]),
    default="interpolated",
    show_default=True,
    help="first: C(q) at the first evaluation that meets q, even if the run then collapses.",
)

_READING = (
    click.option(
        "--quality", type=float, metavar="Q", help="The target of C(q).  [default: the workload's]"
    ),
    click.option(
        "--metric",
        metavar="KEY",
        help='What counts as quality: a key of a log, a column, or "reward" for training reward.',
    ),
    click.option(
        "--devices",
        type=click.IntRange(min=1),
        metavar="N",
        help="The device count, where PATH has none.",
    ),
    click.option(
        "--about",
        multiple=True,
        metavar="FILE|KEY=VALUE",
        help="What a log does not say, as in hardware=H100, or a TOML file of it. Repeatable.",
    ),
)


def reading(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_READING):
        command = option(command)
    return command


def echo_json(result: object) -> None:
    from rolloutbench.report.json_output import json_text

    click.echo(json_text(result), nl=False)
