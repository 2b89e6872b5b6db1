"""The errors that end a command with a message and no traceback."""

import difflib
import errno
from collections.abc import Iterable

NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "your quota on that disk is used up",
    errno.EFBIG: "it would pass the limit on a file's size",
}


class NumscopeError(Exception):
    """The work could not be finished. The message names the cause and the remedy in a line or two."""

    exit_status = 1


class UserError(NumscopeError, ValueError):
    """An argument, a config or an input file is at fault."""

    exit_status = 2


class Diverged(NumscopeError):
    """A run's loss or gradient stopped being finite."""


def check_range(name: str, value: int | None, least: int, most: int | None = None) -> None:
    """Raise a UserError about the flag or key `name` unless its value is None or in the range."""
    if value is not None and (value < least or (most is not None and value > most)):
        wanted = f"at least {least}" if most is None else f"from {least} to {most}"
        raise UserError(f"{name} must be {wanted}, not {value}.")


def check_limit(name: str, value: float | None, most: float) -> None:
    """Raise a UserError if a flag, a key or a product of keys is past the limit that is stated for it."""
    if value is not None and value > most:
        given, limit = (f"{n:,}" if isinstance(n, int) and n < 10**13 else f"{n:.6g}" for n in (value, most))
        raise UserError(f"{name} is {given}, and the limit is {limit}. Lower it.")


def did_you_mean(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """Return " Did you mean ...?" with the closest choice after `prefix`, or "" if none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""


def in_a_line(error: BaseException) -> str:
    """Return another library's exception as one short line, to quote in a message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def explain_os_error(error: OSError) -> str:
    """Return the message for a failure of the system. One for want of room says so, with the path and the remedy."""
    if error.errno not in NO_ROOM:
        return str(error)
    return (
        f"Could not write {error.filename or 'a file'}: {NO_ROOM[error.errno]} ({error.strerror}). "
        "Make room, and repeat the command."
    )
