"""Reading a table of embeddings that pandas, NumPy, R or a spreadsheet saved as text.

`csv.Sniffer` and pandas take a header of numbers, `0,1,2`, for data, and an index column for a dimension. Either gives
a plausible wrong result, so the layout is found here, from the first lines. The `csv` module splits them.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from . import binary_vectors
from .files import ARRAY, LazyTensor
from .text_files import (
    SAMPLE_LINES,
    check_last_value,
    is_digits,
    is_number,
    numbered_lines,
    numbers_the_columns,
    opened,
    ragged,
    value_of,
)

DELIMITERS = (";", "\t", "|", ",", " ")  # of two that fit equally, the first is taken

# The brackets and quotes around a vector that is one cell, as pandas writes a column of lists.
_LIST = re.compile(r'"\[(?=-?[0-9])|(?<=[0-9])\]"')
_LINE_OF_JSON = re.compile(r"\s*\[(-?[0-9].*,.*[0-9])\],?\s*")
# What pandas writes for a column of arrays: no commas, 8 digits, and "..." in a long one.
_PRINTED_ARRAY = re.compile(r'(^"|[,;\t]"?)\[ *-?[0-9][-+.0-9e]* +-?[0-9]')

Row = Sequence[str]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextTable:
    path: Path
    delimiter: str
    first_line: int
    """The number of the line on which the rows begin, below any title and header."""
    sample: Sequence[Row]
    """The first rows that have the usual length."""
    label: int | None
    """The column that says which number a row is. Without one, row n is the number n."""
    values: Sequence[int]
    """The columns that are dimensions. One without any number, such as a remark, is not."""
    header: Row
    """The names of the columns, if there are any."""

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """Find a file's layout. Return None if it is no table, or is word vectors: a token, and values after blanks."""
        with opened(path) as (content, _):
            if binary_vectors.reader_for(content.peek(4096)):
                return None
            lines = dict(islice(numbered_lines(content), SAMPLE_LINES))
        if sum(bool(_PRINTED_ARRAY.search(line)) for line in lines.values()) > 1:
            raise UserError(
                f"{path} holds its vectors as NumPy prints them, which may round or drop values. "
                "Save a column for each dimension, or use numpy.save."
            )
        splits = {each: {number: _cells(line, each) for number, line in lines.items()} for each in DELIMITERS}
        delimiter = max(splits, key=lambda each: sum(map(_count_numbers, splits[each].values())))
        rows = splits[delimiter]
        lengths = Counter(len(row) for row in rows.values() if _is_data(row))
        length, count = max(lengths.items(), key=lambda entry: entry[::-1], default=(0, 0))
        if length < 2 or 2 * count < sum(map(bool, rows.values())):
            return None
        body, header = _below_header(rows, lines, length)
        sample = [row for row in body.values() if len(row) == length and _is_data(row) and row != header]
        if len(sample) < 2:
            return None
        columns = enumerate(zip(*sample, strict=True))
        labels = [at for at, column in columns if _is_label(column, at, sample, bool(header))]
        if delimiter in " \t" and _are_word_vectors([lines[number] for number in body], sample, labels):
            return None
        values = [at for at in range(length) if at not in labels and any(is_number(row[at]) for row in sample)]
        if not values:
            return None
        return cls(path, delimiter, min(body), sample, _choose_label(labels, sample, path), values, header)

    @property
    def layout(self) -> str:
        """How the file was read, for the user to check."""
        header = "a header, then " * bool(self.header)
        label = "no column of labels" if self.label is None else f"the labels in column {self.label + 1}"
        return f"{header}rows from line {self.first_line}, with {len(self.values)} values and {label}"

    def lines_by_number(self) -> tuple[dict[int, int], bool]:
        """Return the line of each number's row, and whether those rows are all that the table has."""
        self._check_sample()
        lines: dict[int, int] = {}
        repeated, rows, empty = [], 0, None
        for at, line, row in self._rows():
            if not row:
                empty = empty or at
                continue
            if self.label is None:
                if empty:  # pandas writes a row of NaNs so, and skipping it would shift all the others
                    raise UserError(f"{self.path}, line {empty}: the row is empty. Remove it, or fill it in.")
                self._check_length(at, line, row)
                lines[rows] = at
            elif (number := self._number_in(row)) is not None and lines.setdefault(number, at) != at:
                repeated.append(number)
            rows += len(row) == len(self.sample[0])
        if repeated:
            logger.warning("%s has some numbers twice, such as %s. The first row counts.", self.path, repeated[0])
        if lines and lines.keys() == {*range(1, rows + 1)}:
            raise UserError(
                f"{self.path} counts its rows from 1, so it is unclear whether the first is the number 0. If it is, "
                "remove that column. If not, add a row for 0."
            )
        return lines, len(lines) >= rows and lines.keys() == {*range(len(lines))}

    def tensor(self, lines: Sequence[int]) -> LazyTensor:
        """Return the table of the rows on these lines. Only those that are asked for are parsed."""

        def read(ids: Sequence[int]) -> NDArray[Any]:
            wanted = {lines[id_] for id_ in ids}
            found = islice(((at, line, row) for at, line, row in self._rows() if at in wanted), len(wanted))
            vectors = {at: self._vector(at, line, row) for at, line, row in found}
            return np.stack([vectors[lines[id_]] for id_ in ids])

        return LazyTensor(ARRAY, (len(lines), len(self.values)), "float64", read)

    @cached_property
    def _has_float_labels(self) -> bool:
        return self.label is not None and _is_index_of_floats([row[self.label] for row in self.sample])

    def _rows(self) -> Iterator[tuple[int, str, Row]]:
        with opened(self.path) as (content, tick):
            for at, line in numbered_lines(content):
                tick()
                if at < self.first_line or line.startswith("#"):
                    continue
                row = _cells(line, self.delimiter)
                if not self.header or row != self.header:  # a file that was written in parts repeats its header
                    yield at, line, row

    def _number_in(self, row: Row) -> int | None:
        assert self.label is not None
        label = row[self.label] if self.label < len(row) else ""
        if self._has_float_labels:
            label = f"{value_of(label):.15g}" if is_number(label) else ""
        return int(label) if is_digits(label) and label == str(int(label)) else None

    def _vector(self, at: int, line: str, row: Row) -> NDArray[Any]:
        self._check_length(at, line, row)
        if self.values[-1] == len(row) - 1:
            whole = (each[column] for each in self.sample if each != row for column in self.values)
            check_last_value(self.path, at, line, row[-1], whole)
        if bad := [column for column in self.values if not is_number(row[column])]:
            place = f"{self.path}, line {at}, column {bad[0] + 1}"
            raise UserError(f"{place}: {row[bad[0]][:20]!r} is not a number. Mend it, or remove the column.")
        return np.array([value_of(row[column]) for column in self.values])

    def _check_length(self, at: int, line: str, row: Row) -> None:
        if surplus := len(row) - len(self.sample[0]):
            raise ragged(self.path, at, line, "the row", max(0, len(self.values) + surplus), len(self.values))

    def _check_sample(self) -> None:
        """Say so where a row or a column could be read in two ways."""
        if self.label is None and not self.header and self.sample[0] == ["0", "1"]:
            raise UserError(f"{self.path} begins with 0 and 1, which may be a header or a row. Add an index column.")
        if self._has_float_labels:
            logger.warning("Column 1 of %s has whole numbers, so it is taken for labels, and not probed.", self.path)
        whole = [at for at in self.values if all(_is_whole(row[at]) for row in self.sample)]
        if (varied := [at for at in whole if len({row[at] for row in self.sample}) > 1]) and whole != self.values:
            logger.warning(
                "Column %d of %s has only whole numbers. It is probed as a dimension: remove it if it is none.",
                varied[0] + 1,
                self.path,
            )


