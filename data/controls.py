"""Controls: rules that remove one kind of co-occurrence from text as it is read.

A replacement (`unigram`, `swap-numbers` or a plugin's) changes which numbers stand in the text. A segment rule
(`isolate-K`, `context-L`) limits what a model sees at once. Both act on windows: a row's tokens and the
one token after them, which is the row's last label. docs/data.md gives the rules.

To add a built-in replacement, write it beside `unigram` below. Nothing else needs to change.

    @control("mirror-numbers")
    def mirror(rows: Rows) -> list[Ints]:
        return [row.numbers[::-1] for row in rows]
"""

import re
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.plugins import CONTROLS, control, origin
from ..errors import UserError, did_you_mean, in_a_line
from .batch import IGNORE, Batch, Ints, indices_within
from .randomness import below, hashed
from .sampling import NumberPool
from .store import Split, Tokens, prefetch
from .vocabulary import Vocabulary

SEGMENT_RULE = re.compile(r"(isolate|context)-([0-9]{1,9})")
RESERVED = re.compile(rf"none|original|{SEGMENT_RULE.pattern}")
"""Names that no replacement may take. Reports call text without a control "original"."""


@dataclass(frozen=True)
class Row:
    """One row of text, with its last label. `tokens` and `is_number` are read-only."""

    tokens: Ints
    is_number: NDArray[np.bool_]
    seed: int

    @cached_property
    def numbers(self) -> Ints:
        """The token ids of the row's numbers, in order. This is a copy, which a control may change."""
        return self.tokens[self.is_number]

    @cached_property
    def rng(self) -> np.random.Generator:
        """A generator that depends only on the run's seed and the row's index."""
        return np.random.default_rng(self.seed)


@dataclass(frozen=True)
class Rows:
    """The argument of a control. Iterate over it, or use its read-only arrays to treat all rows at once.

    A row's result must depend on that row alone, since training, the baselines and the audit group rows differently.
    """

    split: Split
    seed: int | str
    pool: NumberPool | None
    """The split's numbers at the sampled frequencies, if `data.sampling` places rows around numbers."""
    tokens: Ints
    """[rows, context + 1]"""
    is_number: NDArray[np.bool_]
    """[rows, context + 1]"""
    lengths: Ints
    """[rows]: how many number tokens each row has."""
    indices: Ints
    """[rows]: each row's position in the sequence of all epochs. With `seed`, the key for `randomness.below`."""
    offsets: Ints
    """[rows]: where each row starts in `split.tokens`."""

    def __len__(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[Row]:
        return map(Row, self.tokens, self.is_number, hashed("control", self.seed, self.indices).tolist())

    @property
    def vocabulary(self) -> Vocabulary:
        return self.split.vocabulary

    @property
    def counts(self) -> Ints:
        """How often each number token is read, by id, up to a common factor."""
        return self.pool.counts if self.pool else self.split.counts


@control("unigram")
def unigram(rows: Rows) -> Ints:
    """Draw every number token independently with the frequencies of the rows that are read."""
    digit_ids = np.array(rows.vocabulary.digit_ids)
    totals = np.cumsum(rows.counts[digit_ids])
    picks = below(totals[-1], "unigram", rows.seed, np.repeat(rows.indices, rows.lengths), indices_within(rows.lengths))
    return digit_ids[np.searchsorted(totals, picks, side="right")]


@control("swap-numbers")
def swap_numbers(rows: Rows) -> Tokens:
    """Give each row a run of consecutive number tokens from elsewhere in the split."""
    return rows.split.numbers[donor_places(rows)]


def donor_places(rows: Rows) -> Ints:
    """Return the index in `split.numbers` of each number that `swap-numbers` puts into these rows."""
    split, lengths = rows.split, rows.lengths
    total, keys = len(split.numbers), ("swap", rows.seed, rows.indices)
    if rows.pool:
        starts = rows.pool.starts(lengths, rows.indices)
    elif split.is_small:
        own = np.searchsorted(split.number_offsets, rows.offsets)
        before, after = np.maximum(own - lengths + 1, 0), np.maximum(total - own - 2 * lengths + 1, 0)
        picks = below(np.maximum(before + after, 1), *keys)
        disjoint = np.where(picks < before, picks, own + lengths + picks - before)
        # A split of a row or two has no room elsewhere, so its numbers are rotated.
        rotated = own + 1 + below(max(total - 1, 1), *keys)
        starts = np.where(before + after > 0, disjoint, rotated)
    else:
        # Finding the row's own numbers would take a scan. A run overlaps them in 1 row of 2²⁴ / context
        # or fewer, and then by chance: the draw is independent of the row.
        starts = below(total - lengths + 1, *keys)
    prefetch(split.numbers, starts % total, int(lengths.max()))
    return (np.repeat(starts, lengths) + indices_within(lengths)) % total


def run_control(name: str, rows: Rows) -> NDArray[np.integer]:
    """Call a registered control, check its result, and return the new number tokens of all rows, end to end."""
    function = CONTROLS[name]
    try:
        result = function(rows)
        if isinstance(result, Iterator):
            result = list(result)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        where = f" in {frames[0].filename}, line {frames[0].lineno}" if frames else ""
        raise UserError(f"The control {name} failed{where}: {in_a_line(error).rstrip('.')}.") from error
    try:
        return _check_ids(_flatten(result, rows.lengths), rows.vocabulary)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The control {name} returned a bad result: {error}. "
            "Return, for each row, as many ids of number tokens as row.numbers has."
        ) from None


