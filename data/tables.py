"""Reading the text column of JSON, CSV and Parquet files, a record at a time.

The json, csv and pyarrow libraries do the parsing. Two steps are ours. `json.load` and `pyarrow.json` cannot stream
an array, so `_json_values` does. `csv.Sniffer` guesses from the counts of characters, which the commas and spaces of
prose mislead, and it knows nothing of a title above the header, so `_find_header` looks for the text column's name.
"""

import csv
import io
import json
import logging
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any, TextIO

RECORD_LIMIT = 1 << 24
"""The most characters in one record."""

USUAL_NAMES = ("content", "contents", "raw_content", "body", "document", "article")
"""Where a file has no `text` column, one of these will do."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParseFailure:
    """Why one record is bad. The next can still be read."""

    cause: str


@dataclass
class FileError(Exception):
    """Why no more of a file can be read."""

    cause: str
    position: int | None = None


Record = tuple[int, str | ParseFailure]
"""A record's first line (in Parquet, its row), counted from 1, and what it holds."""

TOO_LONG = ParseFailure(f"the record is over the limit of {RECORD_LIMIT:,} characters. Split it.")


def read_json(stream: TextIO, name: str, column: str | None, lines_expected: bool) -> Iterator[Record]:
    """Yield the records of JSON lines, of an array, or of concatenated values. Either suffix comes in each form."""
    skipped, first = 0, stream.readline(RECORD_LIMIT + 1)
    while first.isspace():
        skipped, first = skipped + 1, stream.readline(RECORD_LIMIT + 1)
    if lines_expected:
        by_line = not re.match(r'\s*(\{\s*$|\[\s*(\{|"|$))', first)
    else:
        by_line = first.lstrip().startswith("{") and not isinstance(_parse(first), ParseFailure)
    values = _json_lines(_lines(stream, first), skipped + 1) if by_line else _json_values(stream, first, skipped + 1)
    field = None
    for line, value in values:
        for record in [value] if field or lines_expected else _unwrap(value, column):
            if isinstance(record, dict):
                field = field or _log_column(_text_column(record, column), name, column)
                yield line, _text(record[field]) if field in record else _no_column(record, field or column)
            else:
                yield line, record if isinstance(record, ParseFailure) else _text(record)


def _json_lines(lines: Iterable[str | ParseFailure], first_line: int) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, first_line):
        if isinstance(line, ParseFailure):
            yield number, line
        elif (line := line.lstrip("\ufeff")).strip():  # files that were joined keep their byte-order marks
            yield number, _parse(line)


def _parse(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return ParseFailure(f"this is not JSON ({getattr(error, 'msg', error)}). Mend the line.")


def _json_values(stream: TextIO, text: str, line: int) -> Iterator[tuple[int, Any]]:
    """Yield each value of a JSON text with its line. An outermost array yields its items."""
    decoder, gap, at, in_array, arrays = json.JSONDecoder(), re.compile(r"[\s,]*"), 0, False, 0
    while True:
        start = gap.match(text, at).end()  # type: ignore[union-attr]
        line, at = line + text.count("\n", at, start), start
        if text.startswith("]" if in_array else "[", at):
            at, in_array, arrays = at + 1, not in_array, arrays + (not in_array)
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:  # perhaps only because the value goes on
            if (left := len(text) - at) <= RECORD_LIMIT and (more := stream.read(max(left, 1 << 18))):
                text, at = text[at:] + more, 0
                continue
            if not left and not in_array:
                return
            failed_at, cause = getattr(error, "pos", at), getattr(error, "msg", str(error))
            if left > RECORD_LIMIT and (cause.startswith("Unterminated") or failed_at > len(text) - 16):
                raise FileError(TOO_LONG.cause, line) from None
            cause = f"this is not JSON ({cause if left else 'the array never ends'}). Mend the file."
            raise FileError(cause, line + text.count("\n", at, failed_at)) from None
        if arrays > 1 and not isinstance(value, dict):
            raise FileError("these arrays do not say which item is the text. Write objects with a text field.", line)
        yield line, value
        line, at = line + text.count("\n", at, end), end


def _unwrap(value: Any, column: str | None) -> list[Any]:
    """Return the records inside `{"data": [...]}`. Any other value is one record."""
    if not isinstance(value, dict):
        return [value]
    lists = [item for item in value.values() if isinstance(item, list) and item]
    if len(lists) != 1 or not isinstance(lists[0][0], dict) or _text_column(value, column or "text"):
        return [value]
    if (outer := _text_column(value, column)) is None:
        return lists[0]
    if inner := _text_column(lists[0][0], column):
        raise FileError(f"the text could be {outer!r}, or {inner!r} of the records inside. Give --text-column.")
    return [value]


def read_csv(stream: TextIO, name: str, column: str | None) -> Iterator[Record]:
    lines = map(_within_limit, _lines(stream, stream.readline(RECORD_LIMIT + 1)))
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_LIMIT))
    above, header, dialect = _find_header(lines, name, column)
    index = header.index(_log_column(_text_column(header, column), name, column) or "")
    rows = csv.reader(lines, strict=True, **dialect)
    while True:
        line = above + rows.line_num + 1
        try:
            row = next(rows)
        except StopIteration:
            return
        except FileError as error:
            raise FileError(error.cause, line) from None
        except csv.Error as error:
            # No later row can be trusted: we cannot tell whether it starts inside quotation marks.
            cause = f"a quotation mark is unpaired ({error}). Inside a quoted cell, double each one."
            raise FileError(TOO_LONG.cause if "field limit" in str(error) else cause, line) from None
        if not any(map(str.strip, row)) or [cell.lstrip("\ufeff") for cell in row] == header:
            continue
        if dialect["delimiter"] == "\t" and any("\n" in cell and "\t" in cell.partition("\n")[2] for cell in row):
            logger.warning(
                "%s, line %d: a quoted cell runs over lines that look like rows. Check its quotes.", name, line
            )
        if len(row) < _used_width(header) or _used_width(row) > len(header):
            yield line, ParseFailure(f"the row has {len(row)} cells, and the header {len(header)}. Quote the text.")
        else:
            yield line, row[index]


