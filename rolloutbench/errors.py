"""The failures that reach a user as one message, with no traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """Bad usage or input. The message says what, where and how to mend it. Exit code 2."""


class NewerFormatError(InputError):
    """A later release stored it, so it is not damaged."""


class RunError(RuntimeError):
    """A run broke after it had started. Exit code 1."""


class DivergedError(RunError):
    """Training gave numbers that are not finite."""


class HungError(RunError):
    """A worker stopped answering."""


class CheckpointError(RunError):
    """A run cannot go on from its checkpoint. The message follows the word "because"."""


class StoppedError(Exception):
    """SIGTERM asked for a stop, and the runs under way have made it. Exit code 143."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message about an unknown name: the nearest one, or all of them."""
    names = sorted(choices)
    by_lower = {name.lower(): name for name in names}
    nearest = get_close_matches(word.lower(), by_lower, n=1)
    return (
        f'did you mean "{by_lower[nearest[0]]}"?' if nearest else f"choose from {', '.join(names)}"
    )


def some(names: Sequence[str], most: int = 12) -> str:
    """Names from a user's file, for a message: the first few, each of a bounded length."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + more


def first_line(error: Exception, most: int = 300) -> str:
    """Another library's error, for a message. A long one is cut between words, and shows it."""
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    return line if len(line) <= most else line[:most].rsplit(" ", 1)[0] + " ..."
