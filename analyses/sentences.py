"""Putting each of a list of numbers or words into sentences, and reading a model's hidden states there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ..core.formatting import listed
from ..errors import UserError
from ..sources.subjects.prompt import Floats, Prompt
from ..sources.subjects.subject import Subject
from .user_text import check_is_text, read_text

SLOT = "{n}"

ReadAt = Literal["number", "next", "end"]
READ_AT = {"number": "their last token", "next": "the token after them", "end": "the sentence's last token"}


@dataclass(frozen=True)
class ItemPrompt:
    """A sentence with a number or a word in it."""

    prompt: Prompt
    spelling: list[int]
    """The ids of the item's own tokens."""
    place: int
    """The position at which the state is read."""
    is_fused: bool
    """Whether the item's last token also holds some of the text after it, as T5's "5." does."""


@dataclass(frozen=True)
class Template:
    """A sentence with {n} in it, once. Any other brace is text."""

    text: str

    def __post_init__(self) -> None:
        check_is_text(self.text, f"The template {self.text!r}")
        if self.text.count(SLOT) != 1:
            raise UserError(f'The template {self.text!r} must have {SLOT} exactly once, as in "It is {SLOT}."')

    def filled(self, item: str) -> str:
        return self.text.replace(SLOT, item)

    def encode(self, subject: Subject, item: str, read: ReadAt = "number") -> ItemPrompt:
        prompt, start = subject.encode(self.filled(item)), self.text.index(SLOT)
        own = prompt.places(start, end := start + len(item))
        last = len(prompt) - len(subject.closing_ids) - 1
        if read != "number" and own[-1] == last:
            raise UserError(f"No token follows the number in {prompt.text!r}. Lengthen the template, or drop --read.")
        place = {"number": own[-1], "next": own[-1] + 1, "end": last}[read]
        return ItemPrompt(prompt, [prompt.ids[each] for each in own], place, is_fused=prompt.tokens[own[-1]][2] > end)


def read_templates(texts: Sequence[str], path: Path | None = None) -> list[Template]:
    """Return the templates of --template, and then those of the file, which has one on each line."""
    lines = map(str.strip, read_text(path).split("\n")) if path else ()
    return [*map(Template, [*texts, *filter(None, lines)])]


def first_that_fits(subject: Subject, texts: Sequence[str], items: Sequence[str]) -> Template:
    """Return the first template that the model can spell and has the positions for, or else the last."""

    def fits(text: str) -> bool:
        context = subject.network.context
        return subject.can_spell(text) and (not context or len(subject.encode(text)) <= context)

    *preferred, last = map(Template, texts)
    return next((each for each in preferred if all(fits(each.filled(item)) for item in items)), last)


@dataclass(frozen=True, eq=False)
class ItemStates:
    """The states of numbers or words, each the mean over the templates."""

    items: Sequence[str]
    templates: list[str]
    layers: list[Floats]
    """For each layer, [items, that layer's width]."""
    spellings: list[list[int]]
    """Each item's token ids, in the first template."""
    where: str
    """The sentences and the token that was read, in words."""
    notes: list[str]


def read_states(
    subject: Subject, items: Sequence[str], templates: Sequence[Template], read: ReadAt = "number"
) -> ItemStates:
    prompts = [[template.encode(subject, item, read) for item in items] for template in templates]
    total = np.zeros((len(items), subject.depth + 1, subject.width), np.float32)
    with subject.progress("Reading the states", len(templates) * len(items)):
        for alike in prompts:
            total += subject.states([each.prompt for each in alike], [each.place for each in alike])[:, 0]
    layers = [total[:, layer, :width] / np.float32(len(templates)) for layer, width in enumerate(subject.widths)]

    notes = []
    if not subject.network.is_causal:
        notes.append("This is an encoder: from layer 1, each state has seen the whole sentence and its special tokens.")
    if fused := [each for alike in prompts for each in alike if each.is_fused]:
        notes.append(
            f"In {len(fused):,} of the prompts, such as {fused[0].prompt.text!r}, the last token of the number or word "
            "also holds text that follows it. To avoid that, give a --template with a space after {n}."
        )
    texts = [template.text for template in templates]
    where = "in " + listed(f'"{text}"' for text in texts) + f", read at {READ_AT[read]}"
    return ItemStates(items, texts, layers, [each.spelling for each in prompts[0]], where, notes)