def _flatten(result: Any, lengths: Ints) -> np.ndarray:
    """Return a control's result as one flat array. It may be that already, or hold one sequence for each row."""
    if isinstance(result, np.ndarray) and result.ndim == 1 and result.dtype != object:
        if len(result) != lengths.sum():
            raise ValueError(f"{len(result):,} ids for {lengths.sum():,} number tokens")
        return result
    if not isinstance(result, Iterable):
        raise TypeError(f"{result!r:.40} in place of a list")
    parts = [np.asarray(part) for part in result]
    if len(parts) != len(lengths):
        raise ValueError(f"{len(parts):,} items for {len(lengths):,} rows")
    for part, length in zip(parts, lengths.tolist(), strict=True):
        if part.shape != (length,):
            found = f"shape {part.shape}" if part.ndim else repr(part.item())
            raise ValueError(f"{found} for a row of {length:,} number tokens")
    return np.concatenate([part for part in parts if part.size])  # NumPy reads an empty list as floats


def _check_ids(ids: np.ndarray, vocabulary: Vocabulary) -> NDArray[np.integer]:
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{ids.dtype} values, which are not integers")
    for id_ in (ids.min(), ids.max()):
        if not 0 <= id_ < len(vocabulary):
            raise ValueError(f"the id {id_} is outside the vocabulary of {len(vocabulary):,} tokens")
    if not (is_number := vocabulary.is_digits.take(ids)).all():
        id_ = ids[is_number.argmin()]
        raise ValueError(f"the id {id_} is {vocabulary.pieces[id_]!r} (the id of n is rows.vocabulary.number_ids[n])")
    return ids


@dataclass(frozen=True)
class Perturbation:
    """At most one replacement, and at most one segment rule."""

    replacement: str | None = None
    """The name of a registered control."""
    isolate: int | None = None
    """The most number tokens in a segment."""
    context: int | None = None
    """The tokens in a segment."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a name such as `unigram`, `context-8` or `swap-numbers+isolate-1`."""
        if taken := next(filter(RESERVED.fullmatch, CONTROLS), None):
            raise UserError(
                f"{origin(CONTROLS[taken])} registers the control {taken!r}, and the names none, original, "
                "isolate-K and context-L are reserved. Give it another name."
            )
        names = [name.strip() for name in text.lower().split("+")]
        if names == ["none"]:
            return cls()
        controls, rules = [], []
        for name in names:
            if rule := SEGMENT_RULE.fullmatch(name):
                rules.append((rule[1], int(rule[2])))
            elif name != "none" and CONTROLS.find(name):
                controls.append(name)
            else:
                raise _unknown(name, text)
        if len(controls) > 1 or len(rules) > 1:
            raise UserError(
                f"The perturbation {text!r} has two {'segment rules' if len(rules) > 1 else 'replacements'}. "
                "Join one replacement, such as swap-numbers, with one of isolate-K and context-L."
            )
        isolate, context = dict(rules).get("isolate"), dict(rules).get("context")
        if isolate == 0:
            raise UserError("isolate-0 leaves no segment for a number to be in. Use isolate-1 or more.")
        if context in (0, 1):
            raise UserError(f"context-{context} leaves no label to learn from. Use context-2 or more.")
        return cls(controls[0] if controls else None, isolate, context)

    def __str__(self) -> str:
        names = (
            self.replacement,
            self.isolate and f"isolate-{self.isolate}",
            self.context and f"context-{self.context}",
        )
        return "+".join(name for name in names if name) or "none"

    def __bool__(self) -> bool:
        return str(self) != "none"

    @property
    def uses_plugin(self) -> bool:
        return self.replacement is not None and CONTROLS[self.replacement].__module__ != __name__

    def cut(self, windows: Ints, is_number: NDArray[np.bool_]) -> Batch:
        """Apply the segment rule to windows [rows, time + 1], whose numbers are already replaced."""
        starts = np.zeros(windows.shape, dtype=bool)
        if self.context:
            starts[:, self.context :: self.context] = True
        if self.isolate:
            starts[_isolating_cuts(is_number, self.isolate)] = True
        return Batch(
            tokens=windows[:, :-1].copy(),
            labels=np.where(starts[:, 1:], IGNORE, windows[:, 1:]),
            segments=np.cumsum(starts[:, :-1], axis=1, dtype=np.int64),
        )


def _isolating_cuts(is_number: NDArray[np.bool_], most: int) -> tuple[Ints, Ints]:
    """Return the rows and columns where a segment starts: midway between every `most`-th number and the next."""
    row, column = np.nonzero(is_number)
    rank = indices_within(np.count_nonzero(is_number, axis=1))
    opens = np.flatnonzero((rank > 0) & (rank % most == 0))
    # Rounding gives an odd token out to the later number, which is then predicted from it.
    midway = (column[opens - 1] + column[opens] + 1) // 2
    # A number that is only the row's last label needs no segment of its own: the label is dropped.
    last = is_number.shape[1] - 1
    return row[opens], np.where(column[opens] == last, last, midway)


def _unknown(name: str, text: str) -> UserError:
    if name == "none":
        return UserError(f"The perturbation {text!r} joins none with a control. Leave none out.")
    size = digits[0] if (digits := re.search(r"[1-9][0-9]{0,8}", name)) else "8"
    suggestion = did_you_mean(name, ["none", *CONTROLS, f"isolate-{size}", f"context-{size}"])
    return UserError(
        f"{name!r} is no perturbation; there are none, {', '.join(sorted(CONTROLS))}, isolate-K and context-L, "
        f"with a whole number for K and L, and pairs such as swap-numbers+isolate-1.{suggestion} "
        "If a plugin defines it, pass --plugin FILE."
    )
