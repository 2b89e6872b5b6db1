"""Verdicts as tables show them: the probe's plain verdict, with all that qualifies it. The JSON keeps the plain one.

A period gets no credit for what one of its divisors explains. If only n mod 2 is represented, periods 4, 6 and 8 pass
the tests too: they share its frequency 1/2, and knowing n mod 2 gives κ 33 at n mod 4.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from ...core.formatting import MISSING
from ...experiment.emergence import NO_CONTEXT, NO_CONTEXT_NOTE, UNDECIDED
from ...probes import PeriodProbe, fourier, notes
from ...probes.results import GEOMETRIC_KAPPA, SIGNIFICANT_P, SPECTRAL_PROMINENCE, Verdict, metric_key, verdict
from ...probes.table import Table
from ...reports.sheets import Column, Tint

RULE = (
    f"Spectral: prominence at least {SPECTRAL_PROMINENCE}, whatever the spike. "
    f"Geometric: κ at least {GEOMETRIC_KAPPA}. Each also needs p at most {SIGNIFICANT_P}."
)
EXPLAINED = "Explained by: the period passes only through that divisor, and shows nothing of its own."
HALF_EXPLAINED = "* The period passes the other test too, but only through a divisor."
BY_CONSTRUCTION = (
    "By construction: the number embeddings are a built-in code, or were given and frozen, so the run did not learn "
    "their κ and spectrum. The result of such a run is its loss and its accuracy."
)

SeedsVerdict = Verdict | Literal["mixed"]
"""The verdict of several seeds, which is "mixed" if they disagree."""


class Withheld(StrEnum):
    """Why a table shows no verdict, whatever was measured."""

    DIVERGED = "diverged"
    INCOMPLETE = "incomplete"
    BY_CONSTRUCTION = "by construction"


@dataclass(frozen=True)
class ExplainedVerdict:
    """A period's verdict, with the divisors that explain its geometric half and its spectral half."""

    verdict: SeedsVerdict | None
    kappa_divisors: tuple[int, ...] = ()
    peak_divisors: tuple[int, ...] = ()
    withheld: Withheld | None = None
    undecided: bool = False
    """Whether the run was still learning, and may yet become geometric."""
    no_context: float = 0
    """The share of the runs that learned no context."""

    @classmethod
    def of(cls, probe: PeriodProbe) -> Self:
        is_geometric = probe.verdict in ("geometric", "both")
        return cls(probe.verdict, probe.kappa_divisors if is_geometric else (), probe.peak_divisors)

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, float], period: int, embeddings: Table | None = None) -> Self:
        """Read a row of metrics.jsonl. Only the embeddings can tell which of a period's harmonics peak."""
        plain = plain_verdict(metrics, period)
        kappas = {d: metrics.get(metric_key("kappa", d)) for d in range(2, period + 1) if period % d == 0}
        of_kappa = notes.kappa_divisors(period, kappas) if plain in ("geometric", "both") else ()
        if embeddings is None or plain not in ("spectral", "both"):
            return cls(plain, of_kappa)
        return cls(plain, of_kappa, notes.peak_divisors(period, fourier.power(embeddings, period).prominences))

    @property
    def explained_by(self) -> str:
        """The divisors, such as "2,5", if they explain all of the verdict. Otherwise it is empty."""
        divisors = sorted({*self.kappa_divisors, *self.peak_divisors})
        return "" if self.verdict is None or self._own_halves else ",".join(map(str, divisors))

    @property
    def is_half_explained(self) -> bool:
        return self.verdict == "both" and len(self._own_halves) == 1

    @property
    def _own_halves(self) -> list[Verdict]:
        halves: dict[Verdict, tuple[int, ...]] = {"geometric": self.kappa_divisors, "spectral": self.peak_divisors}
        return [half for half, divisors in halves.items() if self.verdict in (half, "both") and not divisors]

    @property
    def tint(self) -> Tint | None:
        """The colour of its cell. Only a verdict that is settled, and the period's own, has one."""
        if self.withheld:
            return "faulty" if self.withheld in (Withheld.DIVERGED, Withheld.INCOMPLETE) else None
        if self.no_context:
            return "faulty"
        if self.is_half_explained:
            return self._own_halves[0]
        return None if self.explained_by or self.undecided or self.verdict == "mixed" else self.verdict

    @property
    def caveat(self) -> str:
        """Why the verdict is no ordinary result, in a few words. It is empty if it is one."""
        if self.withheld:
            return self.withheld.value
        if self.no_context:
            return NO_CONTEXT if self.no_context == 1 else f"some {NO_CONTEXT}"
        return "undecided" if self.undecided else ""

    def __str__(self) -> str:
        """Return a table's cell, such as "both", "explained by 2", or "geometric*" where only κ is the period's own."""
        cell = f"explained by {self.explained_by}" if self.explained_by else self.verdict or MISSING
        if self.is_half_explained:
            cell = f"{self._own_halves[0]}*"
        if not self.caveat:
            return cell
        has_shown = not self.withheld and self.verdict in ("spectral", "geometric", "both")
        return f"{cell}, {self.caveat}" if has_shown else self.caveat


VERDICT = Column("verdict", "shown", tint=lambda row: row["shown"].tint if "shown" in row else None)
"""The column of a table whose rows have an `ExplainedVerdict` as `shown`."""


def plain_verdict(metrics: Mapping[str, float], period: int) -> Verdict | None:
    """Return the verdict of a row of metrics.jsonl."""
    names = ("prominence", "kappa", "prominence_p", "kappa_p")
    return verdict(*(metrics.get(metric_key(name, period)) for name in names))


def verdict_notes(verdicts: Iterable[ExplainedVerdict]) -> list[str]:
    """Return the meaning of each mark that a table of these verdicts shows."""
    verdicts = list(verdicts)
    given = [each for each in verdicts if not each.withheld]
    is_shown = {
        EXPLAINED: any(each.explained_by for each in given),
        HALF_EXPLAINED: any(each.is_half_explained for each in given),
        UNDECIDED: any(each.undecided for each in given),
        NO_CONTEXT_NOTE: any(each.no_context for each in given),
        BY_CONSTRUCTION: any(each.withheld is Withheld.BY_CONSTRUCTION for each in verdicts),
    }
    return [note for note, shown in is_shown.items() if shown]
