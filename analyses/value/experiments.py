"""The experiments of `value`: asking problems and reading the answers, probing the states, patching and steering."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...core import terminal
from ...data.addition import AdditionTask, draw_operands, is_held_out
from ...data.batch import Ints
from ...data.config import AdditionConfig
from ...errors import UserError
from ...probes.table import Floats
from ...probes.value import (
    FEWEST_IN_A_SPLIT,
    TEST,
    TRAIN,
    VALIDATION,
    Labels,
    PatchEffect,
    Scores,
    States,
    SteeringEffect,
    ValueProbe,
    can_show_an_effect,
    length_alone,
    patch_effect,
    probe_value,
    redrawn,
    steering_effect,
)
from ...sources.subjects.prompt import Edit, Prompt
from ...sources.subjects.subject import Subject
from ..user_text import check_is_text

OPERAND = re.compile(r"\{([ab])\}")
NUMBER = re.compile(r"\s*(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)(?![.,]?\d)(.*)", re.DOTALL | re.ASCII)
# What follows the first number of "12 + 34 = 46" or of "3 million", which is not the answer.
GOES_ON = re.compile(r" *(?:[-+−*×/^=]|(?:x|plus|minus|times|hundred|thousand|[mb]illion|trillion)\b)")
UNFINISHED = re.compile(r"\s*-?(?:\d[\d,.]*)? *")
SURPLUS = 8  # pairs drawn for each one wanted, since some are repeats or do not fit

READ_AT = {"first": 0, "second": 1, "result": 2, "answer": 2}
"""Where each target is read: at the last token of the first operand, of the second, or of the prompt."""

DIRECTIONS = ("probe", "random", "state")
FEWEST_CANDIDATES = 300  # a tenth of them make a held-out pair with any one second operand


def check_template(template: str, flag: str) -> None:
    check_is_text(template, f"{flag} {template!r}")
    if sorted(OPERAND.findall(template)) != ["a", "b"]:
        raise UserError(
            f"{flag} needs one {{a}} and one {{b}} for the operands, as in '{{a}} + {{b}} =': {template!r}."
        )
    if template.endswith(("{a}", "{b}")) or re.search(r"(?:\d|\{[ab]\})\{[ab]\}|\{[ab]\}\d", template):
        raise UserError(f"In {flag} {template!r}, an operand would run into another number or the answer. Part them.")


def parse_answer(text: str, is_whole: bool) -> float:
    """Return the number that a continuation begins with, or NaN. Unless `is_whole`, the text may be cut off."""
    found = NUMBER.fullmatch(text)
    if not found or GOES_ON.match(found[2]) or (not is_whole and found[2] in ("", ",")):
        return math.nan
    return float(found[1].replace(",", ""))


@dataclass(frozen=True)
class Problem:
    a: int
    b: int
    prompt: Prompt
    a_start: int
    """Where the first operand starts in the prompt's text."""
    a_positions: tuple[int, ...]
    b_position: int


