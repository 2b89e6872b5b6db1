"""Whether the model uses the Fourier component of a period.

The component is removed from the number rows of the input embedding and of the head in turn, and compared with random
components of its size and rank. The score is the loss on number tokens, and in arithmetic the share of right answers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..core.formatting import MISSING, fixed
from ..core.plugins import analysis
from ..core.terminal import tracked
from ..data.batch import IGNORE, Batch
from ..errors import UserError, check_range
from ..probes import ablation
from ..probes.ablation import SIGNIFICANT_P
from ..probes.embeddings import checked_periods
from ..probes.fourier import MIN_CYCLES
from ..probes.table import Floats
from ..reports.page import Section
from ..reports.sheets import Column, Row, Sheet, decimals
from ..reports.style import COLUMN_WIDTH, PAGE_WIDTH, QUIET, colour, new_figure, style_axes
from ..sources.subjects.prompt import Side
from ..sources.subjects.subject import Subject
from .result import Result, metrics_of
from .user_text import read_text

if TYPE_CHECKING:
    from torch import Tensor

Waves = Callable[[int], Floats]
"""Returns a component's cosines and sines over that many numbers."""

STRONGEST = 3
CONTROLS = {"rotated": ablation.rotated, "shuffled": ablation.shuffled}
HARM: dict[str, Literal[1, -1]] = {"loss": 1, "accuracy": -1}  # the sign of a change for the worse

PROBLEM_ROWS, HELD_OUT_ROWS, TEXT_ROWS = 512, 128, 16
CONTEXT = 64
CHARACTERS = 2_000_000

# In each, the later numbers follow from the earlier ones.
SENTENCES = (
    "She counted the steps: {a}, {a1}, {a2}, {a3}.",
    "The houses on our side are numbers {a}, {a2}, {a4} and {a6}.",
    "We had {a} chairs and bought {b} more, which makes {total}.",
    "The marks on the scale read {a}, {a5}, {a10} and {a15}.",
    "Room {a} is at the end of the hall, and the key says {a}.",
    "It grew by ten a day, from {a} to {a10} to {a20}.",
    "{a} + {b} = {total}",
    "Page {a} is torn, but the story goes on on page {a1}.",
)

TITLES = {"loss": "loss on numbers, in nats", "accuracy": "exact match, in points"}
DECIMALS = {"loss": 3, "accuracy": 1}
CONTROL_NOTES = {
    "rotated": "The random components are the real one in random directions. That is a mild control, which any "
    "part of the table that the model reads can beat. --control shuffled is stricter.",
    "shuffled": "The random components are those of shuffled numbers, scaled up. They lie in the table's own "
    "directions, so a component that is needed can be like random too. --control rotated is milder.",
}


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
        check_range("--draws", self.draws, ablation.FEWEST_DRAWS, 100_000)
        check_range("--rows", self.rows, 1, 100_000)
        check_range("--context", self.context, 4, 2**20)
        check_range("--seed", self.seed, 0, 2**63 - 1)
        check_range("--frequencies", min(self.frequencies, default=None), 1)
        if self.periods:
            checked_periods(self.periods)
        if self.text:
            read_text(self.text, CHARACTERS)  # so that it fails before a model is loaded, or trained


@dataclass(frozen=True)
class Removal:
    """A period with all its harmonics, or a single frequency, and the table that it is taken from."""

    component: str
    """Such as T10, or k3."""
    waves: Waves
    side: Side


