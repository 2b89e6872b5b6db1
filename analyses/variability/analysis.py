"""Does a number's state scatter more as the number grows? (Cacioli's study of scalar variability.)

Each magnitude is read in several sentences, and α is the slope of the log of its spread on log n, at every layer.
Animals have α near 1. Also the link to corpus frequency, and whether the magnitudes lie on a logarithmic line.
docs/analyses.md has the definitions.
"""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ...core.plugins import analysis
from ...data.addition import AdditionTask
from ...data.store import Store, count_numbers
from ...errors import UserError, check_range
from ...probes.variability import measure_variability
from ...sources.subjects.prompt import Prompt
from ...sources.subjects.subject import Subject
from ..result import Result
from ..user_text import SLOT, Template, read_templates
from .report import VariabilitySetup, metrics, pictures, rows, tables

MAGNITUDES = (*range(1, 11), 15, *range(20, 101, 10), 150, 200, 300, 500, 700, 1000)
FEWEST_MAGNITUDES = 5
MOST_MAGNITUDES = 100  # each resample weighs every pair of them
LARGEST = 10**15
# A small vocabulary has these common words too. A causal model sees only what comes before the number.
SENTENCES = (
    "The number is {n}.",
    "They said it was {n}.",
    "The total came to {n}.",
    "This figure was later {n}.",
    "It has a value of {n}.",
)
# In float32, error piles up through the layers to many times that of one rounding.
LEAST_ERROR = 1e-5


@dataclass(frozen=True)
class Options:
    """Which numbers are read, and where.

    Args:
        template: A sentence with {n} for the number. Give two or more, in place of our five.
        templates: A file of such sentences, one to a line.
        magnitudes: The numbers. By default 26 from 1 to 1000, as far as an arithmetic run has them.
        corpus: A store from `numscope prepare`, in which to count the numbers. By default a run's own.
        seed: The seed of the bootstrap and the Mantel test.
    """

    template: tuple[str, ...] = ()
    templates: Path | None = None
    magnitudes: tuple[int, ...] = ()
    corpus: Path | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.magnitudes and not FEWEST_MAGNITUDES <= len(set(self.magnitudes)) <= MOST_MAGNITUDES:
            raise UserError(f"--magnitudes needs {FEWEST_MAGNITUDES} to {MOST_MAGNITUDES} different numbers.")
        if not all(0 < n <= LARGEST for n in self.magnitudes):
            raise UserError(f"--magnitudes must be above 0, and at most {LARGEST:.0e}.")
        check_range("--seed", self.seed, 0)
        if self.template or self.templates:
            _check_sentences(self.given_sentences())
        if self.corpus:
            Store.open(self.corpus)

    def given_sentences(self) -> list[str]:
        return [template.text for template in read_templates(self.template, self.templates)]


@analysis("variability")
def analyse(subject: Subject, options: Options) -> Result:
    sentences, magnitudes, notes = _stimuli(subject, options)
    prompts, positions = zip(*(_read(subject, sentence, n) for n in magnitudes for sentence in sentences), strict=True)
    store = Store.open(options.corpus) if options.corpus else subject.store
    counts, tokens = count_numbers(store, magnitudes) if store else (None, None)
    if len({prompt.ids[position] for prompt, position in zip(prompts, positions, strict=True)}) < 0.75 * len(
        magnitudes
    ):
        notes.append("Many magnitudes end in the same token, so the first layers hardly tell them apart.")
    if len(set(positions[:: len(sentences)])) > 1:
        notes.append("The magnitudes differ in their count of tokens, which alone can give a slope or a geometry.")
    if 0 in positions:
        notes.append("A number is a prompt's very first token, whose state can dwarf the others. Put a word before it.")

    states = subject.states(prompts, positions).reshape(len(magnitudes), len(sentences), subject.depth + 1, -1)
    precision = max(subject.rounding, LEAST_ERROR)
    found = measure_variability(np.moveaxis(states, 2, 0), magnitudes, counts, precision, options.seed)
    setup = VariabilitySetup(sentences, magnitudes, str(store.path) if store else None, tokens, counts, notes)
    figures = asdict(setup) | asdict(found) | {"best_geometry": found.upper_half.best_geometry}
    return Result(figures, tables(setup, found), lambda: pictures(setup, found), metrics(found), rows(found), ["layer"])


def _stimuli(subject: Subject, options: Options) -> tuple[list[str], list[int], list[str]]:
    """Return the sentences, the magnitudes, and notes on how they were adapted."""
    given, magnitudes = options.given_sentences(), sorted(set(options.magnitudes or MAGNITUDES))
    if not isinstance(task := subject.task, AdditionTask):
        if task and not subject.store:
            raise UserError(f"{subject.name} reads no sentences. Give a run on text or addition, or a hub model.")
        return given or list(SENTENCES), magnitudes, []
    config, notes = task.config, []
    bound = config.base**config.digits
    if not options.magnitudes and magnitudes[-1] >= bound:
        magnitudes = [n for n in magnitudes if n < bound]
        notes.append(f"This run's operands end at {bound - 1}, so {len(magnitudes)} of the 26 magnitudes are used.")
    if len(magnitudes) < FEWEST_MAGNITUDES:
        raise UserError(f"A run on {config.in_words()} has under {FEWEST_MAGNITUDES} magnitudes. Give another run.")
    if not given:
        # All as long as the largest magnitude, so that the number's position is the same in each.
        top = min(bound, config.base ** max(config.min_digits, len(np.base_repr(magnitudes[-1], config.base))))
        firsts = dict.fromkeys(int(top * share) for share in (0.2371, 0.3846, 0.5193, 0.6528, 0.8764))
        given = [f"{first}{task.sign}{SLOT}=" for first in firsts]
        notes.append("This run spells no sentence, so the number is read as the second operand of five problems.")
    return given, magnitudes, notes


def _read(subject: Subject, sentence: str, n: int) -> tuple[Prompt, int]:
    """Return the prompt, and the position of the number's last token."""
    text, start, end = Template(sentence).filled(str(n))
    try:
        prompt = subject.encode(text)
    except UserError as error:
        raise UserError(f"{error}\nOthers can be given with --template and --magnitudes.") from None
    return prompt, prompt.last_token(start, end)


def _check_sentences(sentences: list[str]) -> None:
    openings: dict[str, str] = {}
    for sentence in sentences:
        if (opening := sentence.partition(SLOT)[0]) in openings:
            raise UserError(
                f"{openings[opening][:80]!r} and {sentence[:80]!r} are alike up to the number, and a causal model "
                "reads no further. Begin them differently."
            )
        openings[opening] = sentence
    if len(sentences) < 2:
        raise UserError(f"A spread needs at least 2 sentences, not {len(sentences)}. Give more, each with {SLOT}.")