@dataclass(frozen=True)
class ProblemSet:
    """The problems of one operation, in one template."""

    subject: Subject
    template: str
    arithmetic: AdditionConfig
    """Which operands there are: an arithmetic run's own, and otherwise any in decimal."""
    seed: int

    def result(self, a: Ints, b: Ints) -> Ints:
        return a + b if self.arithmetic.operation == "addition" else a - b

    def fits(self, a: Ints, b: Ints) -> NDArray[np.bool_]:
        """Return which problems can be used: a logarithm needs numbers above 0, and a run's results have a bound."""
        result, bound = self.result(a, b), self.arithmetic.base**self.arithmetic.answer_digits
        return (a > 0) & (b > 0) & (result > 0) & (result < bound)

    def pairs(self, length: int, count: int, held_out: bool, purpose: str) -> Ints:
        """Return [2, up to count] operands of one length, with no pair twice in either order.

        A hash of the unordered pair holds a tenth of them out. It is the one that an arithmetic run trains by, so
        neither a probe nor such a model has been fitted to a held-out pair.
        """
        fixed = replace(self.arithmetic, digits=length, min_digits=length, sampling="by-length")
        drawn = draw_operands(fixed, SURPLUS * count, held_out, "value", purpose, length, self.seed)
        drawn = drawn[:, self.fits(*drawn)]
        firsts = np.unique(np.sort(drawn, axis=0), axis=1, return_index=True)[1]
        return drawn[:, np.sort(firsts)[:count]]

    def split_pairs(self, lengths: Sequence[int], count: int) -> Ints:
        """Return [4, problems]: a, b, their length and the split. Each length has up to `count`, split 80/10/10."""
        parts = []
        for length in lengths:
            train = self.pairs(length, count - 2 * (count // 10), False, "probes")
            held_out = self.pairs(length, 2 * (count // 10), True, "probes")
            splits = [TRAIN] * train.shape[1] + np.resize([TEST, VALIDATION], held_out.shape[1]).tolist()
            parts.append(np.vstack([np.hstack([train, held_out]), np.full(len(splits), length), splits]))
        return np.hstack(parts).astype(np.int64)

    def ask(self, a: int, b: int) -> Problem:
        text, spans = "", {}
        for index, part in enumerate(OPERAND.split(self.template)):
            words = str({"a": a, "b": b}[part]) if index % 2 else part
            if index % 2:
                spans[part] = len(text), len(text) + len(words)
            text += words
        prompt = self.subject.encode(text)
        return Problem(a, b, prompt, spans["a"][0], tuple(prompt.places(*spans["a"])), prompt.last_token(*spans["b"]))

    def ask_all(self, a: Ints, b: Ints) -> list[Problem]:
        return list(map(self.ask, a.tolist(), b.tolist()))

    def answers(self, problems: Sequence[Problem], edits: Sequence[Edit] = ()) -> Floats:
        """Return the model's greedy answers, with NaN for one that is no number."""
        subject, prompts = self.subject, [problem.prompt for problem in problems]
        if not prompts:
            return np.zeros(0)
        stops = subject.tokenizer.stop_ids
        if isinstance(task := subject.task, AdditionTask):
            found = subject.complete(prompts, edits, max_tokens=task.config.answer_digits + 1)
            return np.array([task.read_answer(ids) if ids[-1] in stops else None for ids in found], dtype=np.float64)
        # Enough for a digit a token, with commas. It depends on no other prompt, so neither does an answer.
        room = 2 * self.arithmetic.digits + 4
        found = subject.complete(prompts, edits, max_tokens=room, until=lambda text: not UNFINISHED.fullmatch(text))
        return np.array([parse_answer(subject.decode(ids), ids[-1] in stops) for ids in found])


@dataclass(frozen=True)
class TargetProbes:
    """The probes of one target, such as the first operand, at every layer."""

    prompts: list[int]
    """How many there are for training, validation and the test."""
    unseen: int
    """The test prompts whose value no training prompt has."""
    length_alone: Scores
    best_layer: int
    """The layer with the best R² within a length, on the validation prompts."""
    layers: list[ValueProbe]


@dataclass(frozen=True)
class AnswerCounts:
    """How many prompts got each kind of answer."""

    asked: int
    no_number: int
    not_positive: int
    exact: int
    an_operand: int


@dataclass(frozen=True)
class ValueProbes:
    """The probes of every target, for one operation."""

    operation: str
    template: str
    answers: AnswerCounts
    targets: dict[str, TargetProbes | None]
    """None where some split has too few prompts with a value."""


@dataclass(frozen=True)
class ValueProber:
    problem_set: ProblemSet
    penalty: float
    mlp_layers: Collection[int] = ()

    def probe_problems(self, lengths: Sequence[int], pairs: int) -> tuple[ValueProbes, dict[str, Floats]]:
        """Return the probes, and the weights, [layers, width], of each target that could be probed."""
        problem_set, operation = self.problem_set, self.problem_set.arithmetic.operation
        a, b, length, split = problem_set.split_pairs(lengths, pairs)
        problems, result = problem_set.ask_all(a, b), problem_set.result(a, b)
        with problem_set.subject.progress(f"Asking {operation}", 2 * len(problems)):
            positions = [(problem.a_positions[-1], problem.b_position, -1) for problem in problems]
            states = problem_set.subject.states([problem.prompt for problem in problems], positions)
            answer = problem_set.answers(problems)
        values = {"first": a, "second": b, "result": result, "answer": np.where(answer > 0, answer, np.nan)}
        control, targets, weights = self._control(length), dict.fromkeys(values), {}
        with terminal.progress(f"Probing {operation}", len(values) * states.shape[2]) as advance:
            for name, value in values.items():
                # A sum varies less than an operand does, so it would beat an operand's control with no model at all.
                own = control if name in ("first", "second") else redrawn(np.log2(value), length, problem_set.seed)
                labels = Labels(np.log2(value), own, length, split)
                if fitted := self._fit(states[:, READ_AT[name]], labels, advance):
                    targets[name], weights[name] = fitted
        kinds = np.isnan(answer), answer <= 0, answer == result, (answer == a) | (answer == b)
        answers = AnswerCounts(len(problems), *(int(kind.sum()) for kind in kinds))
        return ValueProbes(operation, problem_set.template, answers, targets), weights

    def probe_prefixes(self, length: int, pairs: int) -> dict[int, TargetProbes]:
        """Probe the value of the first operand's first k digits, at a token that ends with the k-th, for each k."""
        a, b, _, split = self.problem_set.split_pairs([length], pairs)
        problems = self.problem_set.ask_all(a, b)
        most = max(len(problem.a_positions) for problem in problems)
        positions = [np.resize(problem.a_positions, most) for problem in problems]
        states = self.problem_set.subject.states([problem.prompt for problem in problems], positions)
        ends: dict[int, dict[int, int]] = defaultdict(dict)
        for row, problem in enumerate(problems):
            for nth, position in enumerate(problem.a_positions):
                ends[min(problem.prompt.tokens[position][2] - problem.a_start, length)][row] = nth
        found = {}
        with terminal.progress("Probing prefixes", len(ends) * states.shape[2]) as advance:
            for digits, tokens in sorted(ends.items()):
                rows, lengths = list(tokens), np.full(len(tokens), digits)
                prefixes = a[rows] // 10 ** (length - digits)
                labels = Labels(np.log2(prefixes), self._control(lengths), lengths, split[rows])
                if fitted := self._fit(states[rows, list(tokens.values())], labels, advance):
                    found[digits] = fitted[0]
        return found

    def _control(self, lengths: Ints) -> Floats:
        base = self.problem_set.arithmetic.base
        return np.log2(np.random.default_rng(self.problem_set.seed).integers(base ** (lengths - 1), base**lengths))

    def _fit(self, states: States, labels: Labels, advance: terminal.Advance) -> tuple[TargetProbes, Floats] | None:
        """Fit a probe at each layer of `states`, [prompts, layers, width]. Return None if a split is too small."""
        rows = labels.usable
        labels, probes, weights = labels[rows], [], []
        if min(labels.sizes) < FEWEST_IN_A_SPLIT:
            advance(states.shape[1])
            return None
        for layer in range(states.shape[1]):
            probe, w = probe_value(
                states[rows, layer], labels, self.penalty, layer in self.mlp_layers, self.problem_set.seed
            )
            probes.append(probe)
            weights.append(w)
            advance()
        test = labels.split == TEST
        best = int(np.argmax([probe.within_length_validation or 0 for probe in probes]))
        alone = Scores.of(length_alone(labels)[test], labels.log2[test])
        return TargetProbes(labels.sizes, int(np.sum(test & labels.unseen)), alone, best, probes), np.array(weights)


@dataclass(frozen=True)
class Patch:
    token: str
    layer: int
    effect: PatchEffect


@dataclass(frozen=True)
class Patching:
    digits: int
    pairs: int
    no_number: int
    """The pairs in which the clean or the changed answer is no number."""
    unchanged: int
    """The pairs whose two answers are equal. The effect is undefined for these and for `no_number`."""
    patches: list[Patch]


@dataclass(frozen=True)
class Steer:
    first_layer: int
    last_layer: int
    direction: str
    delta: float
    effect: SteeringEffect


@dataclass(frozen=True)
class Steering:
    digits: int
    target: str
    prompts: int
    no_number: int
    """The prompts whose clean answer is no number, which are not steered."""
    state_norms: list[float]
    """The mean ‖h‖ at each layer, which shows how large δ is."""
    steers: list[Steer]


def patch(problem_set: ProblemSet, digits: int, trials: int, layers: Sequence[int]) -> Patching:
    """Put the state that one token has with another first operand into the clean prompt."""
    pairs = _changed_pairs(problem_set, digits, trials)
    before, after = (problem_set.answers([pair[side] for pair in pairs]) for side in (0, 1))
    usable, unchanged = can_show_an_effect(before, after), int(np.sum(before == after))
    clean, changed = ([pairs[row][side] for row in np.flatnonzero(usable)] for side in (0, 1))
    patches = []
    if clean:
        sites = _sites(clean[0])
        with problem_set.subject.progress("Patching", len(clean) * (1 + len(sites) * len(layers))):
            states = problem_set.subject.states([problem.prompt for problem in changed], [list(sites)] * len(changed))
            for nth, (position, name) in enumerate(sites.items()):
                for layer in layers:
                    patched = problem_set.answers(clean, [Edit.patch(layer, position, states[:, nth, layer])])
                    patches.append(
                        Patch(name, layer, patch_effect(before[usable], after[usable], patched, problem_set.seed))
                    )
    return Patching(digits, len(pairs), len(pairs) - len(clean) - unchanged, unchanged, patches)


def steer(
    problem_set: ProblemSet,
    digits: int,
    trials: int,
    target: str,
    weights: Floats,
    windows: Sequence[range],
    delta: float,
) -> Steering:
    """Add ±δ times a unit vector to the prompt's last state, at each layer of a window."""
    subject, asked = problem_set.subject, problem_set.ask_all(*problem_set.pairs(digits, trials, True, "causal"))
    answers = problem_set.answers(asked)
    problems, clean = [asked[row] for row in np.flatnonzero(np.isfinite(answers))], answers[np.isfinite(answers)]
    if not problems:
        return Steering(digits, target, len(asked), len(asked), [], [])
    # A prompt keeps its random direction through a window, as the probes of neighbouring layers nearly do.
    noise = np.random.default_rng(problem_set.seed).normal(size=(len(problems), subject.width))

    def edit(direction: str, layer: int, by: float) -> Edit:
        if direction == "state":
            return Edit.stretch(layer, -1, by)
        vectors = weights[layer] if direction == "probe" else noise * (np.arange(subject.width) < subject.widths[layer])
        norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
        return Edit.steer(layer, -1, by * vectors / np.where(norms > 0, norms, 1))

    cases = [(window, direction, by) for window in windows for by in (delta, -delta) for direction in DIRECTIONS]
    steers = []
    with subject.progress("Steering", len(problems) * (1 + len(cases))):
        states = subject.states([problem.prompt for problem in problems])[:, 0]
        for window, direction, by in cases:
            steered = problem_set.answers(problems, [edit(direction, layer, by) for layer in window])
            steers.append(
                Steer(window[0], window[-1], direction, by, steering_effect(clean, steered, by, problem_set.seed))
            )
    norms = np.linalg.norm(states, axis=2).mean(axis=0).tolist()
    return Steering(digits, target, len(asked), len(asked) - len(problems), norms, steers)


def _changed_pairs(problem_set: ProblemSet, digits: int, trials: int) -> list[tuple[Problem, Problem]]:
    """Return pairs of held-out problems that differ in the first operand. All have their tokens in one layout."""
    a, b = problem_set.pairs(digits, max(4 * trials, FEWEST_CANDIDATES), True, "causal")
    problems, rng = problem_set.ask_all(a, b), np.random.default_rng(problem_set.seed)
    layouts = Counter(map(_layout, problems))
    usual = max(layouts, key=layouts.__getitem__, default=None)
    pairs = []
    for clean in (problem for problem in problems if _layout(problem) == usual):
        same_b = np.full_like(a, clean.b)
        usable = is_held_out(a, same_b, problem_set.arithmetic.operation) & problem_set.fits(a, same_b)
        others = rng.permutation(a[(a != clean.a) & usable]).tolist()
        candidates = (problem_set.ask(other, clean.b) for other in others)
        if changed := next((problem for problem in candidates if _layout(problem) == usual), None):
            pairs.append((clean, changed))
        if len(pairs) == trials:
            break
    return pairs


def _layout(problem: Problem) -> tuple[int, ...]:
    return len(problem.prompt), problem.b_position, *problem.a_positions


def _sites(problem: Problem) -> dict[int, str]:
    """Return the positions to patch, with their names. Before the first operand, the two prompts are the same."""
    last = len(problem.prompt) - 1
    sites = {position: f"a{nth}" for nth, position in enumerate(problem.a_positions, start=1)}
    sites |= {problem.a_positions[-1] + 1: "after a", problem.b_position: "b", last: "last"}
    return {position: name for position, name in sorted(sites.items()) if problem.a_positions[0] <= position <= last}
