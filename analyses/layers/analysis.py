"""The spectrum and κ of the hidden states at every layer, for numbers in a sentence.

The numbers are START, START + STRIDE, and so on. They may take many tokens, and be negative, decimal, in scientific
notation, in words or in another script. Beside the layers stands what their tokens give away with no model at all.
"""

from dataclasses import dataclass

import numpy as np

from ...core.formatting import printable
from ...core.plugins import analysis
from ...core.terminal import progress
from ...errors import UserError
from ...probes import probe_embeddings
from ...probes.embeddings import spelling_kappas
from ...probes.table import MIN_ROWS
from ...sources.subjects.prompt import Floats, Prompt
from ...sources.subjects.subject import Subject
from ..result import Result
from ..user_text import SLOT, Template
from .options import Options
from .report import LayerProbes

COUNT = 1000
# The last is for a planted corpus.
SENTENCES = ("The number is {n}.", "and {n}.")


@dataclass(frozen=True)
class NumberPrompt:
    """A number in a sentence, with the positions of its tokens and the position at which the state is read."""

    prompt: Prompt
    number_positions: list[int]
    position: int
    is_fused: bool
    """Whether the number's last token also holds some of the text after it, as T5's "5." does."""

    @property
    def spelling(self) -> list[int]:
        return [self.prompt.ids[position] for position in self.number_positions]


@dataclass(frozen=True, eq=False)
class NumberStates:
    """The states of numbers in sentences."""

    numerals: list[str]
    templates: list[str]
    spellings: list[list[int]]
    """Each number's token ids, in the first template."""
    states: Floats
    """[numbers, layers, width]: the mean over the templates."""
    notes: list[str]


@analysis("layers")
def analyse(subject: Subject, options: Options) -> Result:
    if not (periods := sorted(set(options.periods or subject.periods))):
        raise UserError(
            "A run on modular addition has no periods of its own. Give --periods, or try --analysis manifold."
        )
    read = number_states(subject, options)
    states, spellings = read.states, read.spellings

    probes = []
    with progress("Probing the layers", len(subject.widths) * len(periods)) as advance:
        for layer, width in enumerate(subject.widths):
            probes += [
                probe_embeddings(states[:, layer, :width], periods=periods, seed=options.seed, on_period=advance)
            ]

    baselines = {"last_token": spelling_kappas([tokens[-1:] for tokens in spellings], periods, options.seed)}
    is_split = max(map(len, spellings)) > 1
    baselines["all_tokens"] = spelling_kappas(spellings, periods, options.seed) if is_split else baselines["last_token"]
    lengths = min(map(len, spellings)), max(map(len, spellings))
    return LayerProbes(options, read.numerals, read.templates, lengths, baselines, probes, read.notes).result()


def number_states(subject: Subject, options: Options, usual_count: int = COUNT) -> NumberStates:
    """Run the model on the numbers. Unless the options give a count, there are at most `usual_count`."""
    written = options.written(_numbers(subject, options)[: options.count or usual_count])
    templates = options.own_templates() or [_usual_template(subject, written)]
    prompts = [[_number_prompt(subject, template, numeral, options) for numeral in written] for template in templates]
    sentences, spellings = [each.text for each in templates], [prompt.spelling for prompt in prompts[0]]
    return NumberStates(
        written, sentences, spellings, _mean_states(subject, prompts), _notes_on_reading(subject, prompts)
    )


def _numbers(subject: Subject, options: Options) -> range:
    count, data = options.count or COUNT, subject.config and subject.config.data
    if options.count is None and data and data.task != "text":
        limit = data.addition.base**data.addition.digits if data.task == "addition" else len(subject.number_ids)
        count = min(count, len(range(options.start, limit if options.stride > 0 else -1, options.stride)))
    elif options.count is None and subject.store and "tokenizer" not in subject.store.manifest:
        count = min(count, len(subject.number_ids))
    if count < MIN_ROWS:
        raise UserError(
            f"{subject.name} can spell {count} of these numbers, and {MIN_ROWS} are needed. Change --start."
        )
    return range(options.start, options.start + count * options.stride, options.stride)


def _usual_template(subject: Subject, numerals: list[str]) -> Template:
    """Return the first sentence that the model can spell and has the positions for, or else the number alone."""
    if subject.config and subject.config.data.task != "text":
        return Template(f"{{n}}{getattr(subject.task, 'sign', '+')}1=")
    for template in map(Template, SENTENCES):
        text = template.filled(max(numerals, key=len))[0]
        if subject.can_spell(text) and subject.has_room_for(text):
            return template
    return Template(SLOT)


def _number_prompt(subject: Subject, template: Template, numeral: str, options: Options) -> NumberPrompt:
    text, start, end = template.filled(numeral)
    prompt = subject.encode(text)
    own = prompt.places(start, end)
    last = len(prompt) - len(subject.closing_ids) - 1
    if options.read != "number" and own[-1] == last:
        raise UserError(f"No token follows the number in {text!r}. Lengthen the template, or give --read number.")
    return NumberPrompt(
        prompt,
        own,
        {"number": own[-1], "next": own[-1] + 1, "end": last}[options.read],
        prompt.tokens[own[-1]][2] > end,
    )


def _notes_on_reading(subject: Subject, prompts: list[list[NumberPrompt]]) -> list[str]:
    notes = []
    if not subject.network.is_causal:
        notes.append("This is an encoder: from layer 1, each state has seen the whole sentence and its special tokens.")
    if fused := [each for alike in prompts for each in alike if each.is_fused]:
        notes.append(
            f"In {len(fused):,} of the prompts, such as {printable(fused[0].prompt.text)!r}, the number's last token "
            "also holds text that follows it. To avoid that, give a --template with a space after {n}."
        )
    return notes


def _mean_states(subject: Subject, prompts: list[list[NumberPrompt]]) -> Floats:
    """Return the mean state over the templates, [numbers, layers, width]."""
    total = np.zeros((len(prompts[0]), subject.depth + 1, subject.width), np.float32)
    with subject.progress("Reading the states", sum(map(len, prompts))):
        for alike in prompts:
            total += subject.states([each.prompt for each in alike], [each.position for each in alike])[:, 0]
    return total / np.float32(len(prompts))
