"""Tables: from tidy rows and their columns to a `Sheet` of text, and from that to the terminal, Markdown and LaTeX.

    rows = [{"layer": 0, "kappa": 3.21, "r2": {"value": 0.5, "low": 0.4, "high": 0.6}}, ...]
    Sheet.of(rows, [Column("layer", "layer"), Column("κ %", "kappa", fixed), Column("R²", "r2", with_interval(2))])

The same rows are the CSV. Every form escapes text as it writes it, so give names and sentences as they are.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal, Self

from rich.text import Text

from ..core.formatting import MISSING, fixed, printable
from ..core.terminal import stdout

Tint = Literal["both", "geometric", "spectral", "neither", "faulty"]
"""The colour of a cell, named after the verdict that has it. page.css has a class for each."""
TINT_STYLES = {"both": "bold green", "geometric": "cyan", "spectral": "yellow", "neither": "dim", "faulty": "red"}
NARROWEST_NAME = 13
NARROWEST_VERDICT = 10
GAP = 2
NAME_ABOVE = "  ..."  # begins a row whose name stands on the line above

GREEK = {"α": "alpha", "δ": "delta", "Δ": "Delta", "κ": "kappa", "λ": "lambda", "π": "pi", "ρ": "rho", "Φ": "Phi"}
PLAIN_LETTERS = {**GREEK, "±": "+-", "†": "*", "–": "-", "·": "-", "─": "-"}
LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    # After `\\` or a rule, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    **{letter: f"$\\{name}$" for letter, name in GREEK.items()},
    "√": r"$\surd$",
    "∝": r"$\propto$",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "·": r"$\cdot$",
    "–": "--",
}


Row = Mapping[str, Any]
"""What was measured in one case, such as one layer. A value may be a mapping of values, and None is undefined."""


@dataclass(frozen=True)
class Column:
    """How one value of each row is shown. An undefined value is a dash, and a row that lacks the key is left blank."""

    title: str
    key: str | Callable[[Row], Any]
    """The value's key, with dots for nested ones as in `loss.change.value`, or a function of the row."""
    format: Callable[[Any], str] = str
    wordy: bool = False
    """Whether it holds words, which are aligned left."""
    optional: bool = False
    """Whether it is left out where no row has a value."""
    note: str = ""
    """What is said under the table, if the column is shown."""
    tint: Callable[[Row], Tint | None] = lambda _: None

    def cell(self, row: Row) -> str:
        if isinstance(self.key, str) and self.key not in row and self.key.partition(".")[0] not in row:
            return ""
        value = value_at(row, self.key) if isinstance(self.key, str) else self.key(row)
        return MISSING if value is None else self.format(value)


def value_at(row: Row, key: str) -> Any:
    """Return a row's value by its dotted key, or None if the value or what holds it is undefined."""
    if key in row:
        return row[key]
    outer, _, inner = key.partition(".")
    return None if row.get(outer) is None else value_at(row[outer], inner)


def decimals(places: int, scale: float = 1) -> Callable[[float], str]:
    """Return a column's format with this many decimals. A `scale` of 100 shows a share in percent."""
    return lambda value: fixed(scale * value, places)


def with_interval(places: int, scale: float = 1) -> Callable[[Row | None], str]:
    """Return the format of an estimate, which has a `value` and may have `low` and `high`: "0.52 [0.41, 0.60]"."""

    def written(estimate: Row | None) -> str:
        if estimate is None:
            return MISSING
        numbers = (estimate[key] for key in ("value", "low", "high") if estimate[key] is not None)
        value, *ends = map(decimals(places, scale), numbers)
        return f"{value} [{', '.join(ends)}]" if ends else value

    return written


@dataclass(frozen=True)
class Line:
    """A row of a table, as text."""

    cells: Sequence[str]
    aside: bool = False
    """Whether it adds to the row above, as an interval does. It is then indented and grey."""
    detail: str = ""
    """Only a page shows it, under the first cell."""
    tints: Sequence[Tint | None] = ()
    """The colour of each cell, in the terminal and on a page."""
    heading: bool = False
    """Whether its first cell is the title of the rows below, and spans the table."""

    def tint(self, column: int) -> Tint | None:
        return self.tints[column] if self.tints else None


