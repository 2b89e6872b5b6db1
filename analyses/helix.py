"""How much of the embeddings, or with --layers of the states, a helix explains.

The helix is a line in n and a circle for each period (Kantamneni and Tegmark, 2025). It is scored by R² on held-out
numbers, beside its parts, a polynomial and PCA of as many terms, and shuffled numbers.
"""

from dataclasses import dataclass

from ..core.plugins import analysis
from ..errors import check_limit
from ..probes.embeddings import checked_periods
from ..probes.readouts import PERIODS, HelixFit, fit_helix
from ..sources.subjects.subject import Subject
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
        periods: The periods of its circles.
    """

    periods: tuple[int, ...] = PERIODS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_limit("The number of --periods", len(checked_periods(self.periods)), MOST_PERIODS)


PROBE = NumberProbe[HelixFit](
    "Helix fit",
    "R² of held-out numbers",
    lambda table, options: fit_helix(table, checked_periods(options.periods), options.seed),
    columns=vars,
    notes=lambda _: NOTES,
    usual_count=100,
)
analyse_embeddings = PROBE.on_embeddings


@analysis("helix")
def analyse(subject: Subject, options: Options) -> Result:
    return PROBE.on_subject(subject, options)
