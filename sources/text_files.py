"""What word vectors and tables share as files: opening one, reading its lines, and noticing a header or a cut."""

import io
import logging
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..core.input_files import decoded, decompressed
from ..core.terminal import progress
from ..errors import UserError, in_a_line

BUFFER = 1 << 18
SAMPLE_LINES = 100
LONGEST_LINE = 1 << 20
TOKENS_BETWEEN_TICKS = 4096

_AS_PYTHON = str.maketrans(",−", ".-")

logger = logging.getLogger(__name__)


@contextmanager
def opened(path: Path) -> Iterator[tuple[io.BufferedReader, Callable[[], None]]]:
    """Open the file's content. Also provide a function to call for each token, which moves the progress bar."""
    with ExitStack() as stack:
        raw: io.BufferedReader = io.BufferedReader(stack.enter_context(io.FileIO(path)), BUFFER)
        advance = stack.enter_context(progress(f"Reading {path.name}", path.stat().st_size))
        tokens = shown = 0

        def tick() -> None:
            nonlocal tokens, shown
            tokens += 1
            if tokens % TOKENS_BETWEEN_TICKS == 0:
                advance(raw.tell() - shown)
                shown = raw.tell()

        try:
            yield (_unzipped(raw, path) if raw.peek(4).startswith(b"PK\3\4") else decompressed(raw)), tick
        except UnicodeError as error:
            raise UserError(f"{path} cannot be read as text ({in_a_line(error)}). Save it as UTF-8.") from None
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(f"{path} is truncated or damaged. Download or save it again.") from None


def numbered_lines(content: io.BufferedReader) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number and its line end."""
    text = decoded(content, "utf-8")
    lines = enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), start=1)
    return ((number, line) for number, line in lines if not line.isspace())


def is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def is_number(text: str) -> bool:
    return is_float(text.translate(_AS_PYTHON))


def value_of(text: str) -> float:
    """Read a float, also with a decimal comma or a typographic minus."""
    return float(text.translate(_AS_PYTHON))


def is_digits(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def numbers_the_columns(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Return True if a row is a header such as pandas' `0 1 2 ...`, and not values like those of the rows below it."""
    numbers = [value_of(cell) for cell in row if is_number(cell)]
    if not below or not numbers:
        return False
    counts_up = numbers[0] in (0, 1) and _steps_by_one(row)
    if len(numbers) == 1:
        return counts_up and not row[0]
    if len(numbers) == 2:  # `0 1` may as well be the vector of 0, or a sine and a cosine
        return counts_up and (len(below[0]) > 2 or row[0] == below[0][0])
    if counts_up:
        return not _steps_by_one(below[0])
    # Some columns were chosen, or a column of labels came first.
    rises = all(is_digits(cell) for cell in row if is_number(cell)) and all(a < b for a, b in pairwise(numbers[1:]))
    return rises and len(numbers) > 3 and any("." in cell or "," in cell for cell in below[0][1:])


def check_last_value(path: Path, number: int, line: str, value: str, others: Iterable[str]) -> None:
    """Refuse a file that seems to be cut inside `value`, and warn if it may be. `others` are values that are whole."""
    if not line.endswith(value):  # a line end or a delimiter follows it
        return
    length, *lengths = (len(each.replace(",", ".").partition(".")[2]) for each in (value, *others))
    ending = f"{path} ends without a line end, and on line {number} its last value, {value}, is shorter than"
    if not is_number(value) or length < min(lengths, default=0):
        raise UserError(f"{ending} all others, so it seems truncated. Copy it again, or if it is whole, end the line.")
    if length < max(lengths, default=0):
        logger.warning("%s some others. If the file is truncated, that value is wrong.", ending)


def ragged(path: Path, number: int, line: str, name: str, values: int, width: int) -> UserError:
    if values < width and not line.endswith("\n"):
        return UserError(
            f"{path} is truncated: it ends on line {number}, after {values} of {width} values. Copy it again."
        )
    return UserError(f"{path} is ragged: on line {number}, {name} has {values} values, not {width}. Mend the line.")


def _steps_by_one(row: Sequence[str]) -> bool:
    return all(b == a + 1 for a, b in pairwise(value_of(cell) for cell in row if is_number(cell)))


def _unzipped(raw: io.BufferedReader, path: Path) -> io.BufferedReader:
    archive = zipfile.ZipFile(raw)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if {"xl/workbook.xml", "content.xml"}.intersection(members):
        raise UserError(f"{path} is an office document. Save its table as CSV.")
    if len(members) != 1:
        raise UserError(f"{path} holds {len(members)} files: {', '.join(members[:6])}. Unpack it, and name one.")
    try:
        member: Any = archive.open(members[0])
    except RuntimeError as error:  # a password, or a compression that Python lacks
        raise UserError(f"{path} cannot be unpacked here ({in_a_line(error)}). Unpack it first.") from None
    return io.BufferedReader(member, BUFFER)