@dataclass(frozen=True)
class Sheet:
    """A table. The first column and those named in `wordy` are aligned left, and the others, with numbers, right."""

    header: Sequence[str]
    lines: Sequence[Line]
    notes: Sequence[str] = ()
    wordy: frozenset[str] = field(default=frozenset({"verdict"}))
    spare: Sequence[str] = ()
    """The titles of the columns that the terminal leaves out, in this order, rather than break a line."""

    @classmethod
    def of(cls, rows: Iterable[Row], columns: Iterable[Column], notes: Iterable[str] = ()) -> Self:
        """Return the table of these rows. A row may have the `aside`, `detail` and `heading` of a `Line`."""
        rows = list(rows)
        shown = [c for c in columns if not c.optional or {c.cell(row) for row in rows} - {"", MISSING}]

        def line(row: Row) -> Line:
            cells, tints = [c.cell(row) for c in shown], [c.tint(row) for c in shown]
            return Line(cells, bool(row.get("aside")), row.get("detail", ""), tints, bool(row.get("heading")))

        return cls(
            [column.title for column in shown],
            [*map(line, rows)],
            [*notes, *(column.note for column in shown if column.note)],
            frozenset({"verdict", *(column.title for column in shown if column.wordy)}),
        )

    def is_words(self, column: int) -> bool:
        return column == 0 or self.header[column] in self.wordy


def with_notes(sheet: Sheet, notes: Iterable[str]) -> Sheet:
    return replace(sheet, notes=[*sheet.notes, *notes])


def print_sheet(sheet: Sheet) -> None:
    """Print a table with one line for each row. To fit the terminal it is narrowed, and no cell is ever broken."""
    sheet = _narrowed(replace(sheet, lines=_indented(sheet.lines)))
    header = min([Line(sheet.header)], _on_two_lines(sheet.header), key=lambda top: _excess([*top, *sheet.lines]))
    widths = _widths([*header, *sheet.lines])
    widths[0] = min(widths[0], max(widths[0] - _excess([*header, *sheet.lines]), NARROWEST_NAME))

    def print_line(line: Line, style: str) -> None:
        cells = [_text(cell, TINT_STYLES.get(line.tint(column) or "", "")) for column, cell in enumerate(line.cells)]
        if cells[0].cell_len > widths[0]:
            print_words(line.cells[0], style)
            cells[0] = Text(NAME_ABOVE)
        for column, cell in enumerate(cells):
            cell.align("left" if sheet.is_words(column) else "right", widths[column])
        text = Text(" " * GAP).join(cells)
        text.rstrip()
        stdout.print(text, style=style, soft_wrap=True)

    for line in header:
        print_line(line, "bold")
    stdout.print(_text("─" * (sum(widths) + GAP * (len(widths) - 1))), soft_wrap=True)
    for line in sheet.lines:
        if line.heading:
            print_words(line.cells[0], "bold")
        else:
            print_line(line, "dim" if line.aside else "")
    if sheet.notes:
        stdout.print()
    for note in sheet.notes:
        print_words(note)


def _indented(lines: Sequence[Line]) -> list[Line]:
    """Return the lines with space before each aside, and before every row under a heading."""
    indents = ("" if line.heading else "  " * line.aside + " " * lines[0].heading for line in lines)
    return [replace(x, cells=[f"{space}{x.cells[0]}", *x.cells[1:]]) for x, space in zip(lines, indents, strict=True)]


def _narrowed(sheet: Sheet) -> Sheet:
    """While the table is too wide for the terminal, drop its spare columns, and then move long verdicts into notes."""

    def excess() -> int:
        return _excess([*_on_two_lines(sheet.header), *sheet.lines])

    left_out = []
    for title in sheet.spare:
        if excess():
            kept = [other != title for other in sheet.header]
            lines = [
                replace(x, cells=[*compress(x.cells, kept)], tints=[*compress(x.tints, kept)]) for x in sheet.lines
            ]
            sheet = replace(sheet, header=[*compress(sheet.header, kept)], lines=lines)
            left_out.append(title)
    if sheet.header[-1] == "verdict" and sheet.lines:
        room = max(_widths(sheet.lines)[-1] - excess(), NARROWEST_VERDICT)
        long = dict.fromkeys(line.cells[-1] for line in sheet.lines if len(line.cells[-1]) > room)
        marks = {verdict: f"see ({number})" for number, verdict in enumerate(long, 1)}
        lines = [replace(x, cells=[*x.cells[:-1], marks.get(x.cells[-1], x.cells[-1])]) for x in sheet.lines]
        notes = [f"({number}) {verdict}" for number, verdict in enumerate(long, 1)]
        sheet = replace(sheet, lines=lines, notes=[*notes, *sheet.notes])
    return with_notes(sheet, [f"The page has more columns: {', '.join(left_out)}"] if left_out else [])


