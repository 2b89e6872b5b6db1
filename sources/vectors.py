"""Reading word vectors (GloVe, word2vec, fastText), and tables that pandas, NumPy or a spreadsheet saved as text.

gensim reads the binary formats, and pandas the tables. Word vectors in text are read here, a line at a time: gensim
fails on the tokens with spaces that GloVe's 840B file has, and silently misreads tabs and a byte-order mark.
"""

import csv
import io
import logging
import re
import shutil
import struct
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..core.input_files import decoded, decompressed, reading
from ..core.terminal import progress
from ..data.vocabulary import FEWEST_NUMBERS, cut_to_tens
from ..errors import UserError
from .files import read_spans
from .options import Embeddings

if TYPE_CHECKING:
    from pandas import DataFrame, Series

SAMPLE_LINES = 100
"""A text file's layout is known from this many lines."""
DELIMITERS = "\t;|,"
"""The first of these that most lines have separates a table's cells. Otherwise blanks do."""
TEXT, WORD2VEC, FASTTEXT = "word vectors", "word2vec vectors", "fastText vectors"
FASTTEXT_MAGIC = struct.pack("<i", 793712314)

Cells = Sequence[str]

_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|-?inf", re.IGNORECASE)
# A row with numbers in any spelling is never skipped as a title, since that would shift the others.
_NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|nan|-?inf", re.IGNORECASE)
_COMMENT = re.compile("#( |$)")  # and not a spreadsheet's #N/A
_WORD2VEC_HEADER = re.compile(r"\s*([0-9]+)[ \t]+([0-9]+)\s*")
_WORD_VECTOR = re.compile(r'\s*([^\s.,;|"]+)([ \t]+[-+]?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?)+\s*')
# Not str.split, which also cuts at the no-break spaces that tokens hold.
_FIELD = re.compile(r"[^ \t\n]+")

logger = logging.getLogger(__name__)


def is_table(path: Path) -> bool:
    """Return False for word vectors: a binary file, or text whose lines are a token and then fractions after blanks."""
    if _format(path) != TEXT:
        return False
    with _content(path) as content:
        sample = list(islice(_lines(content), SAMPLE_LINES))
    tokens = {found[1] for _, line in sample if (found := _WORD_VECTOR.fullmatch(line))}
    return len(tokens) <= len(sample) / 4


def read_vectors(path: Path, limit: int) -> Embeddings:
    """Return the vectors of the numbers below `limit`, as far as they run unbroken from 0."""
    kind, found = find_vectors(path, {str(number) for number in range(limit)})
    count, tokens = unbroken_run({*map(int, found)}, limit, str(path))
    return Embeddings(np.stack([found[str(number)] for number in range(count)]), kind, {"tokens": tokens})


def find_vectors(path: Path, wanted: Collection[str]) -> tuple[str, dict[str, NDArray[Any]]]:
    """Return the name of the file's format, and the vectors of those wanted tokens that it has."""
    kind = _format(path)
    return kind, _text_vectors(path, wanted) if kind == TEXT else _binary_vectors(path, wanted, kind)


def unbroken_run(numbers: Collection[int], limit: int, name: str) -> tuple[int, str]:
    """Return how many of the numbers 0, 1, 2, ... are probed, given those that have a vector, and a description."""
    run = next((number for number in range(limit) if number not in numbers), limit)
    if run < FEWEST_NUMBERS:
        raise UserError(f"{name} lacks the number {run}. The probes need each of 0 to {FEWEST_NUMBERS - 1} at least.")
    count = cut_to_tens(run, limit)
    return count, f'bare, "0" to "{count - 1}"' + (f" ({run} has no vector)" if run < limit else "")


def _format(path: Path) -> str:
    """Return the format by the content, since `.bin` means two formats."""
    with _content(path) as content:
        opening = content.read(4096)
    if opening.startswith(FASTTEXT_MAGIC):
        return FASTTEXT
    # word2vec's text has the same header as its binary, whose floats are no digits and soon hold a control byte.
    is_binary = re.match(rb"[0-9]+ [0-9]+[ \r]*\n(?![^ \t]*([ \t]+[-+.0-9eE]+){2})(?s:.*)[\0-\x08\x0e-\x1a]", opening)
    return WORD2VEC if is_binary else TEXT


