"""Embeddings that have a Fourier peak at a period, although no linear probe can read n mod T from them."""

import numpy as np

from .table import Floats


def counterexample(n: int = 1000, period: int = 10, a: float = 1, b: float = 1) -> Floats:
    """Return the [n, 1] embeddings e(r + m·T) = a·r + b·m, which show that a peak does not imply separable classes.

    Φ_T depends on `a` alone. With b = 0 each residue class r is one point. With b = a the classes interleave, and a
    linear probe is at chance.
    """
    cycles, residues = np.divmod(np.arange(n, dtype=np.float64), period)
    return (a * residues + b * cycles)[:, None]
