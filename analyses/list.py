"""Whether months, weekdays, letters, years or your own words lie on a circle or a line.

  numscope probe openai-community/gpt2 --list months
  numscope probe openai-community/gpt2 --list planets.txt --layers all

The source is a model, a file of word vectors, or an .npy array with a row for each item.
"""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from ..core.formatting import listed
from ..core.plugins import analysis
from ..core.terminal import tracked
from ..errors import UserError, did_you_mean
from ..probes.embeddings import one_blas_thread
from ..probes.list_shape import FEWEST_ITEMS, LEAST_FIT, MOST_ITEMS, SIGNIFICANT_P, list_shape
from ..probes.table import Table
from ..reports.page import Section
from ..reports.sheets import Column, Row, Sheet, decimals
from ..reports.style import CYCLIC_COLOURS, FONT_SIZE, RULE, panel_grid, style_axes, wrapped
from ..sources.files import has_named_tensors, is_npy, npy_tensor
from ..sources.subjects.prompt import Floats
from ..sources.subjects.subject import Subject
from ..sources.vectors import find_vectors
from .readouts import EMBEDDING, Layer, LayerChoice, metrics_by_layer
from .result import Result
from .sentences import Template, first_that_fits, read_states, read_templates
from .user_text import read_text

LISTS = {
    "months": "January February March April May June July August September October November December",
    "weekdays": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "letters": " ".join(ascii_uppercase),
    "years": " ".join(map(str, range(1950, 2020))),
}
# As running text has a word, and then bare. All the words of a list are spelt in one way.
SPELLINGS = {"after a space": Template(" {n}"), "bare": Template("{n}")}
MOST_CHARACTERS = 100_000
# A comment, Excel's hint at the separator, or a code fence.
NO_ITEM = re.compile(r"^(# |sep=|```).*", re.MULTILINE)
# A word is not put first, where many models have states of another kind.
SENTENCES = ("and {n}", " {n}")

COLUMNS = (
    Column("layer", "layer"),
    Column("circle R²", "circle", decimals(2)),
    Column("line R²", "line", decimals(2)),
    Column("line's bend", "bend", "{:.0f}°".format),
    Column("shuffled R²", "shuffled", decimals(2)),
    Column("p", "p", decimals(4)),
    Column("verdict", "verdict"),
)
NOTES = (
    "R² is the fit of the distances between the items. A line is open at its ends, and may bend into an arc. "
    "`shuffled` is the 95th percentile of the better fit when the order is shuffled.",
    f"A shape needs R² of at least {LEAST_FIT}, and p of at most {SIGNIFICANT_P}.",
)
ONLY_A_PICTURE = "The first two principal components, joined in order. Even a line can bend here, so trust the table."


@dataclass(frozen=True)
class Options(LayerChoice):
    """The list.

    Args:
        list: months, weekdays, letters (A to Z), years (1950 to 2019), or a file with one item on each line.
        heading: Whether the file's first line is a heading, and no item. A CSV file needs this or --no-heading.
    """

    list: str | None = None
    heading: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.list is not None:
            if self.list not in LISTS:  # as a Path it gets a digest, so an edited file replaces no result
                object.__setattr__(self, "list", Path(self.list))
            self.words()

    def words(self) -> Sequence[str]:
        if self.list is None:
            raise UserError(f"Say which list to measure: --list {'|'.join(LISTS)}|FILE.")
        return read_list(self.list, self.heading)


@analysis("list")
def analyse(subject: Subject, options: Options) -> Result:
    words = options.words()
    if not options.layers:
        rows, spelling = embeddings_of(subject, words)
        return _measure({EMBEDDING: rows}, words, options, f", {spelling}")
    layers = options.layers_of(subject)
    read = read_states(subject, words, read_templates(options.template) or [first_that_fits(subject, SENTENCES, words)])
    notes = ["Layer 0 is what the first block reads. p is not corrected for the layers. Compare with --untrained."]
    if several := sum(len(ids) > 1 for ids in read.spellings):
        notes.append(f"{several} items take several tokens. Early layers know little more of them than the last.")
    return _measure({at: read.layers[at] for at in layers}, words, options, f" {read.where}", [*notes, *read.notes])