def _binary_vectors(path: Path, wanted: Collection[str], kind: str) -> dict[str, NDArray[Any]]:
    from gensim.models import KeyedVectors
    from gensim.models.fasttext import load_facebook_vectors

    logger.info("Loading all of %s.", path)
    with _content(path) as content, TemporaryDirectory(prefix="numscope-") as scratch:
        file = path.absolute()  # gensim would take some relative names for web addresses
        if not content.peek(4).startswith(read_spans(path, [(0, 4)])):
            # gensim reads a compressed fastText file as garbage, without an error.
            with (file := Path(scratch, "vectors.bin")).open("wb") as unpacked:
                shutil.copyfileobj(content, unpacked)
        load = load_facebook_vectors if kind == FASTTEXT else partial(KeyedVectors.load_word2vec_format, binary=True)
        vectors = load(str(file))
    if None in vectors.index_to_key:  # gensim takes `7 Up` for a second 7, whose vector begins with "Up"
        raise UserError(f"{path} has a token twice, or a token with a space in it. Save the vectors as text.")
    # fastText would make up any other token from its n-grams, and that would measure its spelling alone.
    return {token: vectors[token] for token in wanted if token in vectors.key_to_index}


def _text_vectors(path: Path, wanted: Collection[str]) -> dict[str, NDArray[Any]]:
    """Read a token and its values from each line, until every wanted one is found. Of two the first counts."""
    found: dict[str, NDArray[Any]] = {}
    too_long: dict[str, int] = {}
    with _content(path) as content, progress(f"Looking for tokens in {path.name}", len(wanted)) as advance:
        lines = _lines(content)
        sample = list(islice(lines, SAMPLE_LINES))
        rows = [_FIELD.findall(line) for _, line in sample]
        first = _first_row(rows, path)
        width = Counter(map(len, rows[first:])).most_common(1)[0][0] - 1
        header = _WORD2VEC_HEADER.fullmatch(sample[0][1])
        first, unread = (1, int(header[1])) if header and int(header[2]) == width else (first, 0)
        for number, line in chain(sample[first:], lines):
            unread -= 1
            if (token := next(_FIELD.finditer(line))[0]) not in wanted:
                continue
            values = _FIELD.findall(line)[1:]
            if len(values) > width:  # a token with spaces, such as "1 1/2", unless the number has no other line
                too_long |= {token: number} if _NUMBER.fullmatch(values[0]) else {}
            elif token in found:
                logger.warning("%s has the token %s twice. The first vector counts.", path, token)
            elif len(values) < width or not all(map(_PLAIN_NUMBER.fullmatch, values)):
                raise UserError(f"{path}, line {number}: {token} is not followed by {width} numbers. Mend the line.")
            else:
                _check_last_value(path, line, values[-1], [row[-1] for row in rows[first:-1]])
                found[token] = np.array(values, np.float64)
                advance()
                if len(found) == len(wanted):
                    return found
    if unread > 0:
        raise UserError(f"{path} is truncated: it lacks {unread:,} of the vectors that its header promises.")
    if (gap := next(str(number) for number in range(len(wanted) + 1) if str(number) not in found)) in too_long:
        raise UserError(f"{path}, line {too_long[gap]}: {gap} is followed by over {width} numbers. Mend the line.")
    return found


@dataclass(frozen=True)
class TextTable:
    values: NDArray[np.float64]
    """[rows, dimensions], in the order of the file."""
    row_of: dict[int, int]
    """The row of each number that has one."""
    layout: str
    """How the file was read, for the user to check."""

    @property
    def is_array(self) -> bool:
        """Whether the rows are those of 0 to N - 1, and no others."""
        return self.row_of.keys() == {*range(len(self.values))}

    def rows(self, count: int) -> NDArray[np.float64]:
        """Return the rows of the numbers below `count`."""
        return self.values[[self.row_of[number] for number in range(count)]]


