"""The probes of `value`: gathering states, and fitting each target at each layer."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ...core import terminal
from ...data.batch import Ints
from ...probes.table import Floats
from ...probes.value import (
    FEWEST_IN_A_SPLIT,
    TEST,
    Labels,
    Scores,
    States,
    ValueProbe,
    length_alone,
    probe_value,
    redrawn,
)
from .problems import ProblemSet

READ_AT = {"first": 0, "second": 1, "result": 2, "answer": 2}
"""Where each target is read: at the last token of the first operand, of the second, or of the prompt."""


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
