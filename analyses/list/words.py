"""Ordered lists of words, and the vectors that a model or a file has for them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.formatting import listed
from ...errors import UserError, did_you_mean
from ...probes.list_shape import FEWEST_ITEMS, MOST_ITEMS
from ...sources.subjects.prompt import Floats
from ...sources.subjects.subject import Subject
from ...sources.vectors import find_vectors
from ..user_text import Template, read_text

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


def read_list(name: str | Path) -> list[str]:
    """Return the items of one of our lists, or of a file that has one on each line."""
    if isinstance(name, str):
        return LISTS[name].split()
    if not name.expanduser().exists():
        hint = did_you_mean(str(name), LISTS) or " A file has one item on each line."
        raise UserError(f"--list {name} is no file, and none of {', '.join(LISTS)}.{hint}")
    text = read_text(name, MOST_CHARACTERS)
    if len(text) == MOST_CHARACTERS:
        raise UserError(f"{name} is too long for a list. Give at most {MOST_ITEMS} items, one on each line.")
    words = _items(NO_ITEM.sub("", unicodedata.normalize("NFC", text)), name)
    check_length(len(words), f"{name}, with one item on each line,")
    if repeated := [word for word, count in Counter(words).items() if count > 1]:
        raise UserError(f"{name} has {_quoted(repeated)} more than once. List each item once, also in a cycle.")
    return words


def _items(text: str, path: Path) -> list[str]:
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
    return [cell for cells in rows.values() for cell in cells]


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


def states_of(subject: Subject, words: Sequence[str], template: Template) -> tuple[Floats, list[str]]:
    """Return [words, layers, width], at each word's last token in the sentence, and the words of several tokens."""
    sentences = [template.filled(word) for word in words]
    prompts = [subject.encode(text) for text, _, _ in sentences]
    places = [prompt.places(start, end) for prompt, (_, start, end) in zip(prompts, sentences, strict=True)]
    split = [word for word, own in zip(words, places, strict=True) if len(own) > 1]
    return subject.states(prompts, [own[-1] for own in places])[:, 0], split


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
    text, start, end = template.filled(word)
    if not subject.can_spell(text):
        return []
    prompt = subject.encode(text)
    return [prompt.ids[place] for place in prompt.places(start, end)]


def _quoted(words: Sequence[str]) -> str:
    return listed(repr(word[:40]) for word in words)
