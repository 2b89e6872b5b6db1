"""Whether a number's exact value can be read from its embedding, or with --layers its states.

The decoder compares a state with sines and cosines of each value (Kadlčík and others, 2025). It is scored on numbers
that it never saw, beside binary, linear and log-linear probes, and shuffled numbers.
"""

from ..core.plugins import analysis
from ..probes.readouts import Decoded, decode
from ..sources.subjects.subject import Subject
from .readouts import NumberOptions, NumberProbe
from .result import Result

NOTES = ["Chance is 1 in as many as there are numbers. More numbers are also more training data, so compare at one N."]

PROBE = NumberProbe[Decoded](
    "Decoding the value",
    "Exact accuracy on held-out numbers",
    lambda table, options, _: decode(table, options.seed),
    columns=vars,
    notes=lambda _: NOTES,
)
analyse_embeddings = PROBE.on_embeddings


@analysis("decode")
def analyse(subject: Subject, options: NumberOptions) -> Result:
    return PROBE.on_subject(subject, options)