def read_table(path: Path) -> TextTable:
    """Read a table, which may have a header and a column of labels. Without labels, row n is the number n."""
    frame, first_line, has_header = _read_csv(path)
    label, not_dimensions = _label_column(frame, has_header, path)
    if label is None:  # an empty row amid the others stays and is refused, since skipping it would shift them
        frame = frame.loc[: frame.last_valid_index()]
        numbers = list(range(len(frame)))
    else:
        frame = frame.dropna(how="all")
        numbers = _numbers_named(frame[label]).tolist()
    values = _dimensions(frame.drop(columns=not_dimensions), path)
    named = [(int(number), row) for row, number in enumerate(numbers) if not np.isnan(number)]
    if len(row_of := dict(named)) < len(named):
        twice = next(number for number, row in named if row_of[number] != row)
        raise UserError(f"{path} has two rows for the number {twice}. Remove one.")
    if row_of.keys() == {*range(1, len(values) + 1)}:
        raise UserError(
            f"{path} counts its rows from 1, so it is unclear whether the first is the number 0. If it is, "
            "remove that column. If not, add a row for 0."
        )
    header = "a header, then " if has_header else ""
    labels = "no column of labels" if label is None else f"the labels in column {label + 1}"
    return TextTable(values, row_of, f"{header}rows from line {first_line}, with {values.shape[1]} values and {labels}")


def _read_csv(path: Path) -> tuple["DataFrame", int, bool]:
    """Return the rows below any titles and header, the line on which they begin, and whether there is a header.

    pandas is told the delimiter and where the rows begin. By itself it takes a row of values for the header, or else
    its own header `0,1,2` for the number 0, and either shifts every number by one.
    """
    import pandas as pd

    with _content(path) as content:
        lines = _lines(content)
        sample = list(islice(lines, SAMPLE_LINES))
        texts = [line for _, line in sample]
        delimiter = next((each for each in DELIMITERS if sum(each in text for text in texts) > len(texts) / 2), " ")
        rows = [_cells(text, delimiter) for text in texts]
        first = _first_row(rows, path)
        ((_, last),) = deque(chain(sample, lines), maxlen=1)
        _check_last_value(path, last, _cells(last, delimiter)[-1], [row[-1] for row in rows[first:-1]])
    body, first_line = "".join(texts[first:]), sample[first][0]
    has_commas = delimiter != "," and re.search(r"\d,\d", body) and not re.search(r"\d\.\d", body)
    with _content(path) as content:
        text = decoded(content)
        deque(islice(text, first_line - 1), maxlen=0)
        frame = pd.read_csv(
            text,
            sep=r"\s+" if delimiter == " " else delimiter,
            decimal="," if has_commas else ".",
            header=None,
            skipinitialspace=True,
            encoding_errors="replace",
            low_memory=False,
        )
    names = _numbers_in(rows[first - 1]) if first else []
    if len(names) == frame.shape[1] and (frame == names).all(axis=1).any():
        raise UserError(f"{path} repeats its header among the rows. Remove the repeats.")
    has_header = any(sum(map(bool, row)) > 1 for row in rows[:first])
    return frame.dropna(axis=1, how="all"), first_line, has_header


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.strip(" \n")], delimiter=delimiter, skipinitialspace=True))]


def _first_row(rows: Sequence[Cells], path: Path) -> int:
    """Return the index of the first row of values. It lies below rows without numbers, and a header like `0,1,2`."""
    numeric = [(at, row) for at, row in enumerate(rows) if _numbers_in(row) and not _COMMENT.match(row[0])]
    if len(numeric) <= max(1, len(rows) / 2):
        raise UserError(
            f"Cannot probe {path}: its lines are no rows of numbers. Give a run, a Hugging Face model, a PyTorch, "
            "safetensors, NumPy or CSV file, or the vectors of GloVe, word2vec or fastText. Unpack a zip archive first."
        )
    (first, row), (second, next_row) = numeric[:2]
    if list(row) == ["0", "1"]:
        raise UserError(f"{path} begins with 0 and 1, which may be a header or a row. Add an index column.")
    names, below = _numbers_in(row), _numbers_in(next_row)
    if not all(name.is_integer() for name in names) or any(a >= b for a, b in pairwise(names)):
        return first
    counts_up = names[0] in (0, 1) and _steps_by_one(names) and (len(names) > 2 or len(row) > len(names))
    is_chosen = len(names) > 3 and not all(value.is_integer() for value in below)  # some of the columns, as 2,3,7,9
    return second if is_chosen or (counts_up and not _steps_by_one(below)) else first


