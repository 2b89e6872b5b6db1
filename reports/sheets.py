"""Tables: from tidy rows and their columns to a `Sheet` of text, and from that to the terminal, Markdown and LaTeX.

    rows = [{"layer": 0, "kappa": 3.21, "r2": {"value": 0.5, "low": 0.4, "high": 0.6}}, ...]
    Sheet.of(rows, [Column("layer", "layer"), Column("κ %", "kappa", fixed), Column("R²", "r2", with_interval(2))])

The same rows are the CSV. Every form escapes text as it writes it, so give names and sentences as they are.
"""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal, Self

from rich import box
from rich.console import JustifyMethod
from rich.table import Table
from rich.text import Text

from ..core.formatting import MISSING, fixed, printable
from ..core.terminal import stdout

Tint = Literal["both", "geometric", "spectral", "neither", "faulty"]
"""The colour of a cell, named after the verdict that has it. page.css has a class for each."""
TINT_STYLES = {"both": "bold green", "geometric": "cyan", "spectral": "yellow", "neither": "dim", "faulty": "red"}
NARROWEST_NAME = 13
NARROWEST_VERDICT = 10
NAME_ABOVE = "  ..."  # begins a row whose name stands on the line above

PLAIN_LETTERS = {"κ": "kappa", "Φ": "Phi", "λ": "lambda", "±": "+-", "†": "*", "–": "-", "·": "-"}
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
    "κ": r"$\kappa$",
    "Φ": r"$\Phi$",
    "λ": r"$\lambda$",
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
        """Return the table of these rows. A row may say that it is an `aside` or a `heading`, as `Line` has them."""
        rows = list(rows)
        shown = [c for c in columns if not c.optional or {c.cell(row) for row in rows} - {"", MISSING}]

        def line(row: Row) -> Line:
            cells, tints = [c.cell(row) for c in shown], [c.tint(row) for c in shown]
            return Line(cells, bool(row.get("aside")), tints=tints, heading=bool(row.get("heading")))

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
    """Print a table. Its header and words wrap to fit the terminal, and no number is ever cut."""
    sheet = _without_spare_columns(sheet)
    header = [*map(printable, sheet.header)]
    lines = [replace(line, cells=[*map(printable, line.cells)]) for line in sheet.lines]
    longest_name = _names_width(header, lines)
    if _figures_width(header, lines) + longest_name > stdout.width:
        header = [header[0], *map(_on_two_lines, header[1:])]
    if header[-1] == "verdict" and (excess := _figures_width(header, lines) + longest_name - stdout.width) > 0:
        room = max(max(len(line.cells[-1]) for line in lines) - excess, NARROWEST_VERDICT)  # before any name is broken
        lines = [replace(line, cells=[*line.cells[:-1], textwrap.fill(line.cells[-1], room)]) for line in lines]
    figures_width = _figures_width(header, lines)
    name_width = max(stdout.width - figures_width, NARROWEST_NAME)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        justify: JustifyMethod = "left" if sheet.is_words(column) else "right"
        table.add_column(_text(title), justify=justify, no_wrap=column > 0, overflow="fold")
    # Breaking "optim.lr=0.001" would show another number, so such a name stands on a line above its figures.
    names_above: list[Line] = []
    for line in lines:
        name, *rest = line.cells
        indent = _indent(line, lines)
        parts = textwrap.wrap(name, name_width, initial_indent=indent, break_long_words=False)  # also at hyphens
        if line.heading or any(_text(part).cell_len > name_width for part in parts):
            names_above, parts = [*names_above, replace(line, cells=[indent + name])], [NAME_ABOVE]
        table.add_row(
            _text("\n".join(parts)),
            *(_text(cell, TINT_STYLES.get(line.tint(column) or "", "")) for column, cell in enumerate(rest, 1)),
            style="dim" if line.aside else "",
        )
    options = stdout.options.update_width(name_width + figures_width)
    for segments in stdout.render_lines(table, options, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        text.rstrip()
        if names_above and text.plain.startswith(NAME_ABOVE):
            above = names_above.pop(0)
            print_words(above.cells[0], "bold" if above.heading else "")
            if above.heading:
                continue
        stdout.print(text, soft_wrap=True)
    if sheet.notes:
        stdout.print()
    for note in sheet.notes:
        print_words(note)


def _without_spare_columns(sheet: Sheet) -> Sheet:
    """Return the table without as many of its spare columns as keep it from fitting the terminal."""
    left_out = []
    for title in sheet.spare:
        header = [*map(_on_two_lines, sheet.header)]
        if _names_width(header, sheet.lines) + _figures_width(header, sheet.lines) > stdout.width:
            kept = [other != title for other in sheet.header]
            lines = [
                replace(x, cells=[*compress(x.cells, kept)], tints=[*compress(x.tints, kept)]) for x in sheet.lines
            ]
            sheet = replace(sheet, header=[*compress(sheet.header, kept)], lines=lines)
            left_out.append(title)
    return with_notes(sheet, [f"The page has more columns: {', '.join(left_out)}"] if left_out else [])


def _indent(line: Line, lines: Sequence[Line]) -> str:
    """Return the space before a name in the terminal. Under headings, every row has some."""
    return "" if line.heading else "  " * line.aside + " " * lines[0].heading


def _names_width(header: Sequence[str], lines: Sequence[Line]) -> int:
    names = (_indent(line, lines) + line.cells[0] for line in lines if not line.heading)
    return max(_text(name).cell_len for name in (header[0], *names))


def _on_two_lines(title: str) -> str:
    """Break a column's title at its last space."""
    return "\n".join(title.rsplit(" ", 1))


def _figures_width(header: Sequence[str], lines: Sequence[Line]) -> int:
    """Return the characters that all columns but the first take in the terminal."""
    _, *columns = zip(header, *(line.cells for line in lines), strict=True)
    return sum(2 + max(_text(part).cell_len for cell in column for part in cell.split("\n")) for column in columns)


def print_warnings(warnings: Sequence[str]) -> None:
    if warnings:
        stdout.print()
    for warning in warnings:
        print_words(warning, "yellow")


def print_words(words: str, style: str = "") -> None:
    """Print a paragraph, with its later lines indented."""
    first, *rest = _text(printable(words), style).wrap(stdout, max(stdout.width - 2, 20))
    for line in (first, *(Text("  ") + line for line in rest)):
        line.rstrip()
        stdout.print(line, soft_wrap=True)


def _text(words: str, style: str = "") -> Text:
    """Return the text, with the letters that the terminal's encoding lacks spelt out."""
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
