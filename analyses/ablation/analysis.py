"""Remove a period's Fourier component from the number embeddings, and see whether the model does worse.

The score is the loss on number tokens, and in arithmetic also the share of right answers. The component is removed
from the input embedding and from the head in turn, and compared with random components of its size and rank.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from ...core.plugins import analysis
from ...core.terminal import progress
from ...data.batch import IGNORE
from ...errors import UserError, check_limit, check_range
from ...probes import ablation
from ...probes.embeddings import checked_periods
from ...probes.fourier import MIN_CYCLES
from ...probes.table import Floats
from ...sources.subjects.prompt import Side
from ...sources.subjects.subject import Subject
from ..result import Result
from .eval_sets import EvalSet, eval_set_for
from .report import AblationResults, AblationScore, Removal

if TYPE_CHECKING:
    from torch import Tensor

STRONGEST = 3
CONTROLS = {"rotated": ablation.rotated, "shuffled": ablation.shuffled}


@dataclass(frozen=True)
class Options:
    """What is removed, and what the model is scored on.

    Args:
        periods: Each is removed with all its harmonics. By default 2, 5 and 10, or the divisors of a run's own base.
        frequencies: Single frequencies, as cycles over the N numbers. In modular addition, by default the strongest 3.
        side: Only the input embedding, or only the head.
        control: A random component is the real one in random directions, or, stricter, that of shuffled numbers.
        draws: The random components for each real one. The least p is 1 / (draws + 1).
        text: A text file to score on. By default a run's held-out data, or for another model generated sentences.
        rows: How many rows to score on: by default 512 of problems, 128 of a run's text, or 16 of another.
        context: The tokens in a row of a text: by default 64.
        seed: The seed of the random components.
    """

    periods: tuple[int, ...] = ()
    frequencies: tuple[int, ...] = ()
    side: Literal["both", "input", "output"] = "both"
    control: Literal["rotated", "shuffled"] = "rotated"
    draws: int = ablation.FEWEST_DRAWS
    text: Path | None = None
    rows: int | None = None
    context: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in {"draws": ablation.FEWEST_DRAWS, "rows": 1, "context": 4, "seed": 0}.items():
            check_range(f"--{name}", getattr(self, name), least)
        for name, most in {"draws": 100_000, "rows": 100_000, "context": 2**20, "seed": 2**63 - 1}.items():
            check_limit(f"--{name}", getattr(self, name), most)
        if self.periods:
            checked_periods(self.periods)
        if min(self.frequencies, default=1) < 1:
            raise UserError(f"--frequencies are counted from 1, and {min(self.frequencies)} was given.")
        if self.text and not Path(self.text).expanduser().exists():
            raise UserError(f"There is no text at {self.text}. Check the path.")


@dataclass(frozen=True)
class FourierComponent:
    """A period with all its harmonics, or a single frequency."""

    name: str
    """Such as T10, or k3."""
    waves: Callable[[int], Floats]
    """Returns the component's cosines and sines over that many numbers."""


@analysis("ablation")
def analyse(subject: Subject, options: Options) -> Result:
    subject.check_is_causal("--analysis ablation")
    if not subject.number_ids:
        raise UserError(f"{subject.name} has no number tokens, so there is nothing to remove. Try --analysis layers.")
    components, notes = _components(subject, options)
    sides: tuple[Side, ...] = ("input", "output") if options.side == "both" else (options.side,)
    eval_set = eval_set_for(subject, options.text, options.rows, options.context)
    evaluator = _Evaluator(subject, eval_set)
    tests = [(component, side) for component in components for side in sides]

    removals, sums = _removals(subject, tests, options.seed), []
    with progress("Removing components", len(tests) * (1 + options.draws)) as advance:
        for component, side in tests:
            for draw in range(1 + options.draws):
                sums.append(evaluator.score(side, *_without(subject, side, component, options, draw)))
                advance()
    changes = (np.array(sums) - evaluator.intact).reshape(len(tests), 1 + options.draws, *evaluator.intact.shape)

    def score(index: int, harm: Literal[1, -1]) -> AblationScore:
        counts = evaluator.counts[index]
        effects = ablation.effects(
            changes[:, :, index], counts, [each.spike_p for each in removals], harm=harm, seed=options.seed
        )
        return AblationScore(float(evaluator.intact[index].sum() / counts.sum()), int(counts.sum()), effects)

    scores = {"loss": score(0, 1)} | ({"accuracy": score(1, -1)} if eval_set.is_arithmetic else {})
    numbers = len(subject.number_ids), len(subject.spaced_ids)
    is_tied = subject.network.is_tied
    data, rows = eval_set.name, len(eval_set.batch)
    return AblationResults(data, rows, numbers, is_tied, options.control, removals, scores, notes).result()


