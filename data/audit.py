"""Measuring what a control kept and removed, on the rows that training reads. See docs/data.md."""

from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np

from ..core.terminal import progress
from ..errors import UserError
from .batch import IGNORE, Batch, Ints
from .controls import Perturbation
from .randomness import below
from .text import TextTask

FORMAT = 1

TOKENS = 4_000_000
WORD_OFFSETS = (-8, -2, -1, 1, 2, 8)
SHUFFLES = 4
REPEATED, ANCHOR, OTHER = range(3)


@dataclass(frozen=True)
class Information:
    """The mutual information of pairs that share a segment, in bits; None where there is no such pair.

    A finite sample shows information where there is none. `shuffled` is that bias: the same estimate
    once the pairs are shuffled.
    """

    pairs: int
    bits: float | None
    shuffled: float | None


@dataclass(frozen=True)
class Measures:
    """Statistics of the text, either before or after the control."""

    frequency_distance: float
    """The total variation distance of the number tokens' frequencies from those that the sampling gives: 0 to 1."""
    words: dict[int, Information]
    """By offset: the information between a number and the token that far after it, if that is not a number."""
    next_number: Information
    mean_numbers_in_segment: float
    most_numbers_in_segment: int
    mean_tokens_in_segment: float
    labels_dropped: float
    number_labels_dropped: float


@dataclass(frozen=True)
class Audit:
    perturbation: str
    tokens: int
    number_tokens: int
    numbers_changed: float
    """The share of number tokens that changed. A number may be replaced by itself."""
    other_tokens_changed: float
    frequency_noise: float
    """The `frequency_distance` of as many independent draws from those frequencies."""
    before: Measures
    after: Measures

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


