"""Small stores whose every token is known."""

import numpy as np

from numscope.data.controls import Perturbation
from numscope.data.store import write_store
from numscope.data.text import TextTask
from numscope.data.vocabulary import Vocabulary


def vocabulary_of(numbers, words):
    """The id of a number is the number. Then come `007`, ` 7`, the separator and the words."""
    return Vocabulary(
        pieces=(*map(str, range(numbers)), "007", " 7", "<end>", *(f" w{n}" for n in range(words))),
        number_ids=tuple(range(numbers)),
        digit_ids=tuple(range(numbers + 2)),
        separator_id=numbers + 2,
    )


def first_word(vocabulary):
    return vocabulary.separator_id + 1


def store_of(path, vocabulary, train, held_out=None):
    """A store of two documents, one in each split; the separator follows each."""
    splits = (train, train[:100] if held_out is None else held_out)
    return write_store(path, vocabulary, *(np.append(tokens, vocabulary.separator_id) for tokens in splits))


def task_of(store, control="none", *, rows=16, context=32, seed=0, sampling="sequential"):
    control = Perturbation.parse(control)
    return TextTask(store, rows=rows, context=context, seed=seed, perturbation=control, sampling=sampling)
