"""Reading the numbers' vectors from a GloVe, word2vec or fastText file, as a stream.

gensim's `load_word2vec_format` holds every vector in memory, and fails on a byte-order mark, tabs, and the tokens with
spaces that GloVe's 840B file has. So this reader is ours. It stops once it has every number that is wanted. Of a token
that occurs twice the first counts, as in gensim.
"""

import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..data.vocabulary import FEWEST_NUMBERS, cut_to_tens
from ..errors import UserError
from . import binary_vectors
from .files import check_has_content
from .options import Embeddings
from .text_files import SAMPLE_LINES, check_last_value, is_float, numbered_lines, numbers_the_columns, opened, ragged

ROWS_BELOW_HEADER = 20
"""A first line is compared with this many, to tell whether it is a header."""

# Formats that are not read, by their first bytes, and what to do about each.
OTHER_FORMATS = {
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"): "a pickle, which is never loaded. Save the table with numpy.save, "
    "or gensim's vectors with save_word2vec_format",
    (b"GGUF",): "a GGUF file, which is not read. Give the model that it was converted from",
    (b"\x89HDF",): "an HDF5 file, which is not read. Save the table with numpy.save",
    (b"PAR1", b"ARROW1"): "a Parquet or Arrow file, which is not read here. Save the table as CSV or with numpy.save",
    (b"\x93NUMPY", b"PK\3\4"): "an array or an archive inside a compressed file. Unpack it",
}

Vectors = Iterator[tuple[str, NDArray[Any]]]

_HEADER = re.compile(r"\s*([0-9]+)[ \t]+([0-9]+)\s*")
# Not str.split, which also cuts at the no-break spaces that tokens hold.
_FIELD = re.compile(r"[^ \t\n]+")
_FIRST_FIELD = re.compile(r"[ \t]*([^ \t\n]*)")

logger = logging.getLogger(__name__)


def read_vectors(path: Path, limit: int) -> Embeddings:
    """Return the vectors of the numbers below `limit`, as far as they run unbroken from 0."""
    kind, found = find_vectors(path, {str(number) for number in range(limit)})
    count, tokens = unbroken_run({*map(int, found)}, limit, str(path))
    return Embeddings(np.stack([found[str(number)] for number in range(count)]), kind, {"tokens": tokens})


def find_vectors(path: Path, wanted: Collection[str]) -> tuple[str, dict[str, NDArray[Any]]]:
    """Return the name of the file's format, and the vectors of those wanted tokens that it has."""
    found: dict[str, NDArray[Any]] = {}
    repeated = []
    with opened(path) as (content, tick):
        kind, vectors = _reader(content, wanted, tick, path)
        for token, vector in vectors:
            if token in found:
                repeated.append(token)
            found.setdefault(token, vector)
            if len(found) == len(wanted):
                break
    if repeated:
        logger.warning("%s has some tokens twice, such as %s. The first vector counts.", path, repeated[0])
    return kind, found


def check_is_vectors(path: Path) -> None:
    """Raise an error that says what a file is, unless it begins as word vectors do."""
    with opened(path) as (content, tick):
        _reader(content, (), tick, path)


def unbroken_run(numbers: Collection[int], limit: int, name: str) -> tuple[int, str]:
    """Return how many of the numbers 0, 1, 2, ... are probed, given those that have a vector, and a description."""
    run = next((number for number in range(limit) if number not in numbers), limit)
    if not numbers:
        raise UserError(f"{name} has no number tokens: no vector is named 0, 1, 2 or so.")
    if run < FEWEST_NUMBERS:
        raise UserError(f"{name} lacks the number {run}. The probes need each of 0 to {FEWEST_NUMBERS - 1} at least.")
    count = cut_to_tens(run, limit)
    return count, f'bare, "0" to "{count - 1}"' + (f" ({run} has no vector)" if run < limit else "")


