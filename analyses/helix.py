"""How much of the embeddings, or with --layers of the states, a helix explains.

The helix is a line in n and a circle for each period (Kantamneni and Tegmark, 2025). It is scored by R² on held-out
numbers, beside its parts, a polynomial and PCA of as many terms, and shuffled numbers.
"""

from dataclasses import dataclass

from ..core.plugins import analysis
from ..errors import check_limit
from ..probes.embeddings import checked_periods
from ..probes.readouts import HelixFit, fit_helix
from ..sources.subjects.subject import Subject, last_digit_periods
from .readouts import NumberOptions, NumberProbe
from .result import Result

MOST_PERIODS = 8
NOTES = [
    "A long period also fits any smooth curve, so the helix is a sign of periods only if it beats the polynomial.",
    "`pca` sees the held-out state itself, so it shows what as many directions can hold. The others see its number.",
]


@dataclass(frozen=True)
class Options(NumberOptions):
    """The helix.

    Args:
        periods: The periods of its circles. By default 2, 5, 10 and 100, or the divisors and the square of a run's
            own base.
    """

    periods: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.periods:
            check_limit("The number of --periods", len(checked_periods(self.periods)), MOST_PERIODS)

    def periods_in(self, base: int) -> list[int]:
        return checked_periods(self.periods or (*last_digit_periods(base), base**2))


PROBE = NumberProbe[HelixFit](
    "Helix fit",
    "R² of held-out numbers",
    lambda table, options, base: fit_helix(table, options.periods_in(base), options.seed),
    columns=lambda found: {name: score for name, score in vars(found).items() if name != "periods"},
    notes=lambda every: [f"The circles have the periods {', '.join(map(str, every[0].periods))}.", *NOTES],
    usual_count=lambda base: max(base, 10) ** 2,
)
analyse_embeddings = PROBE.on_embeddings


@analysis("helix")
def analyse(subject: Subject, options: Options) -> Result:
    return PROBE.on_subject(subject, options)