def _cells(line: str, delimiter: str) -> list[str]:
    """Split a line, and drop empty cells at its end. Lines are taken alone, since a token may be a lone quote."""
    if "[" in line:
        line = listed[1] if (listed := _LINE_OF_JSON.fullmatch(line)) else _LIST.sub("", line)
    line = line.replace("\t", " ").strip() if delimiter == " " else line
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return [line]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _count_numbers(row: Row) -> int:
    return sum(map(is_number, row))


def _is_data(row: Row) -> bool:
    return bool(row) and 2 * _count_numbers(row) >= len(row)


def _below_header(rows: dict[int, list[str]], lines: dict[int, str], length: int) -> tuple[dict[int, list[str]], Row]:
    """Return the rows below any titles, comments and header, by line, and the header, which may be empty."""
    body, header = {at: row for at, row in rows.items() if not lines[at].startswith("#")}, list[str]()
    for at, row in list(body.items()):
        if _is_data(row) and (len(row) >= length or _count_numbers(row) == len(row)):
            below = [each for line, each in body.items() if line > at and len(each) == length]
            if numbers_the_columns(row, below):
                header = body.pop(at)
            break
        if len(body.pop(at)) >= max(2, length - 1):
            header = row
    return body, header


def _is_label(column: Row, at: int, sample: Sequence[Row], has_header: bool) -> bool:
    """Return True for a column of tokens, or of numbers that name the rows."""
    words = sum(not is_number(cell) for cell in column if cell)
    is_varied = 2 * len(set(column)) > len(column)
    if at == 0:
        is_mostly_names = 2 * (words + sum(map(is_digits, column))) > len(column)
        are_names = is_mostly_names if words else all(map(is_digits, column))
        return (is_varied and are_names) or _is_index_of_floats(column)
    has_fractions = any("." in cell or "," in cell for cell in sample[-1])
    are_names = words + sum(map(is_digits, column)) > 0.9 * len(column)
    return is_varied and are_names and (bool(words) or (has_header and has_fractions))