def _reader(
    content: io.BufferedReader, wanted: Collection[str], tick: Callable[[], None], path: Path
) -> tuple[str, Vectors]:
    """Return the format's name and its vectors. The content decides, since `.bin` and `.txt` each mean two formats."""
    head = content.peek(4096)
    check_has_content(head, str(path))
    for openings, what in OTHER_FORMATS.items():
        if head.startswith(openings):
            raise UserError(f"{path} is {what}.")
    if binary := binary_vectors.reader_for(head):
        kind, read = binary
        return kind, read(content, wanted, tick, path)
    lines = numbered_lines(content)
    return "word vectors", _text(_Beginning.of(lines, path), lines, wanted, tick, path)


@dataclass(frozen=True)
class _Beginning:
    """The first lines of a text file, from which its layout is known."""

    lines: list[tuple[int, str]]
    """With their numbers, and without any header."""
    width: int
    promised: int
    """How many vectors a header says there are, or 0."""

    @classmethod
    def of(cls, lines: Iterator[tuple[int, str]], path: Path) -> Self:
        sample = list(islice(lines, SAMPLE_LINES))
        numeric = [(number, line) for number, line in sample if is_float(_FIELD.findall(line)[-1])]
        widths = Counter(len(_FIELD.findall(line)) - 1 for _, line in numeric)
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        if not width or len(numeric) < len(sample) / 2:
            raise _unknown(path)
        first, *below = (_FIELD.findall(line) for _, line in numeric[:ROWS_BELOW_HEADER])
        if numbers_the_columns(first, below):
            return cls([entry for entry in sample if entry != numeric[0]], width, promised=0)
        header = _HEADER.fullmatch(sample[0][1])
        if not header or not (width > 1 or (header[2] == "1" and int(header[1]) >= len(sample) - 1)):
            return cls(sample, width, promised=0)
        if int(header[2]) != width:
            raise UserError(f"{path} says that a vector has {header[2]} values, but most have {width}. Mend it.")
        return cls(sample[1:], width, promised=int(header[1]))

    def whole_values(self) -> Iterator[str]:
        """Yield the values on the lines that end."""
        rows = (_FIELD.findall(line) for _, line in self.lines if line.endswith("\n"))
        return (value for row in rows if len(row) > self.width for value in row[-self.width :] if is_float(value))


def _text(
    beginning: _Beginning,
    rest: Iterator[tuple[int, str]],
    wanted: Collection[str],
    tick: Callable[[], None],
    path: Path,
) -> Vectors:
    """Yield the wanted vectors of a text file, which has a token and its values on each line."""
    width, promised = beginning.width, beginning.promised
    count, met = 0, set()
    too_long: dict[str, UserError] = {}
    for number, line in chain(beginning.lines, rest):
        count += 1
        tick()
        start = _FIRST_FIELD.match(line)
        if not start or (token := start[1]) not in wanted:
            continue
        values = _FIELD.findall(line, start.end())
        if len(values) > width:  # a token with spaces, such as "1 1/2", unless the number has no other line
            if all(map(is_float, values)):
                too_long.setdefault(token, ragged(path, number, line, token, len(values), width))
            continue
        if len(values) < width and token not in met:
            raise ragged(path, number, line, token, len(values), width)
        if values and token not in met:
            check_last_value(path, number, line, values[-1], beginning.whole_values())
        if bad := [value for value in values if not is_float(value)]:
            raise UserError(f"{path}, line {number}: {bad[0][:20]!r} is not a number. Mend the line.")
        met.add(token)
        yield token, np.array(values, dtype=np.float64)
    if count < promised:
        raise UserError(f"{path} is truncated: it has {count:,} of its {promised:,} vectors. Download it again.")
    missing = next(str(number) for number in range(len(wanted) + 1) if str(number) not in met)
    if missing in too_long:
        raise too_long[missing]


def _unknown(path: Path) -> UserError:
    return UserError(
        f"Cannot probe {path}: its lines are no rows of numbers. Give a run, a Hugging Face model, a PyTorch, "
        "safetensors, NumPy or CSV file, or the vectors of GloVe, word2vec or fastText."
    )
