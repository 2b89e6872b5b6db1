"""Number embeddings made without a network, from the rows that a model would train on.

Each method returns an array whose row n is the number n. Two tokens co-occur only within a segment, so a
control means here what it means in training. docs/data.md gives the definitions.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self, get_args

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from ..core import host
from ..core.terminal import progress
from ..errors import UserError
from .batch import Batch, Ints
from .text import TextTask

Method = Literal["frequency", "ppmi", "word2vec", "positions"]
METHODS = get_args(Method)
UNUSED = {
    "frequency": ("width", "window", "vocabulary"),
    "ppmi": (),
    "word2vec": ("vocabulary",),
    "positions": ("window",),
}

CHUNK_TOKENS = 2**18
POWER_ITERATIONS = 12
OFFSETS = (-2, -1, 1, 2)
BYTES_PER_PAIR = 8 + 4  # its count and its PPMI
LONGEST_SENTENCE = 10_000  # gensim ignores the rest of a longer one, silently
FIRST_RATE, LAST_RATE = 0.025, 0.0001

# Counting gains nothing from a second epoch, and word2vec does. The caps bound the time on a large store.
DEFAULT_EPOCHS = {"frequency": 1, "ppmi": 1, "word2vec": 5, "positions": 1}
DEFAULT_MOST_TOKENS = {"frequency": 10**9, "ppmi": 10**9, "word2vec": 2 * 10**8, "positions": 10**9}


@dataclass(frozen=True)
class BaselineConfig:
    """Embeddings without a network.

    Args:
        method: frequency, ppmi, word2vec, or positions (counts of the two tokens on each side, by their place).
        tokens: How much to read; null is one epoch, up to 1e9 (word2vec: five epochs, up to 2e8).
        width: The size of an embedding; null is the config's model.width.
        window: How far apart two tokens may be, and still co-occur.
        vocabulary: ppmi and positions count the number tokens and this many of the commonest others.
    """

    method: Method
    tokens: Annotated[int, Interval(ge=1, le=10**13)] | None = None
    width: Annotated[int, Interval(ge=1, le=8192)] | None = None
    window: Annotated[int, Interval(ge=1, le=2**20)] = 5
    vocabulary: Annotated[int, Interval(ge=1, le=10**9)] = 7000

    def ignored(self) -> list[str]:
        """Return the fields that are not at their default, and that this method does not use."""
        return [name for name in UNUSED[self.method] if getattr(self, name) != getattr(BaselineConfig, name)]

    def resolved(self, task: TextTask, model_width: int) -> Self:
        """Return a copy with the defaults filled in, and `tokens` rounded down to whole rows."""
        if self.method in ("ppmi", "positions"):
            kept = len(_commonest(task, self.vocabulary))
            _check_memory(self.method, kept, kept if self.method == "ppmi" else len(OFFSETS) * len(task.number_counts))
        epochs = DEFAULT_EPOCHS[self.method] * task.windows * task.context
        tokens = self.tokens or min(epochs, DEFAULT_MOST_TOKENS[self.method])
        rows = max(tokens // task.context, 1)
        return replace(self, tokens=rows * task.context, width=self.width or model_width)


def embed(task: TextTask, config: BaselineConfig) -> NDArray[np.float32]:
    """Return the number embeddings of a resolved config."""
    assert config.tokens and config.width
    if config.method == "frequency":
        return frequency(task, config.tokens)
    if config.method == "ppmi":
        return ppmi(task, config.tokens, config.width, config.window, config.vocabulary)
    if config.method == "positions":
        return positions(task, config.tokens, config.width, config.vocabulary)
    return word2vec(task, config.tokens, config.width, config.window)


def frequency(task: TextTask, tokens: int) -> NDArray[np.float32]:
    """Return embeddings of one column: log(1 + count)."""
    return np.log1p(count_numbers(task, tokens)[:, None]).astype(np.float32)


def count_numbers(task: TextTask, tokens: int) -> Ints:
    """Return how often each number is among the first `tokens` of training."""
    return np.sum([task.count_numbers(batch) for batch in _chunks(task, tokens, "Counting")], axis=0)


def positions(task: TextTask, tokens: int, width: int, vocabulary: int) -> NDArray[np.float32]:
    """Return the top left singular vectors of √P, where P[n] is the distribution of (offset, token) beside n."""
    kept, numbers = _commonest(task, vocabulary), task.vocabulary.number_ids
    row, column = np.full((2, len(task.vocabulary)), -1)
    row[list(numbers)], column[kept] = np.arange(len(numbers)), np.arange(len(kept))
    counts = np.zeros((len(numbers), len(OFFSETS), len(kept)))
    for batch in _chunks(task, tokens, "Counting neighbours"):
        text, segments = batch.flatten()
        found = np.flatnonzero(row[text] >= 0)
        for side, offset in enumerate(OFFSETS):
            at = found[(found + offset >= 0) & (found + offset < len(text))]
            at = at[(segments[at] == segments[at + offset]) & (column[text[at + offset]] >= 0)]
            np.add.at(counts, (row[text[at]], side, column[text[at + offset]]), 1)
    roots = counts.reshape(len(numbers), -1)
    roots /= np.maximum(roots.sum(axis=1, keepdims=True), 1)
    np.sqrt(roots, out=roots)
    values, vectors = np.linalg.eigh(roots @ roots.T)  # in rising order
    rank = np.count_nonzero(values > 1e-9 * values[-1])  # the other vectors are arbitrary, and could show any period
    return vectors[:, ::-1][:, : max(min(width, rank), 1)].astype(np.float32)


def ppmi(task: TextTask, tokens: int, width: int, window: int, vocabulary: int) -> NDArray[np.float32]:
    """Return the numbers' rows of U √S, from the truncated SVD of max(0, log(P(i, j) / (P(i) P(j))))."""
    from sklearn.utils.extmath import randomized_svd

    kept = _commonest(task, vocabulary)
    matrix = _positive_pmi(_cooccurrences(task, tokens, kept, window))
    with progress("Factorising", 1):
        u, s, _ = randomized_svd(
            matrix, min(width, len(kept)), n_oversamples=width, n_iter=POWER_ITERATIONS, random_state=0
        )
    return (u * np.sqrt(s))[np.searchsorted(kept, task.vocabulary.number_ids)]


