"""Controls: rules that remove one kind of co-occurrence from text as it is read.

A replacement (`unigram`, `swap-numbers` or a plugin's) changes which numbers stand in the text. A segment rule
(`isolate-K`, `context-L`) limits what a model sees at once. Both act on windows: a row's tokens and the
one token after them, which is the row's last label. docs/data.md gives the rules.
"""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..core.plugins import CONTROLS, origin
from ..errors import UserError, did_you_mean
from . import replacements
from .batch import IGNORE, Batch, Ints, ranks

SEGMENT_RULE = re.compile(r"(isolate|context)-([0-9]{1,9})")
RESERVED = re.compile(rf"none|original|{SEGMENT_RULE.pattern}")
"""Names that no replacement may take. Reports call text without a control "original"."""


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
        return self.replacement is not None and CONTROLS[self.replacement].__module__ != replacements.__name__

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
    rank = ranks(np.count_nonzero(is_number, axis=1))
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
