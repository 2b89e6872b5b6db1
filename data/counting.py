"""Counting whole numbers in a store's text, also those that take several tokens."""

from collections.abc import Sequence

import numpy as np

from .batch import Ints
from .store import Store, Tokens
from .vocabulary import DIGIT_TOKEN, Vocabulary

MOST_TOKENS = 1 << 26
LONGEST = 18  # digits, so that a value fits in 63 bits


def count_numbers(store: Store, numbers: Sequence[int]) -> tuple[list[int], int]:
    """Return each number's count in the training text's first MOST_TOKENS, and how many tokens were read."""
    tokens = store.train.tokens[:MOST_TOKENS]
    store.guard.confirm()
    found = whole_numbers(tokens, store.vocabulary)
    return [int(np.sum(found == number)) for number in numbers], len(tokens)


def whole_numbers(tokens: Tokens, vocabulary: Vocabulary) -> Ints:
    """Return the values of the stand-alone integers. `100|0` is 1000; `3.5`, `1,000` and `007` are skipped."""
    values, sizes, begins_word, joins = (np.zeros(len(vocabulary), kind) for kind in (np.int64, np.int64, bool, bool))
    for id_ in vocabulary.digit_ids:
        digits = match["digits"] if (match := DIGIT_TOKEN.search(vocabulary.pieces[id_])) else ""
        sizes[id_], begins_word[id_] = len(digits), vocabulary.pieces[id_].startswith(" ")
        values[id_] = int(digits) if 0 < len(digits) <= LONGEST else 0
    joins[:] = [piece in (".", ",") for piece in vocabulary.pieces]

    positions = np.flatnonzero(vocabulary.is_digits[tokens])
    if not len(positions):
        return positions
    ids, gaps = tokens[positions], np.diff(positions, prepend=-3)
    is_first = (gaps > 1) | begins_word[ids]
    firsts, number = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    lengths = np.add.reduceat(sizes[ids], firsts)
    digits_after = np.cumsum(lengths)[number] - np.cumsum(sizes[ids])
    found = np.add.reduceat(values[ids] * 10 ** np.minimum(digits_after, LONGEST), firsts)
    joined = ((gaps == 2) & joins[tokens[positions - 1]] & ~begins_word[ids])[firsts]
    plain = (lengths <= LONGEST) & ((lengths == 1) | (found >= 10 ** np.minimum(lengths - 1, LONGEST)))
    return found[plain & ~joined & ~np.append(joined[1:], False)]
