"""What an ablated model is scored on: a run's held-out data, a user's text, or sentences of our own."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...data.batch import IGNORE, Batch
from ...errors import UserError
from ...sources.subjects.subject import Subject
from ..user_text import read_text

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

logger = logging.getLogger(__name__)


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
        batches = subject.task.held_out(rows)
        if (batch := batches.get("held_out")) is None:
            remedy = "Train it with some held out" if is_arithmetic else "Give --text"
            raise UserError(f"{subject.name} has no {name}. {remedy}.")
        name += ", perturbed as in training" * ("held_out_original" in batches)
    else:
        rows, context = rows or TEXT_ROWS, context or min(CONTEXT, subject.network.context or CONTEXT)
        name = str(text or "generated sentences")
        numbers = subject.task.vocabulary.digit_ids if subject.task else (*subject.number_ids, *subject.spaced_ids)
        batch = _rows(subject, _text_of(text) if text else sentences(rows * context // 8), numbers, rows, context)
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


def _text_of(path: Path) -> str:
    if len(text := read_text(path, CHARACTERS)) == CHARACTERS:
        logger.info("The rows come from the first %s characters of %s.", f"{CHARACTERS:,}", path)
    return text


def _rows(subject: Subject, text: str, numbers: tuple[int, ...], rows: int, context: int) -> Batch:
    """Return at most `rows` evenly spread windows with a number to predict. Each has a prompt's leading tokens."""
    if context > (subject.network.context or context):
        raise UserError(f"--context is {context}, and {subject.name} takes {subject.network.context} tokens.")
    lead = [id_ for id_, _, _ in subject.speller.encode("")]
    ids = np.array([id_ for id_, _, _ in subject.speller.encode(text, strict=False)][len(lead) :], np.int64)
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
