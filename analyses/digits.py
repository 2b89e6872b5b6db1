"""Whether each digit lies on a circle, in the embeddings or with --layers in the states.

Each digit is read from an angle (Levy and Geva, 2025), and a held-out number counts if all its digits are right.
The controls are the other bases from 2 to 16, and shuffled numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.plugins import analysis
from ..errors import check_range
from ..probes.readouts import DigitCircles, digit_circles
from ..sources.subjects.subject import Subject
from .readouts import MOST_NUMBERS, Columns, NumberOptions, NumberProbe
from .result import Result


@dataclass(frozen=True)
class Options(NumberOptions):
    """The digits.

    Args:
        base: The base in which they are read. By default 10, or a run's own.
    """

    base: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--base", self.base, 2, MOST_NUMBERS)


def _columns(found: DigitCircles) -> Columns:
    own = found.bases[found.base]
    return {
        "all_digits": own.all_digits,
        **{f"{found.base**place}s": each for place, each in enumerate(own.places)},
        "other_base": found.bases[found.best_other_base].all_digits,
        "shuffled": found.shuffled.all_digits,
    }


def _notes(every: Sequence[DigitCircles]) -> list[str]:
    others = ", ".join(str(found.best_other_base) for found in every)
    return [
        f"The digits are in base {every[0].base}. `other base` is the best of the rest, on all digits: {others}.",
        "The highest place may take few values, which makes it easier.",
    ]


PROBE = NumberProbe[DigitCircles](
    "Digit circles",
    "Accuracy on held-out numbers",
    lambda table, options, base: digit_circles(table, options.base or base, options.seed),
    _columns,
    _notes,
)
analyse_embeddings = PROBE.on_embeddings


@analysis("digits")
def analyse(subject: Subject, options: Options) -> Result:
    return PROBE.on_subject(subject, options)