def read_rows(path: Path, options: Options) -> NDArray[Any]:
    """Return the items' rows from an array or from word vectors."""
    if is_npy(path):
        return npy_tensor(path).whole()
    if has_named_tensors(path):
        raise UserError(f"{path} does not say which rows are words. Give the model's folder, or an .npy of the items.")
    return vectors_of(path, options.words())


def analyse_embeddings(embeddings: ArrayLike, options: Options, base: int = 10) -> Result:
    """Measure an array with a row for each item, in order. Without a list, the items are the rows' numbers."""
    rows = Table.of(embeddings, fewest_rows=1).rows
    words = options.words() if options.list else [str(row) for row in range(len(rows))]
    if len(rows) != len(words):
        raise UserError(
            f"The array has {len(rows):,} rows, and the list {len(words)} items. "
            "Give a row for each item, in order, or a model that knows the words."
        )
    check_length(len(rows), "The array")
    return _measure({EMBEDDING: rows}, words, options, "")


def _measure(
    tables: Mapping[Layer, ArrayLike], words: Sequence[str], options: Options, where: str, notes: Sequence[str] = ()
) -> Result:
    vectors = {layer: Table.of(each, fewest_rows=1).rows for layer, each in tables.items()}
    with one_blas_thread():
        rows = [{"layer": at, **asdict(list_shape(vectors[at], options.seed))} for at in tracked("Fitting", vectors)]
    text = f'{len(words)} items from "{words[0]}" to "{words[-1]}"{where}.'
    return Result(
        figures={"items": list(words), "layers": rows},
        tables=[Section("The shape of a list", text, Sheet.of(rows, COLUMNS, [*_notes(rows), *notes]))],
        draw=lambda: [Section("The list in a plane", ONLY_A_PICTURE, picture=_figure(words, rows, vectors))],
        metrics=metrics_by_layer(rows, ("circle", "line")),
        rows=rows,
        index=("layer",),
    )


def _notes(rows: Sequence[Row]) -> Iterator[str]:
    yield from NOTES
    if any(row["verdict"] == "undecided" for row in rows):
        yield "undecided: the items are in order, but it is unclear whether the ends meet."
    if any(row["verdict"] == "neither" and row["p"] <= SIGNIFICANT_P for row in rows):
        yield "neither, with a small p: the order shows, but most of the distances have other causes."


def _figure(words: Sequence[str], rows: Sequence[Row], vectors: Mapping[Layer, np.ndarray]) -> Figure:
    figure, grid = panel_grid(len(rows), most_columns=4, row_height=2.4 if len(rows) == 1 else 1.7)
    colours = CYCLIC_COLOURS(np.arange(len(words)) / len(words))
    for axes, row, own in zip(grid, rows, vectors.values(), strict=True):
        left, singular, _ = np.linalg.svd(np.pad(own, ((0, 0), (0, 1))), full_matrices=False)  # one column has a plane
        x, y = (left * singular).T[:2]
        axes.plot(x, y, color=RULE, linewidth=1, zorder=1)
        axes.scatter(x, y, s=10, c=colours)
        for end, side in ((0, "bottom"), (-1, "top")):
            axes.text(x[end], y[end], wrapped(words[end][:20], 1), size=FONT_SIZE, ha="center", va=side)
        name = EMBEDDING if row["layer"] == EMBEDDING else f"layer {row['layer']}"
        style_axes(axes, f"{name}: {row['verdict']}", grid=False)
        axes.set(xticks=[], yticks=[], xmargin=0.2, ymargin=0.15)
        axes.set_aspect("equal", "datalim")
    return figure


