"""Modular addition: the two tokens `a b`, of which the second has the label (a + b) mod n.

An epoch visits each training pair once, in an order that depends on the seed and the epoch alone, and the steps are
cut from one epoch after another. A batch with room for every training pair holds each once: it is the full batch.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .batch import ALL_ROWS, IGNORE, Batch, Ints
from .config import ModularConfig
from .randomness import hashed
from .vocabulary import Vocabulary

PAIR = 2  # tokens in a problem
NO_SEPARATOR = -1  # so that the logits are those of the n answers and no more


def held_out_pairs(config: ModularConfig) -> NDArray[np.bool_]:
    """Return an [n, n] mask of the held-out pairs. It is symmetric, since a + b gives b + a away.

    A share above 0 leaves neither split empty.
    """
    a, b = np.triu_indices(config.n)
    count = min(max(round(config.held_out * len(a)), config.held_out > 0), len(a) - 1)
    chosen = hashed("held-out pair", a, b).argsort(kind="stable")[:count]
    is_held_out = np.zeros((config.n, config.n), dtype=bool)
    is_held_out[a[chosen], b[chosen]] = True
    return is_held_out | is_held_out.T


class ModularTask:
    """Each problem is a segment. A pair (a, b) is identified by its index a · n + b."""

    number_counts = planted = store_digits = None
    periods: tuple[int, ...] = ()  # a residue's own residues mod 2 to 10 mean nothing

    def __init__(self, config: ModularConfig, *, rows: int, context: int, seed: int) -> None:
        self.config, self.rows, self.context, self.seed = config, rows, context, seed
        self.fingerprint = f"modular/{config.n}/{config.held_out}"
        numbers = tuple(range(config.n))
        self.vocabulary = Vocabulary(tuple(map(str, numbers)), numbers, numbers, NO_SEPARATOR)
        self.is_held_out = held_out_pairs(config)
        self._training = np.flatnonzero(~self.is_held_out)

    def batch(self, step: int, share: slice = ALL_ROWS) -> Batch:
        capacity, pairs = self.rows * self.context // PAIR, len(self._training)
        if capacity >= pairs:
            batch = self._problems(np.resize(self._training, capacity), self.context)
            batch.labels.flat[PAIR * pairs :] = IGNORE
            return batch[share]
        epoch, start = divmod(step * capacity, pairs)
        indices = _order(pairs, self.seed, epoch)[start : start + capacity]
        if len(indices) < capacity:
            indices = np.concatenate([indices, _order(pairs, self.seed, epoch + 1)[: capacity - len(indices)]])
        return self._problems(self._training[indices].reshape(self.rows, -1)[share].ravel(), self.context)

    def held_out(self, rows: int) -> dict[str, Batch]:
        """Return every held-out problem, one in each row. `rows` is ignored."""
        return {"held_out": self._problems(np.flatnonzero(self.is_held_out))} if self.is_held_out.any() else {}

    def trained_on(self, rows: int) -> Batch:
        """Return every training problem, one in each row. `rows` is ignored."""
        return self._problems(self._training)

    def all_inputs(self) -> Batch:
        """Return a batch [n², 2] whose row a · n + b is the problem (a, b)."""
        return self._problems(np.arange(self.is_held_out.size))

    def _problems(self, pairs: Ints, context: int = PAIR) -> Batch:
        a, b = np.divmod(pairs, self.config.n)
        tokens = np.column_stack([a, b]).reshape(-1, context)
        labels = np.column_stack([np.full_like(a, IGNORE), (a + b) % self.config.n]).reshape(-1, context)
        return Batch(tokens, labels, np.tile(np.arange(context) // PAIR, (len(tokens), 1)))


@lru_cache(maxsize=2)
def _order(pairs: int, seed: int, epoch: int) -> Ints:
    return hashed("order", seed, epoch, np.arange(pairs)).argsort(kind="stable")