def _commonest(task: TextTask, others: int) -> NDArray[np.intp]:
    """Return the ids, in rising order, of every number token and the commonest others."""
    counts = np.where(task.vocabulary.is_digits, 0, task.store.train.counts)
    commonest = np.argsort(-counts, kind="stable")[:others]
    return np.union1d(commonest[counts[commonest] > 0], task.vocabulary.digit_ids)


def _check_memory(method: str, size: int, rows: int) -> None:
    needed, memory = BYTES_PER_PAIR * size * rows, host.memory_per_process()
    if needed > memory:
        raise UserError(
            f"{'PPMI' if method == 'ppmi' else 'Counting'} over {size:,} tokens needs {needed / 1e9:.0f} GB, "
            f"and this process may use {memory / 1e9:.0f}. Lower baseline.vocabulary."
        )


def _cooccurrences(task: TextTask, tokens: int, kept: NDArray[np.intp], window: int) -> NDArray[np.int64]:
    """Count how often kept[j] follows kept[i] within `window` tokens, in one segment."""
    size = len(kept)
    index = np.full(len(task.vocabulary), -1)
    index[kept] = np.arange(size)
    counts = np.zeros(size * size, dtype=np.int64)
    for batch in _chunks(task, tokens, "Counting pairs"):
        text, segments = batch.flatten()
        text = index[text]
        for distance in range(1, min(window, task.context) + 1):
            first, second = text[:-distance], text[distance:]
            counted = (segments[:-distance] == segments[distance:]) & (first >= 0) & (second >= 0)
            np.add.at(counts, (first * size + second)[counted], 1)
    return counts.reshape(size, size)


def _positive_pmi(follows: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the PPMI matrix, counting pairs in both orders. It works in place, to save memory."""
    matrix = np.add(follows, follows.T, dtype=np.float32)
    totals = follows.sum(axis=0) + follows.sum(axis=1)
    matrix /= np.maximum(totals, 1).astype(np.float32)[:, None]
    matrix *= (totals.sum() / np.maximum(totals, 1)).astype(np.float32)
    return np.log(np.maximum(matrix, 1, out=matrix), out=matrix)


def word2vec(task: TextTask, tokens: int, width: int, window: int) -> NDArray[np.float32]:
    """Return the input vectors of gensim's skip-gram with negative sampling. A segment is a sentence."""
    from gensim.models import Word2Vec

    # With more than one worker the updates race, and no seed repeats a result.
    model = Word2Vec(vector_size=width, window=window, sg=1, min_count=1, workers=1, seed=task.seed % 2**32)
    counts = np.maximum(task.store.train.counts, task.vocabulary.is_digits)
    model.build_vocab_from_freq({token: count for token, count in enumerate(counts.tolist()) if count})
    done = 0
    for batch in _chunks(task, tokens, "Training word2vec"):
        span = np.array([done, done + batch.tokens.size])
        first, last = FIRST_RATE + (LAST_RATE - FIRST_RATE) * span / tokens
        done += batch.tokens.size
        if sentences := _sentences(batch):
            model.train(sentences, total_examples=len(sentences), epochs=1, start_alpha=first, end_alpha=last)
    return model.wv.vectors[[model.wv.key_to_index[token] for token in task.vocabulary.number_ids]]


def _sentences(batch: Batch) -> list[list[int]]:
    """Return the segments of two or more tokens, as lists of ids."""
    tokens, segments = batch.flatten()
    text, ends = tokens.tolist(), np.cumsum(np.bincount(segments)).tolist()
    return [
        text[first : min(first + LONGEST_SENTENCE, end)]
        for start, end in zip([0, *ends], ends, strict=False)
        for first in range(start, end - 1, LONGEST_SENTENCE)
    ]


def _chunks(task: TextTask, tokens: int, title: str) -> Iterator[Batch]:
    """Yield the first `tokens` of training, in batches whose size does not depend on `train.batch`."""
    rows, chunk = tokens // task.context, max(CHUNK_TOKENS // task.context, 1)
    with progress(title, rows) as advance:
        for first in range(0, rows, chunk):
            yield (batch := task.read(first, min(chunk, rows - first), task.perturbation))
            advance(len(batch))
