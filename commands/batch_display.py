"""Showing a batch and an audit in the terminal, for `numscope inspect`."""

from collections.abc import Callable, Mapping

from rich.text import Text

from ..core import formatting
from ..core.terminal import stdout
from ..data.audit import Audit, Information, Measures
from ..data.batch import IGNORE, Batch
from ..data.vocabulary import Vocabulary
from ..reports.sheets import Line, Sheet

TOKENS_SHOWN = 256

# The marks are rare in text, and need no colour, so they survive a pipe.
MARKS, PLAIN_MARKS = ("⟨", "⟩", "┃", "→", "…"), ("<", ">", "|", "->", "...")

AUDIT_NOTES = (
    "Information is in bits, among pairs that share a segment. Small samples show information where there "
    "is none: compare each figure with the shuffled one under it.",
    "The distance of frequencies is total variation, from those that data.sampling gives. "
    "Independent draws give that much by chance.",
)


def print_rows(versions: Mapping[str, Batch], vocabulary: Vocabulary, rows: int) -> None:
    """Print the first rows of a batch in each of its versions, such as before and after a control."""
    marks = MARKS if stdout.encoding.startswith("utf") else PLAIN_MARKS
    opening, closing, cut, arrow, more = marks

    def token(id_: int) -> Text:
        piece = formatting.printable(vocabulary.pieces[id_])
        piece = piece.encode(stdout.encoding, "backslashreplace").decode(stdout.encoding)
        if not vocabulary.is_digits[id_]:
            return Text(piece)
        digits = piece.lstrip(" ")
        return Text.assemble(piece.removesuffix(digits), (f"{opening}{digits}{closing}", "bold cyan"))

    def marked(batch: Batch, row: int) -> Text:
        text, segments = Text(), batch.segments[row]
        for position, id_ in enumerate(batch.tokens[row, :TOKENS_SHOWN]):
            if position and segments[position] != segments[position - 1]:
                text.append(cut, "bold red")
            text.append(token(id_))
        if len(segments) > TOKENS_SHOWN:
            return text.append(f" {more}", "dim")
        if (last := batch.labels[row, -1]) != IGNORE:
            text.append(f" {arrow}", "dim").append(token(last))
        return text

    stdout.print(
        f"{opening}12{closing} is a number token, {cut} a cut, and {arrow} the row's last label.", soft_wrap=True
    )
    for row in range(min(rows, *map(len, versions.values()))):
        for name, batch in versions.items():
            stdout.print(f"\nRow {row}{name and ', '}{name}", style="bold")
            stdout.print(marked(batch, row), soft_wrap=True)


def audit_sheet(audit: Audit) -> Sheet:
    sides = {"original": audit.before}
    if audit.perturbation != "none":
        sides[audit.perturbation] = audit.after

    def line(name: str, cell: Callable[[Measures], str], aside: bool = False) -> Line:
        return Line([name, *map(cell, sides.values())], aside)

    def changed(name: str, share: float) -> Line:
        return line(name, lambda side: f"{share if side is audit.after else 0:.1%}")

    def information(name: str, of: Callable[[Measures], Information]) -> list[Line]:
        return [
            line(f"information, {name}", lambda side: formatting.fixed(of(side).bits, 3)),
            line("shuffled", lambda side: formatting.fixed(of(side).shuffled, 3), aside=True),
            line("pairs", lambda side: f"{of(side).pairs:,}", aside=True),
        ]

    def with_word(offset: int) -> list[Line]:
        name = f"word {abs(offset)} {'before' if offset < 0 else 'after'}"
        return information(name, lambda side: side.words[offset])

    lines = [
        changed("numbers changed", audit.numbers_changed),
        changed("other tokens changed", audit.other_tokens_changed),
        line("distance of number frequencies", lambda side: formatting.fixed(side.frequency_distance, 3)),
        line("independent draws", lambda _: formatting.fixed(audit.frequency_noise, 3), aside=True),
        *(each for offset in audit.before.words for each in with_word(offset)),
        *information("next number", lambda side: side.next_number),
        line("numbers in a segment, mean", lambda side: formatting.fixed(side.mean_numbers_in_segment, 2)),
        line("most", lambda side: f"{side.most_numbers_in_segment:,}", aside=True),
        line("tokens in a segment, mean", lambda side: formatting.fixed(side.mean_tokens_in_segment)),
        line("labels dropped", lambda side: f"{side.labels_dropped:.1%}"),
        line("of those that are numbers", lambda side: f"{side.number_labels_dropped:.1%}", aside=True),
    ]
    title = f"{formatting.count(audit.tokens)} tokens, {formatting.count(audit.number_tokens)} numbers"
    return Sheet([title, *sides], lines, AUDIT_NOTES)
