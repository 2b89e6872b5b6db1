"""The spectrum and κ of the number embeddings, at each period.

A period is spectral when the Fourier spectrum peaks there, and geometric when a linear probe reads n mod T.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.plugins import analysis
from ...probes.embeddings import check_draws, checked_periods
from ...probes.estimates import SHUFFLES

if TYPE_CHECKING:
    from ...sources.loading import Source
    from ..result import Result


@dataclass(frozen=True)
class Options:
    """What is measured in a table of embeddings.

    Args:
        periods: The periods T to test, such as 4,12,100 (default: 2 to 10, or a run's own).
        focus: The period of the pictures, and of the verdict where sources stand side by side
            (default: 10 or a run's base, or else the longest period that has a κ).
        blocks: Also give κ with blocks of neighbouring numbers held out. Takes twice as long.
        mlp: Also give the κ of a probe with a hidden layer. Takes several times as long.
        shuffles: How many times the numbers are shuffled for the p-values.
        logistic_shuffles: Also test κ with the logistic probe itself, which is refitted this many times.
        every_step: Probe each of a run's saved embeddings, and not only the last.
        seed: The seed of the folds, the shuffles and the numbers that the picture holds out.
    """

    periods: tuple[int, ...] = ()
    focus: int | None = None
    blocks: bool = False
    mlp: bool = False
    shuffles: int = SHUFFLES
    logistic_shuffles: int = 0
    every_step: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if named := [*self.periods, *([] if self.focus is None else [self.focus])]:
            checked_periods(named)
        check_draws(self.seed, self.shuffles, self.logistic_shuffles)


@analysis("embeddings")
def analyse(sources: Sequence[Source], options: Options) -> Result:
    from ..similarity import Line, compare_lines, with_similarity  # only now, so that --help imports no matplotlib
    from .measuring import probe_sources
    from .report import embeddings_result

    result = embeddings_result(probe_sources(sources, options))
    if len(sources) == 1:
        return result
    return with_similarity(result, compare_lines([Line(source.name, [source]) for source in sources]))
