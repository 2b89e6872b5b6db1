import random
import re

import numpy as np

from numscope.data.store import whole_numbers
from numscope.data.vocabulary import Vocabulary

PIECES = ("0", "1", "5", "00", "000", "100", " 1", " 15", ".", ",", " ", " of", "<end>")
VOCABULARY = Vocabulary(PIECES, (0, 1), tuple(range(8)), 12)


def found_in(*pieces):
    return whole_numbers(np.array([PIECES.index(piece) for piece in pieces], np.uint16), VOCABULARY).tolist()


def test_a_number_of_two_tokens_is_not_counted_as_its_parts():
    assert found_in("100", "0", " of", " ", "100", ".", " 1", ",", "000", " 15") == [1000, 100, 15]
    assert found_in(" of") == []


def test_the_numbers_are_those_that_a_regular_expression_finds_in_the_text():
    pieces = random.Random(0).choices(PIECES, k=5000)
    runs = re.findall(r"\d+(?:[.,]\d+)*", "".join(pieces))
    assert found_in(*pieces) == [int(run) for run in runs if re.fullmatch(r"0|[1-9]\d{0,17}", run)]