def _find_header(lines: Iterator[str], name: str, column: str | None) -> tuple[int, list[str], dict[str, Any]]:
    """Return the header's line number, its cells, and the options for `csv.reader`. A title may lie above it."""
    widest: list[str] = []
    above: list[str] = []
    delimiters = "\t,;|" if ".tsv" in name.lower() else ",;\t|"  # where the readings tie, the first counts
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip(",; \t\n"))
    for number, line in islice(filled, 10):
        dialects = [{"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in line} for delimiter in delimiters]
        readings = [(_cells(line, dialect), dialect) for dialect in dialects]
        for cells, dialect in sorted(readings, key=lambda reading: -len(reading[0])):
            # A line as wide as this one is no title: it is the header, and this a row that holds the word.
            is_row = any(_used_width(_cells(other, dialect)) >= max(2, _used_width(cells)) for other in above)
            if _text_column(cells, column) and not is_row:
                if above:
                    logger.warning("%s: the header is line %d, and what is above it is left out.", name, number)
                return number, cells, dialect
            if is_row and len(cells) > 1:
                break
        widest = widest or max((cells for cells, _ in readings), key=len)
        above.append(line)
    if widest:
        raise FileError(_no_column(widest, column).cause, 1)
    raise FileError("the file is empty: it has no header.")


def _cells(line: str, dialect: dict[str, Any]) -> list[str]:
    return next(csv.reader([line], **dialect))


def _used_width(cells: list[str]) -> int:
    """Count the cells, without the empty ones that spreadsheets leave at the end."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def read_parquet(content: io.BufferedReader, name: str, column: str | None, seekable: bool) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    with ExitStack() as stack:
        file: IO[bytes] = content if seekable else stack.enter_context(tempfile.TemporaryFile())
        if not seekable:
            shutil.copyfileobj(content, file)
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            names = table.schema_arrow.names
            if (field := _log_column(_text_column(names, column), name, column)) is None:
                raise FileError(_no_column(names, column).cause)
            batches = table.iter_batches(batch_size=256, columns=[field], use_threads=False)
            values = chain.from_iterable(batch.column(0).to_pylist() for batch in batches)
            yield from enumerate(map(_text, values), 1)
        except pyarrow.ArrowException as error:
            raise FileError(f"this is not a whole Parquet file. Fetch it again. ({error})") from None


def _lines(stream: TextIO, line: str) -> Iterator[str | ParseFailure]:
    """Yield `line`, which is already read, and then the rest. An overlong line is skipped, and yields an error."""
    while line:
        if len(line) <= RECORD_LIMIT or line.endswith("\n"):
            yield line
        else:
            yield TOO_LONG
            while line and not line.endswith("\n"):
                line = stream.readline(RECORD_LIMIT)
        line = stream.readline(RECORD_LIMIT + 1)


def _within_limit(line: str | ParseFailure) -> str:
    if isinstance(line, ParseFailure):
        raise FileError(line.cause)
    return line


def _text(value: Any) -> str | ParseFailure:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return ParseFailure(f"the text is {'null' if value is None else f'{value!r:.40}'}, not a string. Mend the record.")


def _text_column(names: Iterable[str], wanted: str | None) -> str | None:
    """Return the text column's name, ignoring case and outer spaces, or None unless exactly one fits."""
    if wanted in (names := list(names)) and names.count(wanted) == 1:
        return wanted
    for fitting in [(wanted.strip().lower(),)] if wanted else [("text",), USUAL_NAMES]:
        if found := [name for name in names if name.strip().lower() in fitting]:
            return found[0] if len(found) == 1 else None
    return None


def _log_column(field: str | None, name: str, wanted: str | None) -> str | None:
    if field and not wanted and field.strip().lower() != "text":
        logger.info("%s: reading the column %r.", name, field)
    return field


def _no_column(names: Iterable[str], wanted: str | None) -> ParseFailure:
    listed = ", ".join(f"{name[:30]!r}" for name in islice(names, 20)) or "nothing"
    return ParseFailure(f"no single column {wanted or 'text'!r} among {listed}. Name the right one with --text-column.")