def read_list(name: str | Path, heading: bool | None = None) -> list[str]:
    """Return the items of one of our lists, or of a file that has one on each line."""
    if isinstance(name, str):
        return LISTS[name].split()
    if not name.expanduser().exists():
        hint = did_you_mean(str(name), LISTS) or " A file has one item on each line."
        raise UserError(f"--list {name} is no file, and none of {', '.join(LISTS)}.{hint}")
    text = read_text(name, MOST_CHARACTERS)
    if len(text) == MOST_CHARACTERS:
        raise UserError(f"{name} is too long for a list. Give at most {MOST_ITEMS} items, one on each line.")
    words = _items(NO_ITEM.sub("", unicodedata.normalize("NFC", text)), name, heading)
    check_length(len(words), f"{name}, with one item on each line,")
    if repeated := [word for word, count in Counter(words).items() if count > 1]:
        raise UserError(f"{name} has {_quoted(repeated)} more than once. List each item once, also in a cycle.")
    return words


def _items(text: str, path: Path, heading: bool | None) -> list[str]:
    """Return the cells of the one column, or the one row, of a text that a spreadsheet may have saved."""
    separator = next((each for each in "\t;" if each in text), ",")
    reader = csv.reader(map(str.strip, text.split("\n")), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, [*filter(None, map(str.strip, row))]) for row in reader]
    except csv.Error:
        raise UserError(f"{path} has a stray quotation mark. Quote whole items, or none.") from None
    rows = {number: cells for number, cells in lines if cells}
    if len(rows) > 1 and (wide := [line for line, cells in rows.items() if len(cells) > 1]):
        raise UserError(
            f"{path}, line {wide[0]}, has several columns: {_quoted(rows[wide[0]])}. "
            f"Keep only the items' column, and quote an item that has {separator!r} in it."
        )
    items = [cell for cells in rows.values() for cell in cells]
    if heading is None and len(rows) > 1 and path.suffix.lower() in (".csv", ".tsv"):  # a wrong guess turns the verdict
        raise UserError(f"Is {items[0]!r} the heading of {path}, or its first item? Give --heading or --no-heading.")
    return items[1:] if heading else items


def check_length(items: int, name: str) -> None:
    if not FEWEST_ITEMS <= items <= MOST_ITEMS:
        why = ": fewer have too few orders for a test" if items < FEWEST_ITEMS else ""
        raise UserError(f"{name} has {items:,} items. Give from {FEWEST_ITEMS} to {MOST_ITEMS}{why}.")


def embeddings_of(subject: Subject, words: Sequence[str]) -> tuple[Floats, str]:
    """Return the words' input embeddings, and how they were spelt. Each word must be one token."""
    tokens = {name: [_own_tokens(subject, way, word) for word in words] for name, way in SPELLINGS.items()}
    spelling = max(tokens, key=lambda name: sum(len(ids) == 1 for ids in tokens[name]))
    found = dict(zip(words, tokens[spelling], strict=True))
    if unknown := [word for word, ids in found.items() if not ids]:
        raise UserError(f"The vocabulary of {subject.name} lacks {_quoted(unknown)}. Give --list a file of its words.")
    if split := [word for word, ids in found.items() if len(ids) > 1]:
        raise UserError(
            f"{len(split)} of the {len(words)} words are not single tokens in {subject.name}, so they have no "
            f"embedding: {_quoted(split)}. Read their hidden states with --layers all, or give --list a file of others."
        )
    return subject.network.rows("input", [ids[0] for ids in found.values()]), spelling


def vectors_of(path: Path, words: Sequence[str]) -> NDArray[Any]:
    """Return the words' vectors from a GloVe, word2vec or fastText file: as they are written, or all in lower case."""
    spellings = [words, [word.lower() for word in words]]
    _, vectors = find_vectors(path, {word for spelling in spellings for word in spelling})
    best = max(spellings, key=lambda spelling: len(vectors.keys() & spelling))
    if missing := [word for word in best if word not in vectors]:
        raise UserError(f"{path} has no vector for {_quoted(missing)}. Give --list a file of words that it has.")
    return np.stack([vectors[word] for word in best])


def _own_tokens(subject: Subject, template: Template, word: str) -> list[int]:
    """Return the ids that spell a word, or none if the vocabulary cannot."""
    return template.encode(subject, word).spelling if subject.can_spell(template.filled(word)) else []


def _quoted(words: Sequence[str]) -> str:
    return listed(repr(word[:40]) for word in words)
