"""Whether the states hold a number's value, and the answer depends on them (Zhu, Dai and Sui).

Ridge probes read log₂ of both operands, of the true result and of the model's answer at every layer, beside controls.
Then single states are patched, and the last is steered along the probe. The defaults are the paper's sizes, which want
a GPU for a Hugging Face model: --pairs, --trials and --stride make them smaller. See docs/analyses.md.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ...core.flags import flag_of
from ...core.plugins import analysis
from ...data.addition import AdditionTask
from ...data.config import AdditionConfig
from ...errors import UserError, check_limit, check_range
from ...probes.value import FEWEST_IN_A_SPLIT
from ...sources.subjects.subject import Subject
from ..result import Result
from .experiments import ProblemSet, ValueProber, check_template, patch, steer
from .report import ValueResults, value_result

logger = logging.getLogger(__name__)

# A word leads, since a model's state at its very first token is unlike any other.
IN_SIGNS = ("We have {a} + {b} =", "We have {a} - {b} =")
IN_WORDS = ("The total of {a} and {b} is", "The total of {a} less {b} is")
LENGTHS = range(2, 11)
PAIRS = 1000
CAUSAL_DIGITS = 4
PREFIX_DIGITS = 8
MOST_DIGITS = 15  # an answer is kept in a float64, exactly


@dataclass(frozen=True)
class Options:
    """The prompts, their number, and the settings of patching and steering.

    Args:
        template: The prompt of an addition, with {a} and {b}. The answer must come straight after it,
            so end it with a space where the tokenizer keeps spaces apart from digits.
            By default "We have {a} + {b} =", or what a run can spell.
        subtraction_template: The same for a - b. With --template and without this, there is no subtraction.
        digits: The operands' lengths. By default 2 to 10, as far as an arithmetic run has them.
        pairs: The problems of each length, split 80/10/10. By default 1000, or more if it takes that to train on
            twice as many prompts as the model is wide.
        ridge: The probes' penalty α.
        trials: The prompts behind each causal figure.
        causal_digits: The operands' length in patching and steering. By default the one nearest to 4.
        delta: The length of a steering step, which is taken both ways.
        window: The layers that are steered at once.
        steer: The probe whose direction is steered along: that of the model's answer, or of the true result.
        stride: Fit MLPs, patch and start windows only at every so many layers.
        skip: A part to leave out.
        seed: The seed of the problems, the controls and the intervals.
    """

    template: str | None = None
    subtraction_template: str | None = None
    digits: tuple[int, ...] = ()
    pairs: int | None = None
    ridge: float = 0.1
    trials: int = 100
    causal_digits: int | None = None
    delta: float = 2.0
    window: int = 6
    steer: Literal["answer", "result"] = "answer"
    stride: int = 1
    skip: tuple[Literal["subtraction", "prefix", "mlp", "patching", "steering"], ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("template", "subtraction_template"):
            if (template := getattr(self, name)) is not None:
                check_template(template, flag_of(name))
        for name, least in {"pairs": 10, "trials": 1, "window": 1, "stride": 1}.items():
            check_range(f"--{name}", getattr(self, name), least, 1_000_000)
        check_range("--seed", self.seed, 0, 2**32 - 1)
        for name in ("ridge", "delta"):
            if not (value := getattr(self, name)) > 0:
                raise UserError(f"--{name} must be above 0, not {value}.")
            check_limit(f"--{name}", value, 10**12)  # a longer step would overflow the states' norm
        for length in self.lengths_named:
            check_range("--digits and --causal-digits", length, 1, MOST_DIGITS)

    @property
    def lengths_named(self) -> tuple[int, ...]:
        return self.digits if self.causal_digits is None else (*self.digits, self.causal_digits)


@analysis("value")
def analyse(subject: Subject, options: Options) -> Result:
    subject.check_is_causal("--analysis value")
    notes: list[str] = []
    lengths = _lengths(subject, options, notes)
    problem_set, check = _problem_sets(subject, options, lengths, notes)
    causal_digits = options.causal_digits or _nearest(lengths, CAUSAL_DIGITS)
    layers = _every(options.stride, 0, subject.depth)
    pairs = options.pairs or max(PAIRS, 10 * math.ceil(2 * subject.width / (8 * len(lengths))))  # 8 in 10 train
    _check_size(problem_set, lengths, pairs, notes)

    prober = ValueProber(problem_set, options.ridge)
    with_mlp = replace(prober, mlp_layers=() if "mlp" in options.skip else layers)
    probed, weights = with_mlp.probe_problems(lengths, pairs)
    results = ValueResults(lengths, pairs, options.ridge, probed, notes=notes)
    if check:
        results.subtraction, _ = replace(prober, problem_set=check).probe_problems(lengths, pairs)
    if "prefix" not in options.skip:
        results.prefix_digits = _nearest(lengths, PREFIX_DIGITS)
        if problem_set.arithmetic.base == 10 and not problem_set.arithmetic.padded:
            results.prefixes = prober.probe_prefixes(results.prefix_digits, pairs)
        if not results.prefixes:
            notes.append("No prefix was probed: that needs unpadded decimal numbers, and --pairs 50 or more.")
    if "patching" not in options.skip:
        results.patching = patch(problem_set, causal_digits, options.trials, layers)
    if "steering" not in options.skip:
        target = options.steer if options.steer in weights else "result"
        size = min(options.window, subject.depth)
        windows = [range(first, first + size) for first in _every(options.stride, 1, subject.depth + 1 - size)]
        results.steering = steer(
            problem_set, causal_digits, options.trials, target, weights[target], windows, options.delta
        )
    return value_result(results)


def _lengths(subject: Subject, options: Options, notes: list[str]) -> list[int]:
    if not isinstance(subject.task, AdditionTask):
        return sorted(set(options.digits or LENGTHS))
    config = subject.task.config
    known = range(config.min_digits, config.digits + 1)
    for length in options.lengths_named:
        if length not in known:
            raise UserError(
                f"This run's operands have {known[0]} to {known[-1]} digits, not {length}. Choose among those."
            )
    lengths = sorted(set(options.digits)) or [length for length in LENGTHS if length in known] or [known[0]]
    if not options.digits and lengths != list(LENGTHS):
        notes.append(f"The operands have {lengths[0]} to {lengths[-1]} digits, as this run's do; the paper's, 2 to 10.")
    return lengths


def _problem_sets(
    subject: Subject, options: Options, lengths: list[int], notes: list[str]
) -> tuple[ProblemSet, ProblemSet | None]:
    """Return the main operation's problems, and subtraction's as a check. A prompt that fails does so here, early."""
    wants_check = "subtraction" not in options.skip
    if isinstance(task := subject.task, AdditionTask):
        subject.require_held_out()
        own = f"{{a}}{task.sign}{{b}}="
        if {options.template, options.subtraction_template} - {None, own}:
            raise UserError(f"A run on {task.config.operation} knows only the prompt {own}. Leave out the template.")
        if wants_check:
            notes.append(f"This run can spell only {own}, so no other operation checks it.")
        return ProblemSet(subject, own, task.config, options.seed), None
    if subject.task and not subject.store:
        raise UserError(
            f"{subject.name} has no numbers of many digits. Give a run on text or addition, or a hub model."
        )

    def problems_for(template: str, operation: Literal["addition", "subtraction"], flag: str) -> ProblemSet:
        arithmetic = AdditionConfig(digits=max(*lengths, options.causal_digits or 0), operation=operation)
        found = ProblemSet(subject, template, arithmetic, options.seed)
        try:
            found.ask(10**arithmetic.digits - 1, 1)
        except UserError as error:
            raise UserError(f"{error}\nAnother prompt can be given with {flag}.") from None
        return found

    has_signs = all(subject.can_spell(template.format(a=2, b=1)) for template in IN_SIGNS)
    addition, subtraction = (template + _space(subject) for template in (IN_SIGNS if has_signs else IN_WORDS))
    main = problems_for(options.template or addition, "addition", "--template")
    if not has_signs and not options.template:
        notes.append("This vocabulary cannot spell the usual prompts, with + and =, so they are in words.")
    default_suits = not options.template and subject.can_spell(subtraction.format(a=2, b=1))
    if wants_check and (options.subtraction_template or default_suits):
        return main, problems_for(options.subtraction_template or subtraction, "subtraction", "--subtraction-template")
    if wants_check:
        notes.append("Subtraction was left out. To have it, word it with --subtraction-template.")
    return main, None


def _space(subject: Subject) -> str:
    """Return " " if the space before a number is its own token: the prompt must then end with it. Else return ""."""
    is_apart = subject.can_spell("and 12") and subject.encode("and 12").places(4, 6)[0] > len(subject.encode("and"))
    return " " if is_apart else ""


def _check_size(problem_set: ProblemSet, lengths: list[int], pairs: int, notes: list[str]) -> None:
    splits, width = problem_set.split_pairs(lengths, pairs)[3].tolist(), problem_set.subject.width
    train, validation, test = map(splits.count, range(3))
    if min(train, validation, test) < FEWEST_IN_A_SPLIT:
        raise UserError(
            f"The problems split into {train}, {validation} and {test}, and each part needs {FEWEST_IN_A_SPLIT}. "
            "Raise --pairs, or give more or longer --digits."
        )
    if train < 2 * width:
        notes.append(
            f"With {train:,} training prompts for {width:,} columns, ridge all but interpolates, so ρ, R², MSE, AAcc "
            "and the steering direction are poorer than more --pairs would make them."
        )
        logger.warning(notes[-1])


def _nearest(lengths: Sequence[int], wanted: int) -> int:
    return min(lengths, key=lambda length: abs(length - wanted))


def _every(stride: int, first: int, last: int) -> list[int]:
    return [*range(first, last, stride), last]
