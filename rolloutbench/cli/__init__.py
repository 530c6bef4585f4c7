"""The command line. A command's module imports what it needs only when the command runs."""

import sys

import click

from rolloutbench import __version__
from rolloutbench.cli.calibrate import calibrate
from rolloutbench.cli.catalogue import catalogue
from rolloutbench.cli.check import check
from rolloutbench.cli.compare import compare
from rolloutbench.cli.compose import compose
from rolloutbench.cli.doctor import doctor
from rolloutbench.cli.explore import explore
from rolloutbench.cli.report import report
from rolloutbench.cli.run import run
from rolloutbench.cli.schema import schema
from rolloutbench.cli.show import show
from rolloutbench.cli.simulate import simulate
from rolloutbench.errors import InputError, RunError, StoppedError

EXIT_BROKE = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
EXIT_TERMINATED = 143


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rolloutbench")
def cli() -> None:
    """Does this technique really make reinforcement learning of language models cheaper?"""


cli.add_command(run)
cli.add_command(show)
cli.add_command(compare)
cli.add_command(compose)
cli.add_command(report)
cli.add_command(check)
cli.add_command(explore)
cli.add_command(catalogue)
cli.add_command(calibrate)
cli.add_command(simulate)
cli.add_command(doctor)
cli.add_command(schema)


def main(args: list[str] | None = None) -> None:
    try:
        code = cli.main(args, prog_name="rolloutbench", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except click.Abort:
        click.echo("Interrupted.", err=True)
        code = EXIT_INTERRUPTED
    except StoppedError:
        click.echo("Stopped.", err=True)
        code = EXIT_TERMINATED
    except (InputError, RunError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        code = EXIT_USAGE if isinstance(error, InputError) else EXIT_BROKE
    sys.exit(code or 0)
