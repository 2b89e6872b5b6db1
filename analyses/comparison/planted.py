"""The known answer on a planted corpus: which of its hints a run's control leaves in the text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...data.controls import Perturbation
from ...data.planted import CUE_DISTANCE
from ...errors import UserError
from ...experiment.run import Run

SYNTHETIC = "synthetic text"
HINTS = {
    "word": "the word beside it",
    "number": "the number beside it",
    "far": f"a letter {CUE_DISTANCE} tokens before it",
}
# The channels that survive each replacement. swap-numbers moves runs of numbers, so neighbours stay together.
SURVIVORS = {None: set(HINTS), "swap-numbers": {"number"}, "unigram": set()}


@dataclass(frozen=True)
class Hints:
    """The channels that give a number's last digit away."""

    planted: tuple[str, ...]
    kept: tuple[str, ...]
    """Those that the model can still see under its control."""

    def __str__(self) -> str:
        if self.kept and self.kept != self.planted:
            return f"{', '.join(self.kept)} kept"
        noun = "hints" if len(self.planted) > 1 else "hint"
        return f"{noun} {'kept' if self.kept else 'removed'}" if self.planted else "no hint"


def hints_of(run: Run) -> Hints | None:
    """Return the hints in a run's text, or None if it is not planted or they do not say what the run should learn.

    A baseline has no model to read them, a run that began with another's weights has seen other text, and the effect of
    a plugin's control, or of rows that are placed around numbers, is not known.
    """
    config, recipe = run.config, run.info.get("planted")
    has_past = config.get("init.run") or config.get("init.embeddings") or run.by_construction
    if not recipe or run.is_baseline or has_past or config.get("data.sampling", "sequential") != "sequential":
        return None
    try:
        control = Perturbation.parse(config.get("data.perturbation", "none"))
    except UserError:  # a plugin's, which is not loaded
        return None
    if control.replacement not in SURVIVORS:
        return None
    kept = set(SURVIVORS[control.replacement])
    if control.isolate == 1:
        kept -= {"number"}
    window = config["data.context"] + 1  # a row has its last label too
    if min(control.context or window, window) <= CUE_DISTANCE:
        kept -= {"far"}
    return Hints(tuple(recipe["channels"]), tuple(channel for channel in recipe["channels"] if channel in kept))


def planted_notes(runs: Sequence[Run]) -> Iterator[str]:
    """Say that the text is synthetic, what was planted in it, and what to expect."""
    recipes = [recipe for run in runs if (recipe := run.info.get("planted"))]
    if not recipes:
        return
    sentences = ["The text is synthetic. It calibrates the instrument, and its figures are no result about language."]
    planted = dict.fromkeys(tuple(recipe["channels"]) for recipe in recipes)
    for channels in planted:
        hints = " and by ".join(f'{HINTS[channel]} (the hint "{channel}")' for channel in channels) or "nothing"
        where = "In one corpus, a" if len(planted) > 1 else "A"
        sentences.append(f"{where} number's last digit is given away by {hints}.")
    if any(recipe.get("frequencies") == "peaked" for recipe in recipes):
        sentences.append("Round numbers are more frequent, which can make spikes without any hint.")
    yield " ".join(sentences)
    if any(map(hints_of, runs)):
        yield (
            "Where a control keeps a hint, a model that learns it has a high κ. Where it removes them all, κ should "
            "fall to about what the numbers' frequency gives alone."
        )
