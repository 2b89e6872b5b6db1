"""The failures that end a command with a message, and no traceback."""

import difflib
from collections.abc import Iterable


class NumscopeError(Exception):
    """The work could not be finished. The message names the cause and the remedy in a line or two."""

    exit_status = 1


class UserError(NumscopeError, ValueError):
    """An argument, a config or an input file is at fault."""

    exit_status = 2


def check_range(name: str, value: int | None, least: int, most: int | None = None) -> None:
    """`name` is a flag or a key. None passes, as one that was not given."""
    if value is not None and (value < least or (most is not None and value > most)):
        wanted = f"at least {least}" if most is None else f"from {least} to {most}"
        raise UserError(f"{name} must be {wanted}, not {value}.")


def did_you_mean(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """A sentence, with a leading space, that suggests the closest choice; empty when none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""


def in_a_line(error: BaseException) -> str:
    """Another library's failure, to be quoted in a message of ours."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
