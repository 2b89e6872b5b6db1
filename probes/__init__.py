"""Measures of how a model represents numbers, as functions of NumPy arrays. Nothing here imports torch.

Start with `probe_embeddings`. Throughout, e(n) is the embedding of the number n for n = 0..N-1, and T is a period. The
numbers with the same n mod T form a residue class, and T consecutive numbers form a cycle.
"""

from .embeddings import probe_embeddings
from .results import EmbeddingProbe, PeriodProbe

__all__ = ["EmbeddingProbe", "PeriodProbe", "probe_embeddings"]