@analysis("ablation")
def analyse(subject: Subject, options: Options) -> Result:
    subject.check_is_causal("--analysis ablation")
    if not subject.number_ids:
        raise UserError(f"{subject.name} has no number tokens, so there is nothing to remove. Try --analysis layers.")
    components, notes = _components(subject, options)
    sides: tuple[Side, ...] = ("input", "output") if options.side == "both" else (options.side,)
    eval_set = eval_set_for(subject, options.text, options.rows, options.context)
    evaluator = _Evaluator(subject, eval_set)
    tests = [Removal(name, waves, side) for name, waves in components.items() for side in sides]

    removals, cases = _sizes(subject, tests, options.seed), list(product(tests, range(1 + options.draws)))
    sums = [
        evaluator.score(test.side, *_without(subject, test, options, draw))
        for test, draw in tracked("Removing components", cases)
    ]
    changes = (np.array(sums) - evaluator.intact).reshape(len(tests), 1 + options.draws, *evaluator.intact.shape)

    intact, spike_ps = {}, [removal["spike_p"] for removal in removals]
    for index, name in enumerate(["loss", "accuracy"] if eval_set.is_arithmetic else ["loss"]):
        counts = evaluator.counts[index]
        intact[name] = {"value": float(evaluator.intact[index].sum() / counts.sum()), "count": int(counts.sum())}
        effects = ablation.effects(changes[:, :, index], counts, spike_ps, harm=HARM[name], seed=options.seed)
        for removal, effect in zip(removals, effects, strict=True):
            removal[name] = asdict(effect)
    figures = {
        "data": eval_set.name,
        "rows": len(eval_set.batch),
        "n": len(subject.number_ids),
        "n_spaced": len(subject.spaced_ids),
        "tied": subject.network.is_tied,
        "intact": intact,
        "removals": removals,
        "notes": notes,
    }
    return _result(figures, options)


def _components(subject: Subject, options: Options) -> tuple[dict[str, Waves], list[str]]:
    """Return the components to remove by name, and notes on how they were chosen."""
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
    components: dict[str, Waves] = {f"T{t}": partial(ablation.period_waves, period=t) for t in periods}
    return components | {f"k{k}": partial(ablation.frequency_waves, frequency=k / n) for k in frequencies}, notes


def _without(subject: Subject, test: Removal, options: Options, draw: int) -> tuple[list[int], Floats]:
    """Return the number tokens, and their rows without the real component (at draw 0) or without a random one.

    Bare numbers and numbers after a space are treated as separate tables.
    """
    spellings, rows = [ids for ids in (subject.number_ids, subject.spaced_ids) if ids], []
    for spelling in spellings:
        table, waves = subject.network.rows(test.side, spelling).astype(np.float64), test.waves(len(spelling))
        if len(spelling) > waves.shape[1] + 1:  # else the component would be all that tells these numbers apart
            random = np.random.default_rng([options.seed, draw])
            table -= CONTROLS[options.control](table, waves, random) if draw else ablation.component(table, waves)
        rows.append(table)
    return [*chain(*spellings)], np.vstack(rows)


