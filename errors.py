"""The errors that end a command with a message and no traceback."""

import difflib
import errno
import math
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Any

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
        raise UserError(f"{name} is {_in_short(value)}, and the limit is {_in_short(most)}. Lower it.")


def _in_short(number: float) -> str:
    if isinstance(number, int) and number < 10**13:
        return f"{number:,}"
    return f"{Decimal(number) if 1e308 < number < math.inf else number:.6g}"  # an int can be too large for a float


def check_type(name: str, value: Any, hint: Any) -> None:
    """Raise a UserError unless the value is of the type `hint`, and within the limits that it declares."""
    from pydantic import ValidationError  # here and not above, since --help should not wait for it

    try:
        validator(hint).validate_python(value)
    except ValidationError as error:
        raise UserError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from None


@cache
def validator(hint: Any) -> Any:
    """Return pydantic's adapter for a type."""
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False))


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
