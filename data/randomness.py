"""Random numbers as pure functions of their keys.

Any step's draws can then be made at once, in any process. NumPy's generators do not promise the same
stream in their next version, and the order of the data must not change under a resumed run.
"""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .batch import Ints

Key = str | ArrayLike

FEISTEL_ROUNDS = 6


def hashed(*keys: Key) -> NDArray[np.uint64]:
    """Return 64 random bits for each combination of keys. Keys are strings or integers, and broadcast together."""
    state = np.zeros(1, dtype=np.uint64)
    for key in keys:
        bits = np.asarray(zlib.crc32(key.encode()) if isinstance(key, str) else key).astype(np.uint64)
        state = _splitmix64(state ^ bits)
    return state


def below(bound: ArrayLike, *keys: Key) -> Ints:
    """Return integers uniform on 0..bound-1 (up to a bias of bound / 2⁶⁴), as a function of the keys."""
    return (hashed(*keys) % np.asarray(bound).astype(np.uint64)).astype(np.int64)


def permuted(positions: Ints, size: ArrayLike, keys: NDArray[np.uint64]) -> Ints:
    """Map each position through the permutation of 0..size-1 that its key selects, without building it.

    A Feistel network permutes a square just larger than `size`; what lands outside goes through again.
    """
    sizes = np.broadcast_to(size, positions.shape)
    sides = np.sqrt(sizes - 1).astype(np.int64) + 1
    positions, pending = positions.copy(), np.arange(len(positions))
    while len(pending):
        side = sides[pending]
        left, right = np.divmod(positions[pending], side)
        for turn in range(FEISTEL_ROUNDS):
            left, right = right, (left + below(side, turn, keys[pending], right)) % side
        positions[pending] = left * side + right
        pending = pending[positions[pending] >= sizes[pending]]
    return positions


def _splitmix64(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