def _numbers_in(row: Cells) -> list[float]:
    return [float(cell.replace(",", ".").replace("−", "-")) for cell in row if _NUMBER.fullmatch(cell)]


def _steps_by_one(numbers: Sequence[float]) -> bool:
    return all(b == a + 1 for a, b in pairwise(numbers))


def _label_column(frame: "DataFrame", has_header: bool, path: Path) -> tuple[int | None, list[int]]:
    """Return the column that says which number a row is, if there is one, and all the columns of that kind.

    Those hold tokens, or whole numbers that mostly differ. Beside another, one that only counts the rows is an index.
    """
    frame = frame.dropna(how="all")
    has_fractions = (frame.select_dtypes("float") % 1 > 0).any(axis=None)
    labels = {}
    for at, column in frame.items() if has_header and has_fractions else frame.iloc[:, :1].items():
        numbers = _numbers_named(column)
        if column.dtype.kind in "iuf":
            is_label = numbers.count() == column.count() and numbers.nunique() > len(frame) / 2
        else:
            is_label = numbers.nunique() >= FEWEST_NUMBERS
        if is_label:
            labels[at] = numbers
    named = [at for at, numbers in labels.items() if not (numbers.iloc[0] in (0, 1) and _steps_by_one(list(numbers)))]
    if others := [at for at in named if not labels[at].equals(labels[named[0]])]:
        raise UserError(
            f"In {path}, both column {named[0] + 1} and column {others[0] + 1} could say which number a row is. "
            "Keep only the one that does."
        )
    return named[0] if named else min(labels, key=lambda at: labels[at].iloc[0], default=None), list(labels)


def _numbers_named(column: "Series") -> "Series":
    """Return the number that each label names, or NaN for a label such as `the`, `1.5` or, among tokens, `007`."""
    if column.dtype.kind in "iuf":
        return column.astype(float).where((column >= 0) & (column % 1 == 0))
    return column.where(column.astype(str).str.fullmatch(r"\s*(0|[1-9][0-9]{0,14})\s*")).astype(float)


def _dimensions(frame: "DataFrame", path: Path) -> NDArray[np.float64]:
    """Return the columns as floats, without any that repeats one remark."""
    frame = frame[[at for at, column in frame.items() if column.dtype.kind in "iuf" or column.nunique() > 1]]
    for at, column in frame.items():
        if column.dtype.kind not in "iuf" or column.isna().any():
            row = next((row for row, cell in column.dropna().items() if not _PLAIN_NUMBER.fullmatch(str(cell))), None)
            row = column.isna().idxmax() if row is None else row
            cell = "an empty cell" if column.isna()[row] else repr(str(column[row])[:20])
            raise UserError(f"{path}, row {row + 1} of values, column {at + 1}: {cell} is not a number. Mend it.")
    values = frame.to_numpy(np.float64)
    is_whole = ((values == values.round()) & (values >= 0)).all(axis=0)
    if not is_whole.all() and len(classes := frame.columns[is_whole & (values != values[0]).any(axis=0)]):
        advice = "It is probed as a dimension: remove it if it is none."
        logger.warning("Column %d of %s has only whole numbers. %s", classes[0] + 1, path, advice)
    return values


def _check_last_value(path: Path, line: str, value: str, others: Cells) -> None:
    """Refuse a file that seems to be cut inside `value`. `others` are the last values of whole lines."""
    length, *lengths = (len(each.replace(",", ".").partition(".")[2]) for each in (value, *others))
    if value and line.endswith(value) and length < min(lengths, default=0):
        raise UserError(
            f"{path} ends without a line end, and its last value, {value}, is shorter than the others, so it seems "
            "truncated. Copy it again, or if it is whole, end the line."
        )


@contextmanager
def _content(path: Path) -> Iterator[io.BufferedReader]:
    with reading(path), path.open("rb") as raw:
        yield decompressed(raw)


def _lines(content: io.BufferedReader) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number and its line end."""
    return ((number, line) for number, line in enumerate(decoded(content), start=1) if not line.isspace())