def _is_whole(cell: str) -> bool:
    return is_number(cell) and value_of(cell) >= 0 and value_of(cell).is_integer()


def _is_index_of_floats(column: Row) -> bool:
    """Return True for distinct numbers such as 0.0, 1.0, 2.0, as `numpy.savetxt` writes an index."""
    are_floats = all(_is_whole(cell) and not is_digits(cell) for cell in column)
    return are_floats and len({*map(value_of, column)}) == len(column)


def _counts_rows(column: Row) -> bool:
    """Return True for 0, 1, 2, ... or 1, 2, 3, ..., also as floats."""
    if not all(map(is_number, column)) or (start := value_of(column[0])) not in (0, 1):
        return False
    return all(value_of(cell) == start + row for row, cell in enumerate(column))


def _are_word_vectors(lines: Sequence[str], sample: Sequence[Row], labels: Sequence[int]) -> bool:
    if re.fullmatch(rf"\s*[0-9]+\s+{len(sample[0]) - 1}\s*", lines[0]) and len(sample[0]) > 2:  # word2vec's header
        return True
    tokens, values = [row[0] for row in sample], [cell for row in sample for cell in row[1:]]
    is_quoted = all(line.startswith('"') for line in lines)
    has_float_index = _is_index_of_floats(tokens)
    has_decimal_commas = any("," in cell for cell in values) and not any("." in cell for cell in values)
    has_tokens = labels == [0] or (not labels and not all(map(is_number, tokens)))
    return has_tokens and not (is_quoted or has_float_index or has_decimal_commas)


def _choose_label(labels: Sequence[int], sample: Sequence[Row], path: Path) -> int | None:
    """Return the column that names the rows. Beside another, one that only counts them is pandas' or R's index."""
    columns = {at: tuple(row[at] for row in sample) for at in labels}
    named = [at for at in labels if not _counts_rows(columns[at])]
    if len({columns[at] for at in named}) > 1:
        raise UserError(
            f"In {path}, both column {named[0] + 1} and column {named[-1] + 1} could say which number a row is. "
            "Keep only the one that does."
        )
    return named[0] if named else min(labels, key=lambda at: value_of(columns[at][0]), default=None)
