"""Keeping the paragraphs that are rich in numbers: the filter of `numscope prepare --min-number-share`.

A paragraph is a line. That fits text with one line break between paragraphs (FineWeb-Edu), and with two (Wikipedia).
"""

import re
from itertools import chain

import numpy as np

from .tokenizer import Tokenizer

_DIGIT = re.compile(r"\d")


def keep_number_rich(texts: list[str], tokenizer: Tokenizer, share: float) -> list[str]:
    """Return each text with only those paragraphs of which at least `share` (above 0) is number tokens.

    A paragraph is tokenized alone, without its line break. The kept ones are joined by one newline, so that the
    digits at their ends never merge into a new number. A text that keeps none becomes "".
    """
    # Most paragraphs have no digit, and need no tokenizing.
    candidates = [list(filter(_DIGIT.search, text.splitlines())) for text in texts]
    tokens, lengths = tokenizer.encode(list(chain.from_iterable(candidates)))
    separators = np.cumsum(lengths, dtype=np.int64) - 1
    numbers = np.diff(np.cumsum(tokenizer.vocabulary.is_digits[tokens])[separators], prepend=0)
    is_rich = iter((numbers / np.maximum(lengths - 1, 1) >= share).tolist())
    return ["\n".join(paragraph for paragraph in paragraphs if next(is_rich)) for paragraphs in candidates]
