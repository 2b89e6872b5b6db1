"""Drawing the operands of addition and subtraction."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from .batch import ALL_ROWS, Ints
from .config import AdditionConfig
from .randomness import Key, below

MOST_ATTEMPTS = 5000


def is_held_out(a: Ints, b: Ints) -> NDArray[np.bool_]:
    """Return True for a fixed tenth of the pairs, whatever the seed. Order is ignored, since a+b gives b+a away."""
    return below(10, "held-out pair", np.minimum(a, b), np.maximum(a, b)) == 0


def draw_operands(config: AdditionConfig, count: int, held_out: bool, *keys: Key, part: slice = ALL_ROWS) -> Ints:
    """Return operands [2, count], or draw only a part of them.

    A rejected pair is drawn again at the same lengths, so those stay uniform.
    """
    which = np.arange(2 * count).reshape(2, count)[:, part]
    is_bounded = config.operation == "subtraction" or config.sampling == "bounded-sum"
    low, high = _ranges(config, which, keys)
    pairs, wanted = np.empty_like(which), np.arange(which.shape[1])

    def draw(*attempt: int) -> Ints:
        return low[:, wanted] + below((high - low)[:, wanted], *keys, *attempt, which[:, wanted])

    for attempt in range(MOST_ATTEMPTS):
        a, b = pairs[:, wanted] = draw(attempt) if config.carries else _without_carries(config, partial(draw, attempt))
        unfit = is_bounded & _overflows(config, a, b, config.base**config.digits)
        if not len(wanted := wanted[unfit | (is_held_out(a, b) != held_out)]):
            return pairs
    raise _too_few(config)


def count_carries(config: AdditionConfig, a: Ints, b: Ints) -> Ints:
    """Count the digit positions that carry, or in subtraction that borrow."""
    moduli = config.base ** np.arange(1, config.digits + 1)
    return _overflows(config, a[:, None] % moduli, b[:, None] % moduli, moduli).sum(1)


def _ranges(config: AdditionConfig, which: Ints, keys: tuple[Key, ...]) -> tuple[Ints, Ints]:
    """Return each operand's least value, and one more than its greatest."""
    if config.sampling == "bounded-sum":
        return np.zeros_like(which), np.full_like(which, config.base**config.digits)
    lengths = config.min_digits + below(config.digits - config.min_digits + 1, *keys, "length", which)
    if config.operation == "subtraction":
        lengths = np.sort(lengths, axis=0)[::-1]
    return np.where(lengths == 1, 0, config.base ** (lengths - 1)), config.base**lengths


def _overflows(config: AdditionConfig, a: Ints, b: Ints, modulus: int | Ints) -> NDArray[np.bool_]:
    return a < b if config.operation == "subtraction" else a + b >= modulus


def _without_carries(config: AdditionConfig, draw: Callable[[int], Ints]) -> Ints:
    """Draw pairs without carries. Each group of digits is redrawn alone: a long pair is hardly ever free of them."""
    places = config.carry_group or config.token_digits
    worth, modulus = config.base ** np.arange(0, config.digits, places), config.base**places
    groups, carrying = np.zeros((), np.int64), np.ones((), bool)
    for attempt in range(MOST_ATTEMPTS):
        groups = np.where(carrying, draw(attempt)[..., None] // worth % modulus, groups)  # [2, count, groups]
        if not (carrying := _overflows(config, groups[0], groups[1], modulus)).any():
            return (groups * worth).sum(-1)
    raise _too_few(config)


def _too_few(config: AdditionConfig) -> UserError:
    return UserError(
        f"In {config.in_words()}, some lengths have too few problems to train on most and hold some out. "
        "Raise data.addition.min_digits, or the base."
    )