def _on_two_lines(header: Sequence[str]) -> list[Line]:
    """Break the title of each column but the first at its last space."""
    above, _, below = zip(("", "", header[0]), *(str(title).rpartition(" ") for title in header[1:]), strict=True)
    return [Line(cells) for cells in (above, below) if any(cells)]


def _widths(lines: Sequence[Line]) -> list[int]:
    columns = zip(*(line.cells for line in lines if not line.heading), strict=True)
    return [max(_text(cell).cell_len for cell in column) for column in columns]


def _excess(lines: Sequence[Line]) -> int:
    """Return by how many characters the lines are wider than the terminal, or 0 if they fit."""
    return max(sum(width + GAP for width in _widths(lines)) - GAP - stdout.width, 0)


def print_warnings(warnings: Sequence[str]) -> None:
    if warnings:
        stdout.print()
    for warning in warnings:
        print_words(warning, "yellow")


def print_words(words: str, style: str = "") -> None:
    """Print a paragraph, with its later lines indented."""
    first, *rest = _text(words, style).wrap(stdout, max(stdout.width - 2, 20))
    for line in (first, *(Text("  ") + line for line in rest)):
        line.rstrip()
        stdout.print(line, soft_wrap=True)


def _text(words: str, style: str = "") -> Text:
    """Return the text, with control characters and the letters that the terminal's encoding lacks spelt out."""
    words = printable(words)
    if not stdout.encoding.startswith("utf"):
        words = words.translate(str.maketrans(PLAIN_LETTERS))
        words = words.encode(stdout.encoding, "backslashreplace").decode(stdout.encoding)
    return Text(words, style)


def markdown_text(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", printable(words))


def to_markdown(sheet: Sheet) -> str:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    text = row(map(markdown_text, sheet.header))
    text += row(":--" if sheet.is_words(column) else "--:" for column in range(len(sheet.header)))
    for line in sheet.lines:
        mark = "**" if line.heading else "*" if line.aside else ""
        text += row(cell and f"{mark}{markdown_text(cell)}{mark}" for cell in line.cells)
    return text + "".join(f"\n{markdown_text(note)}\n" for note in sheet.notes)


def to_latex(sheet: Sheet) -> str:
    """Return a `table` environment, for a document that uses booktabs."""

    def escaped(words: str) -> str:
        words = re.sub(r"(?<!\S)-(?=\d)", "\N{MINUS SIGN}", printable(words))
        return words.translate(str.maketrans({**LATEX, "\N{MINUS SIGN}": "$-$"}))

    def row(line: Line) -> str:
        cells = [escaped(cell) for cell in line.cells]
        if line.heading:
            return rf"\multicolumn{{{len(cells)}}}{{l}}{{\textbf{{{cells[0]}}}}} \\"
        if line.aside:
            cells = [rf"\textit{{{cell}}}" if cell else "" for cell in cells]
        return ("\\quad " if line.aside else "") + " & ".join(cells) + r" \\"

    alignment = "".join("l" if sheet.is_words(column) else "r" for column in range(len(sheet.header)))
    parts = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        row(Line(sheet.header)),
        r"\midrule",
        *map(row, sheet.lines),
        r"\bottomrule",
        r"\end{tabular}",
        r"\par\smallskip\raggedright\footnotesize",
        *(escaped(note) + r"\par" for note in sheet.notes),
        r"\end{table}",
    ]
    return "\n".join(parts) + "\n"


def flattened(rows: Iterable[Row]) -> list[dict[str, Any]]:
    """Return the rows with dotted keys in place of nested values."""

    def flat(row: Row, prefix: str = "") -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in row.items():
            values |= flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        return values

    records = [*map(flat, rows)]
    # An undefined estimate would leave an empty column NAME beside NAME.value, NAME.low and NAME.high.
    groups = {key[: dot.start()] for key in set().union(*records) for dot in re.finditer(r"\.", key)}
    return [{key: value for key, value in each.items() if value is not None or key not in groups} for each in records]


def to_csv(rows: Iterable[Row]) -> str:
    """Return a CSV with numbers in full. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def escaped(value: object) -> object:
        if not isinstance(value, str):
            return value
        is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
        return printable(f"'{value}" if is_formula else value)

    text, records = io.StringIO(), flattened(rows)
    columns = dict.fromkeys(column for record in records for column in record)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: escaped(value) for column, value in record.items()} for record in records)
    return text.getvalue()
