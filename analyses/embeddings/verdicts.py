"""Verdicts as tables show them: a period gets no credit for what one of its divisors explains.

If only n mod 2 is represented, periods 4, 6 and 8 pass the tests too: they share its frequency 1/2, and knowing
n mod 2 gives κ 33 at n mod 4. The JSON keeps the plain verdict.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from ...core.formatting import MISSING
from ...experiment.emergence import UNDECIDED
from ...probes import PeriodProbe, fourier
from ...probes.notes import divisor_of_kappa, divisor_of_peak
from ...probes.results import GEOMETRIC_KAPPA, SIGNIFICANT_P, SPECTRAL_PROMINENCE, Verdict, metric_key, verdict
from ...probes.table import Table

RULE = (
    f"Spectral: prominence at least {SPECTRAL_PROMINENCE}, whatever the spike. "
    f"Geometric: κ at least {GEOMETRIC_KAPPA}. Each also needs p at most {SIGNIFICANT_P}."
)
EXPLAINED = "explained by"
BUILT_IN = "by construction"
BUILT_IN_NOTE = (
    "By construction: the number embeddings are a built-in code, so their κ and spectrum were not learned. "
    "The result of such a run is its loss and its accuracy."
)
# A probe's result records these divisors only in its notes, which probes/notes.py words.
KAPPA_NOTE = re.compile(r"n mod (\d+) explains")
PEAK_NOTE = re.compile(r"The prominence comes from period (.+)")


@dataclass(frozen=True)
class ExplainedVerdict:
    """A period's verdict, with the divisors that explain its geometric half and its spectral half."""

    verdict: Verdict | None
    kappa_divisors: tuple[int, ...] = ()
    peak_divisors: tuple[int, ...] = ()

    @classmethod
    def of(cls, probe: PeriodProbe) -> Self:
        is_geometric = probe.verdict in ("geometric", "both")
        kappa_divisors = _named_in(probe.notes, KAPPA_NOTE) if is_geometric else ()
        return cls(probe.verdict, kappa_divisors, _named_in(probe.notes, PEAK_NOTE))

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, float], period: int, embeddings: Table | None) -> Self:
        """Read a row of metrics.jsonl. Only the embeddings can tell which of a period's harmonics peak."""
        names = ("prominence", "kappa", "prominence_p", "kappa_p")
        plain = verdict(*(metrics.get(metric_key(name, period)) for name in names))
        divisors = (divisor for divisor in range(2, period + 1) if period % divisor == 0)
        notes = [*divisor_of_kappa(period, {d: metrics.get(metric_key("kappa", d)) for d in divisors})]
        if embeddings is not None and plain in ("spectral", "both"):
            notes += divisor_of_peak(period, fourier.power(embeddings, period).prominences)
        return cls.of(PeriodProbe(verdict=plain, notes=tuple(notes)))

    @property
    def explained_by(self) -> str:
        """The divisors, such as "2,5", if they explain all of the verdict. Otherwise it is empty."""
        divisors = sorted({*self.kappa_divisors, *self.peak_divisors})
        return "" if self.verdict is None or self._own_halves else ",".join(map(str, divisors))

    @property
    def _own_halves(self) -> list[str]:
        halves = {"geometric": self.kappa_divisors, "spectral": self.peak_divisors}
        return [half for half, divisors in halves.items() if self.verdict in (half, "both") and not divisors]

    def __str__(self) -> str:
        """Return a table's cell, such as "both", "explained by 2", or "geometric*" where only κ is the period's own."""
        if self.explained_by:
            return f"{EXPLAINED} {self.explained_by}"
        if self.verdict == "both" and len(self._own_halves) == 1:
            return f"{self._own_halves[0]}*"
        return self.verdict or MISSING


def undecided(cell: str) -> str:
    """Return the cell of a verdict whose run was still learning. A peak that it has shown stays."""
    return "undecided" if cell in ("neither", "mixed") else f"{cell}, undecided"


def verdict_notes(cells: Iterable[str]) -> list[str]:
    """Return the rule for verdicts, and the meaning of each mark that occurs in these cells."""
    shown = " ".join(cells)
    meanings = {
        EXPLAINED: "Explained by: the period passes only through that divisor, and shows nothing of its own.",
        "*": "* The period passes the other test too, but only through a divisor.",
        "undecided": UNDECIDED,
        BUILT_IN: BUILT_IN_NOTE,
    }
    return [RULE, *(meaning for mark, meaning in meanings.items() if mark in shown)]


def _named_in(notes: Iterable[str], pattern: re.Pattern[str]) -> tuple[int, ...]:
    found = (match[1] for note in notes if (match := pattern.match(note)))
    return tuple(map(int, re.findall(r"\d+", " ".join(found))))
