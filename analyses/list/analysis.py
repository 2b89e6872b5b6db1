"""Whether an ordered list of words lies on a circle, on a line, or on neither.

  numscope probe openai-community/gpt2 --list months
  numscope probe openai-community/gpt2 --list planets.txt --layers all

The source is a model, a file of word vectors, or an .npy array with a row for each item.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.formatting import listed
from ...core.plugins import analysis
from ...core.terminal import progress
from ...errors import UserError
from ...probes.embeddings import one_blas_thread
from ...probes.list_shape import list_shape
from ...probes.table import Table
from ...sources.files import is_npy, is_npz, is_safetensors, is_torch_file, npy_tensor
from ...sources.subjects.subject import Subject
from ..layer_choice import EMBEDDING, Layer, LayerChoice
from ..result import Result
from ..user_text import Template
from .report import list_result
from .words import LISTS, check_length, embeddings_of, read_list, states_of, vectors_of

# A word is not put first, where many models have states of another kind.
SENTENCE = "and {n}"


@dataclass(frozen=True)
class Options(LayerChoice):
    """The list.

    Args:
        list: months, weekdays, letters (A to Z), years (1950 to 2019), or a file with one item on each line.
    """

    list: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.list is not None:
            if self.list not in LISTS:  # as a Path it gets a digest, so an edited file replaces no result
                object.__setattr__(self, "list", Path(self.list))
            self.words()

    def words(self) -> Sequence[str]:
        if self.list is None:
            raise UserError(f"Say which list to measure: --list {'|'.join(LISTS)}|FILE.")
        return read_list(self.list)


@analysis("list")
def analyse(subject: Subject, options: Options) -> Result:
    words = options.words()
    if not options.layers:
        rows, spelling = embeddings_of(subject, words)
        return _measure({EMBEDDING: rows}, words, options, f", {spelling}")
    layers, sentences = options.layers_of(subject), options.template or [_usual_sentence(subject, words)]
    states, split = zip(*(states_of(subject, words, Template(sentence)) for sentence in sentences), strict=True)
    mean = np.mean(states, axis=0)
    notes = ["Layer 0 is what the first block reads. p is not corrected for the layers. Compare with --untrained."]
    if several := set().union(*split):
        notes.append(f"{len(several)} items take several tokens. Early layers know little more of them than the last.")
    where = " in " + listed(f'"{sentence}"' for sentence in sentences) + ", read at their last token"
    return _measure({at: mean[:, at, : subject.widths[at]] for at in layers}, words, options, where, notes)


def read_rows(path: Path, options: Options) -> NDArray[Any]:
    """Return the items' rows from an array or from word vectors."""
    if is_npy(path):
        return npy_tensor(path).whole()
    if is_safetensors(path) or is_torch_file(path) or is_npz(path):
        raise UserError(f"{path} does not say which rows are words. Give the model's folder, or an .npy of the items.")
    return vectors_of(path, options.words())


def analyse_embeddings(embeddings: ArrayLike, options: Options) -> Result:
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


def _usual_sentence(subject: Subject, words: Sequence[str]) -> str:
    return SENTENCE if all(subject.has_room_for(SENTENCE.format(n=word)) for word in words) else " {n}"


def _measure(
    tables: Mapping[Layer, ArrayLike], words: Sequence[str], options: Options, where: str, notes: Sequence[str] = ()
) -> Result:
    rows, shapes = {layer: Table.of(each, fewest_rows=1).rows for layer, each in tables.items()}, {}
    with one_blas_thread(), progress("Fitting shapes", len(rows)) as advance:
        for layer, own in rows.items():
            shapes[layer] = list_shape(own, options.seed)
            advance()
    if isinstance(options.list, Path):
        notes = [*notes, f"The file's first item is {words[0]!r}. If that is a heading, remove it."]
    return list_result(words, where, rows, shapes, notes)