def audit(task: TextTask, tokens: int = TOKENS) -> Audit:
    """Compare the first `tokens` of training with and without the control.

    A pair that comes round again would pass for information, so at most one epoch is read.
    """
    rows = min(max(tokens // task.context, 1), task.windows)
    controls = Perturbation(), Perturbation(task.perturbation.replacement), task.perturbation
    before, uncut, after = (task.read(0, rows, control) for control in controls)
    is_number = task.vocabulary.is_digits[before.tokens]
    numbers = int(np.count_nonzero(is_number))
    if not numbers:
        raise UserError(
            f"There is no number in the {before.tokens.size:,} tokens read from {task.store.path}, "
            "so there is nothing to audit."
        )
    changed = before.tokens != after.tokens
    number_labels = task.vocabulary.is_digits[before.labels]
    counts, roles = task.expected_counts(), _roles(task, rows)
    samples = [_numbers_read(task, batch) for batch in (before, uncut)]
    totals = np.cumsum(counts)
    fresh = np.searchsorted(totals, below(totals[-1], "audit", task.seed, np.arange(len(samples[0]))), side="right")

    # A stretch of numbers may be copied into many rows, and must count once, as a repeated row does.
    places = np.arange(roles.size).reshape(roles.shape)
    donors = task.donors(np.arange(rows)) if task.perturbation.replacement == "swap-numbers" else places

    measures, is_digits = [], task.vocabulary.is_digits
    with progress("Auditing", 2) as advance:
        for batch, sample, sources in zip((before, after), samples, (places, donors), strict=True):
            measures.append(_measure(batch, is_digits, _distance(sample, counts), number_labels, roles, sources))
            advance()
    return Audit(
        perturbation=str(task.perturbation),
        tokens=before.tokens.size,
        number_tokens=numbers,
        numbers_changed=_share(changed[is_number]),
        other_tokens_changed=_share(changed[~is_number]),
        frequency_noise=_distance(fresh, counts),
        before=measures[0],
        after=measures[1],
    )


def _numbers_read(task: TextTask, uncut: Batch) -> Ints:
    """Return the rows' number tokens. A sequential row's last label is left to the row that begins with it."""
    tokens = uncut.tokens if task.sampling == "sequential" else uncut.flatten()[0]
    return tokens[task.vocabulary.is_digits[tokens]]


def _roles(task: TextTask, rows: int) -> Ints:
    """Return [rows, context + 1]: each token is ANCHOR or OTHER, or REPEATED if an earlier row had it in that role.

    Anchors have other frequencies than the rest of a row's numbers, and other words beside them. Taken together, the
    two would show information even in text that has none. So each role is measured apart.
    """
    if task.sampling == "sequential":
        return np.full((rows, task.context + 1), OTHER)
    positions = task.offsets(np.arange(rows))[:, None] + np.arange(task.context + 1)
    is_anchor = task.is_anchor(np.arange(rows))
    is_new = np.zeros_like(is_anchor)
    is_new.flat[np.unique(2 * positions + is_anchor, return_index=True)[1]] = True
    return np.where(is_new, np.where(is_anchor, ANCHOR, OTHER), REPEATED)


def _measure(
    batch: Batch, is_digits: np.ndarray, distance: float, number_labels: np.ndarray, roles: Ints, sources: Ints
) -> Measures:
    tokens, segments = batch.flatten()
    role, source = (_beside_tokens(values, batch) for values in (roles, sources))
    is_number = is_digits[tokens]
    positions = np.flatnonzero(is_number)

    def paired(numbers: Ints, others: Ints, origin: Ints) -> Information:
        """Measure the pairs that share a segment. Of those in one role and with one origin, only the first counts."""
        measured = []
        for each in (ANCHOR, OTHER):
            group = np.flatnonzero((segments[numbers] == segments[others]) & (role[numbers] == each))
            first = group[np.sort(np.unique(origin[group], return_index=True)[1])]
            measured.append(information(tokens[numbers[first]], tokens[others[first]]))
        return _mean(measured)

    def with_word(offset: int) -> Information:
        inside = positions[(positions + offset >= 0) & (positions + offset < len(tokens))]
        beside_a_word = inside[~is_number[inside + offset]]
        return paired(beside_a_word, beside_a_word + offset, origin=beside_a_word)

    numbers_in_segment = np.bincount(segments[positions], minlength=segments[-1] + 1)
    return Measures(
        frequency_distance=distance,
        words={offset: with_word(offset) for offset in WORD_OFFSETS},
        next_number=paired(positions[:-1], positions[1:], origin=source[positions[:-1]]),
        mean_numbers_in_segment=float(numbers_in_segment.mean()),
        most_numbers_in_segment=int(numbers_in_segment.max()),
        mean_tokens_in_segment=len(tokens) / len(numbers_in_segment),
        labels_dropped=_share(batch.labels == IGNORE),
        number_labels_dropped=_share(batch.labels[number_labels] == IGNORE),
    )


def _beside_tokens(values: Ints, batch: Batch) -> Ints:
    """Return values [rows, context + 1] in the order of `batch.flatten()`."""
    return Batch(values[:, :-1], np.where(batch.labels == IGNORE, IGNORE, values[:, 1:]), batch.segments).flatten()[0]


def information(x: Ints, y: Ints) -> Information:
    """Estimate I = H(x) + H(y) - H(x, y) in bits, from the sample's own frequencies.

    The shuffle rotates `y` against `x`, and so keeps the order within each. Numbers and words
    come in bursts, which add to the bias; a shuffle of single pairs would leave that part out.
    """
    if not len(x):
        return Information(0, None, None)
    marginals, base = _entropy(x) + _entropy(y), y.max() + 1
    shifts = len(y) * np.arange(SHUFFLES + 1) // (SHUFFLES + 1)
    bits, *shuffled = (max(marginals - _entropy(x * base + np.roll(y, shift)), 0.0) for shift in shifts)
    return Information(len(x), bits, float(np.mean(shuffled)))


def _mean(groups: list[Information]) -> Information:
    """Return the information given the group that a pair is in."""
    if not (pairs := sum(group.pairs for group in groups)):
        return Information(0, None, None)
    bits, shuffled = np.sum([np.multiply(astuple(g)[1:], g.pairs / pairs) for g in groups if g.pairs], axis=0).tolist()
    return Information(pairs, bits, shuffled)


def _entropy(sample: Ints) -> float:
    shares = np.unique(sample, return_counts=True)[1] / len(sample)
    return float(-np.sum(shares * np.log2(shares)))


def _distance(sample: Ints, counts: Ints) -> float:
    shares = np.bincount(sample, minlength=len(counts)) / len(sample)
    return float(np.abs(shares - counts / counts.sum()).sum() / 2)


def _share(flags: np.ndarray) -> float:
    return float(flags.mean()) if flags.size else 0.0