def _components(subject: Subject, options: Options) -> tuple[list[FourierComponent], list[str]]:
    """Return the components to remove, and notes on how they were chosen."""
    n, notes = len(subject.number_ids), []
    periods, frequencies = sorted(set(options.periods)), sorted(set(options.frequencies))
    too_long = f"has tokens for only the numbers 0 to {n - 1}, under {MIN_CYCLES} cycles of"
    if periods and periods[-1] * MIN_CYCLES > n:
        raise UserError(f"{subject.name} {too_long} {periods[-1]}. Give --periods up to {n // MIN_CYCLES}.")
    if frequencies and 2 * frequencies[-1] > n:
        raise UserError(
            f"The {n} numbers of {subject.name} have the --frequencies 1 to {n // 2}, not {frequencies[-1]}."
        )
    if not periods and not frequencies:
        periods = [period for period in subject.periods if period * MIN_CYCLES <= n]
        notes = [f"T = {t} is left out: the model {too_long} it." for t in subject.periods if t not in periods]
    if not periods and not frequencies:
        norms = np.linalg.norm(np.fft.rfft(subject.number_embeddings, axis=0)[1:], axis=1)
        frequencies = sorted((1 + np.argsort(-norms)[:STRONGEST]).tolist())
        notes.append("These are the strongest frequencies of the input embedding.")
    return [
        *(FourierComponent(f"T{period}", partial(ablation.period_waves, period=period)) for period in periods),
        *(FourierComponent(f"k{k}", partial(ablation.frequency_waves, frequency=k / n)) for k in frequencies),
    ], notes


def _without(
    subject: Subject, side: Side, component: FourierComponent, options: Options, draw: int
) -> tuple[list[int], Floats]:
    """Return the number tokens, and their rows without the real component (at draw 0) or without a random one.

    Bare numbers and numbers after a space are treated as separate tables.
    """
    spellings, rows = [ids for ids in (subject.number_ids, subject.spaced_ids) if ids], []
    for spelling in spellings:
        table, waves = subject.network.rows(side, spelling).astype(np.float64), component.waves(len(spelling))
        if len(spelling) > waves.shape[1] + 1:  # else the component would be all that tells these numbers apart
            random = np.random.default_rng([options.seed, draw])
            table -= CONTROLS[options.control](table, waves, random) if draw else ablation.component(table, waves)
        rows.append(table)
    return [*chain(*spellings)], np.vstack(rows)


def _removals(subject: Subject, tests: list[tuple[FourierComponent, Side]], seed: int) -> list[Removal]:
    n = len(subject.number_ids)
    parts = [(subject.network.rows(side, subject.number_ids).astype(np.float64), t.waves(n)) for t, side in tests]
    spike_ps = ablation.spike_p_values(parts, seed)
    return [
        Removal(component.name, side, waves.shape[1], ablation.variance_share(table, waves), spike_p)
        for (component, side), (table, waves), spike_p in zip(tests, parts, spike_ps, strict=True)
    ]


class _Evaluator:
    """Scores the model with rows replaced. Sums and counts are [2, units]: the loss on numbers, and right answers."""

    def __init__(self, subject: Subject, eval_set: EvalSet) -> None:
        self.network, batch = subject.network, eval_set.batch
        self._parts = [batch[first : first + subject.batch] for first in range(0, len(batch), subject.batch)]
        row, time = np.nonzero(batch.labels != IGNORE)
        self._is_number = eval_set.is_number[row, time]
        segments = np.column_stack([row, batch.segments[row, time]])
        problems, self._problem = np.unique(segments, axis=0, return_inverse=True)
        self._unit, self._problem_unit, self._units = (
            eval_set.units[row],
            eval_set.units[problems[:, 0]],
            eval_set.units.max() + 1,
        )

        self.counts = self._by_unit(np.ones(len(row)), np.ones(len(problems)))
        self._intact_states = self._states()
        self.intact = self._sums(self._intact_states)
        if not np.isfinite(self.intact).all():
            raise UserError(f"The loss of {subject.name} is not finite. Its training may have diverged.")

    def score(self, side: Side, ids: list[int], rows: Floats) -> Floats:
        with self.network.replacing(side, ids, rows):
            if side == "output":
                return self._sums(self._intact_states)
            states = self._states()
        return self._sums(states)

    def _states(self) -> list[Tensor]:
        return [self.network.before_labels(part) for part in self._parts]

    def _sums(self, states: list[Tensor]) -> Floats:
        labels = (part.labels[part.labels != IGNORE] for part in self._parts)
        losses, correct = map(np.concatenate, zip(*map(self.network.scores, states, labels), strict=True))
        # Greedy decoding writes an answer just if each of its tokens is the likeliest after the true ones before it.
        return self._by_unit(losses, 100.0 * (np.bincount(self._problem.ravel(), ~correct) == 0))

    def _by_unit(self, of_labels: np.ndarray, of_problems: np.ndarray) -> Floats:
        return np.array(
            [
                np.bincount(self._unit, of_labels * self._is_number, self._units),
                np.bincount(self._problem_unit, of_problems, self._units),
            ]
        )