def _sizes(subject: Subject, tests: list[Removal], seed: int) -> list[dict[str, Any]]:
    """Return a row for each test. `share` is of the table's variance, in percent, and `spike_p` is its p-value."""
    n = len(subject.number_ids)
    parts = [(subject.network.rows(t.side, subject.number_ids).astype(np.float64), t.waves(n)) for t in tests]
    spike_ps = ablation.spike_p_values(parts, seed)
    return [
        {"component": test.component, "side": test.side, "rank": waves.shape[1]}
        | {"share": ablation.variance_share(table, waves), "spike_p": spike_p}
        for test, (table, waves), spike_p in zip(tests, parts, spike_ps, strict=True)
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
        self._unit, self._problem_unit = eval_set.units[row], eval_set.units[problems[:, 0]]
        self._units = eval_set.units.max() + 1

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
        on_numbers = np.bincount(self._unit, of_labels * self._is_number, self._units)
        return np.array([on_numbers, np.bincount(self._problem_unit, of_problems, self._units)])


@dataclass(frozen=True)
class EvalSet:
    """The rows on which a model is scored."""

    name: str
    batch: Batch
    is_number: np.ndarray
    """[rows, time]: whether the label is a number."""
    units: np.ndarray
    """[rows]: rows that are not independent share a number, and are resampled together."""
    is_arithmetic: bool = False
    """If so, every token of an answer has a label. In text, only the numbers have."""


def eval_set_for(subject: Subject, text: Path | None, rows: int | None, context: int | None) -> EvalSet:
    task = subject.config.data.task if subject.config else "text"
    is_arithmetic = task != "text"
    if task == "modular" and rows:
        raise UserError("A run on modular addition is scored on all its held-out pairs. Leave out --rows.")
    if is_arithmetic and text:
        raise UserError(f"{subject.name} reads only arithmetic. Leave out --text, to use its held-out problems.")
    if subject.task and not text:
        if context:
            raise UserError("--context cuts a text into rows, and a run's own data has its length. Leave it out.")
        name, numbers = "held-out problems" if is_arithmetic else "held-out text", subject.task.vocabulary.digit_ids
        rows = rows or (PROBLEM_ROWS if is_arithmetic else HELD_OUT_ROWS)
        subject.require_held_out()
        batches = subject.task.held_out(rows)
        if (batch := batches.get("held_out")) is None:
            remedy = "Train it with some held out" if is_arithmetic else "Give --text"
            raise UserError(f"{subject.name} has no {name}. {remedy}.")
        name += ", perturbed as in training" if "held_out_original" in batches else ""
    else:
        rows, context = rows or TEXT_ROWS, context or min(CONTEXT, subject.network.context or CONTEXT)
        name = str(text or "generated sentences")
        numbers = subject.task.vocabulary.digit_ids if subject.task else (*subject.number_ids, *subject.spaced_ids)
        words = read_text(text, CHARACTERS) if text else sentences(rows * context // 8)
        batch = _rows(subject, words, numbers, rows, context)
    is_number = np.isin(batch.labels, numbers)
    if not is_number.any():
        raise UserError(f"There are no number tokens to predict in {name}. Give --text with numbers, or more --rows.")
    labels = batch.labels if is_arithmetic else np.where(is_number, batch.labels, IGNORE)
    units = np.arange(len(batch))
    if task == "modular":  # a + b and b + a are held out together, and a symmetric network cannot tell them apart
        units = np.unique(np.sort(batch.tokens, axis=1), axis=0, return_inverse=True)[1].ravel()
    return EvalSet(name, Batch(batch.tokens, labels, batch.segments), is_number, units, is_arithmetic)


def sentences(count: int) -> str:
    """Return generated sentences with numbers below 300. They are the same every time."""
    lines = []
    for index, (a, b) in enumerate(np.random.default_rng(0).integers((0, 2), (250, 50), (count, 2)).tolist()):
        later = {f"a{step}": a + step for step in range(1, 21)}
        lines.append(SENTENCES[index % len(SENTENCES)].format(a=a, b=b, total=a + b, **later))
    return "\n".join(lines)


def _rows(subject: Subject, text: str, numbers: tuple[int, ...], rows: int, context: int) -> Batch:
    """Return at most `rows` evenly spread windows with a number to predict. Each has a prompt's leading tokens."""
    if context > (subject.network.context or context):
        raise UserError(f"--context is {context}, and {subject.name} takes {subject.network.context} tokens.")
    lead = [id_ for id_, _, _ in subject.tokenizer.encode("")]
    ids = np.array([id_ for id_, _, _ in subject.tokenizer.encode(text, strict=False)][len(lead) :], np.int64)
    size = context - len(lead)
    # Nothing is predicted in what fills up the last window, or from it.
    ids = np.append(ids, np.full(-(len(ids) - 1) % size + size * (len(ids) < 2), IGNORE))
    windows = np.lib.stride_tricks.sliding_window_view(ids, size + 1)[::size]
    windows = windows[np.isin(windows[:, 1:], numbers).any(axis=1)]
    if len(windows) > rows:
        windows = windows[np.arange(rows) * len(windows) // rows]
    before = np.tile(np.array(lead, np.int64), (len(windows), 1))
    tokens = np.hstack([before, windows[:, :-1].clip(0)])
    return Batch(tokens, np.hstack([np.full_like(before, IGNORE), windows[:, 1:]]), np.zeros_like(tokens))


def _result(figures: Row, options: Options) -> Result:
    def with_mean(effect: Row) -> Row:
        changes = effect["random"]
        return {**effect, "random": float(np.mean(changes)), "random_low": min(changes), "random_high": max(changes)}

    scores = list(figures["intact"])
    rows = [removal | {score: with_mean(removal[score]) for score in scores} for removal in figures["removals"]]
    tables, keys = [], dict[str, Any]()
    for score in scores:
        sheet = Sheet.of(rows, _columns(score), _notes(figures, options) if score == scores[-1] else ())
        tables.append(Section(f"Ablation: the change in {TITLES[score]}", _setting(figures, score), sheet))
        name = "{component}/{side}/" + score
        keys |= {name: f"{score}.change.value", f"{name}_random": f"{score}.random"}
    return Result(figures, tables, partial(_pictures, figures), metrics_of(rows, keys), rows, ("component", "side"))


def _columns(score: str) -> list[Column]:
    number = decimals(DECIMALS[score])

    def span(low: float | None, high: float) -> str:
        return MISSING if low is None else f"{number(low)} to {number(high)}"

    return [
        Column("removed", _label),
        Column("size %", lambda row: fixed(row["share"]) + ("*" if row["spike_p"] <= SIGNIFICANT_P else " ")),
        Column("change", f"{score}.change.value", number),
        Column("95% interval", f"{score}.change", lambda change: span(change["low"], change["high"])),
        Column("random", score, lambda effect: span(effect["random_low"], effect["random_high"])),
        Column("p", f"{score}.p_corrected", decimals(3)),
        Column("verdict", f"{score}.verdict"),
    ]


def _label(removal: Row) -> str:
    return f"{removal['component'][0]} = {removal['component'][1:]}, {removal['side']}"


def _setting(figures: Row, score: str) -> str:
    intact, spaced = figures["intact"][score], figures["n_spaced"]
    if score == "accuracy":
        return f"The whole model answers {fixed(intact['value'])}% of {intact['count']:,} {figures['data']}."
    return (
        f"The whole model's loss is {fixed(intact['value'], 3)}, on {intact['count']:,} number tokens in "
        f"{figures['rows']:,} rows of {figures['data']}. Components are taken from the tokens of 0 to "
        f"{figures['n'] - 1}" + (f", and of 0 to {spaced - 1} after a space." if spaced else ".")
    )


def _notes(figures: Row, options: Options) -> list[str]:
    notes = [
        "Size is the component's share of the table's variance; * marks a spike, larger than chance gives. Random "
        f"is the range of the change over {options.draws} random components of that size and rank, and p is "
        "against them, corrected for a table's lines.",
        f"Used: removing a spike hurts, over the whole interval, with p at most {SIGNIFICANT_P}. No spike: the "
        "same, of a component that is none. Like random: it hurts, but not clearly more than they do, which does "
        "not show that it is unused.",
        "Used does not show that the model computes with n mod T: one that only copies numbers can get it too.",
        CONTROL_NOTES[options.control],
    ]
    if options.side != "input":
        notes.append(
            ("The head is tied to the embedding, but each side is changed alone. " if figures["tied"] else "")
            + "On the output side a component also carries any preference for round numbers."
        )
    if figures["removals"][0]["loss"]["change"]["low"] is None:
        notes.append("Too few rows have numbers for an interval, so the verdicts hold for this very text only.")
    return [*notes, *figures["notes"]]


def _pictures(figures: Row) -> list[Section]:
    removals, scores = figures["removals"], figures["intact"]
    figure = new_figure(0.55 + 0.2 * len(removals), PAGE_WIDTH if len(scores) > 1 else COLUMN_WIDTH)
    panels = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0]
    for axes, score in zip(panels, scores, strict=True):
        axes.axvline(0, color=QUIET, linewidth=0.6)
        for line, removal in enumerate(removals):
            change, random = removal[score]["change"], removal[score]["random"]
            shade = colour(removal["side"] == "output")
            axes.plot(random, [line] * len(random), "|", color=QUIET, alpha=0.5, markersize=7)
            axes.plot(np.array([change["low"], change["high"]], float), [line, line], color=shade, linewidth=1.4)
            axes.plot(change["value"], line, "o", color=shade, markersize=4)
        style_axes(axes, xlabel=f"change in {TITLES[score]}")
    panels[0].set_yticks(range(len(removals)), [*map(_label, removals)])
    panels[0].set_ylim(len(removals) - 0.5, -0.5)
    text = "Each real component, with its 95% interval. The grey marks are random ones of the same size and rank."
    return [Section("Real and random components", text, picture=figure)]
