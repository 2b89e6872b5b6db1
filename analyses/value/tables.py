"""The tables of `value`."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ...core.formatting import MISSING, fixed, printable, significant
from ...probes.value import FEWEST_IN_A_SPLIT, Scores, ValueProbe
from ...reports.page import Section
from ...reports.sheets import Line, Sheet
from ..intervals import value_of, with_interval
from .interventions import Patching, Steering
from .probes import TargetProbes, ValueProbes

NAMES = {"first": "first operand", "second": "second operand", "result": "true result", "answer": "model's answer"}
LAYERS_IN_BRIEF = 4
HOW_TO_READ = (
    "Read R² beside its control: the same probe, with the values of random problems of the same length. "
    "Within length is the share of the error left by length that a probe removes: 0 is nothing, 1 is all. "
    "The best layer has the most of it on the validation prompts. Scores are on the test prompts, with 95% intervals."
)


@dataclass
class ValueResults:
    """All that was measured. A part that was left out is None, or empty."""

    digits: list[int]
    pairs: int
    ridge: float
    probes: ValueProbes
    subtraction: ValueProbes | None = None
    prefix_digits: int | None = None
    prefixes: dict[int, TargetProbes] = field(default_factory=dict)
    patching: Patching | None = None
    steering: Steering | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def operations(self) -> list[ValueProbes]:
        return [self.probes, self.subtraction] if self.subtraction else [self.probes]


def metrics(results: ValueResults) -> dict[str, float | None]:
    found: dict[str, float | None] = {"exact": results.probes.answers.exact / results.probes.answers.asked}
    for name, target in results.probes.targets.items():
        found[f"within_length/{name}"] = value_of(target.layers[target.best_layer].within_length) if target else None
    return found


def rows(results: ValueResults) -> list[dict[str, Any]]:
    """Return a row of the frame for each operation, target and layer."""
    return [
        {"operation": probed.operation, "target": name, "layer": layer, **asdict(at)}
        for probed in results.operations
        for name, target in probed.targets.items()
        if target
        for layer, at in enumerate(target.layers)
    ]


def tables(results: ValueResults) -> list[Section]:
    sections = [_best_layers(results.probes, [HOW_TO_READ, *results.notes]), _by_layer(results.probes)]
    if results.subtraction:
        sections.append(_best_layers(results.subtraction, []))
    if results.prefixes:
        sheet = _target_sheet("digits read", ((str(digits), target) for digits, target in results.prefixes.items()), [])
        sections.append(Section(f"Prefixes of a first operand of {results.prefix_digits} digits", sheet=sheet))
    if patching := results.patching:
        sections.append(_patching(patching, _a_few(patch.layer for patch in patching.patches)))
    if steering := results.steering:
        sections.append(_steering(steering, _a_few(steer.first_layer for steer in steering.steers)))
    return sections


def full_tables(results: ValueResults) -> list[Section]:
    """Return the tables of every layer and window. They are too long for the terminal, so only the page has them."""
    sections = [
        _four_scores(f"{probed.operation.capitalize()}, {NAMES[name]}: every layer", target.layers)
        for probed in results.operations
        for name, target in probed.targets.items()
        if target
    ]
    if results.patching and results.patching.patches:
        sections.append(_patching(results.patching))
    if results.steering and results.steering.steers:
        sections.append(_steering(results.steering))
    return sections


def _best_layers(probed: ValueProbes, notes: list[str]) -> Section:
    answers = probed.answers
    counted = (
        f'Of {answers.asked:,} answers to "{printable(probed.template)}", {answers.exact:,} are exact and '
        f"{answers.an_operand:,} repeat an operand. {answers.no_number:,} are no number and {answers.not_positive:,} "
        "are not above 0: the probe of the answer leaves those out."
    )
    if (first := probed.targets["first"]) and (first.length_alone.r2 or 0) > 0.5:
        notes = [f"Length alone, with no model, gives the first operand R² {first.length_alone.r2:.3f}.", *notes]
    if not probed.targets["answer"]:
        counted += f" It was not fitted, since some split has under {FEWEST_IN_A_SPLIT} left."
    targets = ((NAMES[name], target) for name, target in probed.targets.items())
    return Section(
        f"Value in {probed.operation}, at the best layer", sheet=_target_sheet("log₂ of", targets, [*notes, counted])
    )


def _target_sheet(title: str, targets: Iterable[tuple[str, TargetProbes | None]], notes: list[str]) -> Sheet:
    header = [title, "layer", "tested", "R²", "control R²", "AAcc %", "within length"]
    lines = []
    for name, target in targets:
        if target is None:
            lines.append(Line([name, *[MISSING] * (len(header) - 1)]))
            continue
        at, tested = target.layers[target.best_layer], target.prompts[-1]
        scores = fixed(at.ridge.r2, 3), fixed(at.control.r2, 3), fixed(100 * at.ridge.aacc)
        lines.append(Line([name, str(target.best_layer), str(tested), *scores, with_interval(at.within_length)]))
        if target.unseen < tested:
            cells = ["new values", "", str(target.unseen), "", "", "", with_interval(at.within_length_unseen)]
            lines.append(Line(cells, aside=True))
    if HOW_TO_READ in notes and any(line.aside for line in lines):
        notes = [*notes, "New values are those that no training prompt has, so that a probe cannot look them up."]
    return Sheet(header, lines, notes)


def _by_layer(probed: ValueProbes) -> Section:
    found = {name: target.layers for name, target in probed.targets.items() if target}
    lines = [
        Line([str(layer), *(f"{fixed(at.ridge.r2, 3)} / {fixed(value_of(at.within_length), 2):>5}" for at in probes)])
        for layer, probes in enumerate(zip(*found.values(), strict=True))
    ]
    notes = ["Layer 0 is the embedding. The page and the JSON have ρ, MSE, AAcc and the controls at every layer."]
    for name, probes in found.items():
        if both := [(at.ridge.mse, at.mlp.mse) for at in probes if at.mlp]:
            ridge, mlp = map(significant, np.median(both, axis=0))
            notes.append(
                f"{NAMES[name].capitalize()}: the median MSE of {len(both)} layers is {ridge}; of an MLP, {mlp}."
            )
    return Section("R² / within length, by layer", sheet=Sheet(["layer", *map(NAMES.__getitem__, found)], lines, notes))


def _four_scores(title: str, probes: list[ValueProbe]) -> Section:
    def cells(scores: Scores) -> list[str]:
        return [fixed(scores.rho, 4), fixed(scores.r2, 4), significant(scores.mse), fixed(100 * scores.aacc)]

    lines = []
    for layer, at in enumerate(probes):
        within = with_interval(at.within_length), with_interval(at.within_length_unseen)
        lines.append(Line([str(layer), *cells(at.ridge), *within]))
        others = {"control": at.control, "MLP": at.mlp}
        lines += [Line([name, *cells(scores), "", ""], aside=True) for name, scores in others.items() if scores]
    header = ["layer", "ρ", "R²", "MSE", "AAcc %", "within length", "on new values"]
    return Section(title, sheet=Sheet(header, lines), folded=True)


def _patching(patching: Patching, layers: Collection[int] | None = None) -> Section:
    title = "Patching" if layers is not None else "Patching: every layer"
    counted = (
        f"Of {patching.pairs} pairs of held-out problems with {patching.digits} digits, {patching.no_number} have an "
        f"answer that is no number, and in {patching.unchanged} another first operand leaves the answer as it was. "
        "For those the effect is undefined."
    )
    lines = []
    for patch in patching.patches:
        if layers is None or patch.layer in layers:
            effect = patch.effect
            counts = map(str, (patch.layer, effect.prompts, effect.no_number))
            lines.append(Line([patch.token, *counts, with_interval(effect.mean), with_interval(effect.median)]))
    if not lines:
        return Section(title, f"{counted} Nothing was left to patch.")
    meaning = (
        "The effect is (patched - clean) / (changed - clean), over the prompts whose patched answer is a number. "
        "a1, a2, ... are the first operand's tokens, and b is the second's last."
    )
    header = ["token", "layer", "prompts", "no number", "mean effect", "median effect"]
    return Section(title, sheet=Sheet(header, lines, [counted, meaning]), folded=layers is None)


def _steering(steering: Steering, first_layers: Collection[int] | None = None) -> Section:
    title = "Steering" if first_layers is not None else "Steering: every window"
    counted = (
        f"Of {steering.prompts} held-out problems with {steering.digits} digits, "
        f"{steering.prompts - steering.no_number} have a number for an answer, and are steered."
    )
    lines = []
    for steer in steering.steers:
        if first_layers is None or steer.first_layer in first_layers:
            effect, is_control = steer.effect, steer.direction != "probe"
            name = steer.direction if is_control else f"{steer.first_layer}-{steer.last_layer}, δ {steer.delta:+g}"
            counts = map(str, (effect.moved_against, effect.unchanged, effect.no_number))
            shift = with_interval(effect.log2_shift), str(effect.shifts)
            lines.append(Line([name, with_interval(effect.moved_with, 0, 100), *counts, *shift], aside=is_control))
    if not lines:
        return Section(title, counted)
    norms = steering.state_norms[1:]
    meaning = (
        f"The step is along the probe of the {NAMES[steering.target]}; below it, along a random direction and along "
        f"the state itself, whose length is {significant(min(norms))} to {significant(max(norms))}. With δ is the "
        "share of answers that moved as δ points; the others are counted. The shift is the mean over n answers above 0."
    )
    header = ["layers", "with δ %", "against", "same", "no number", "shift of log₂", "n"]
    return Section(title, sheet=Sheet(header, lines, [counted, meaning]), folded=first_layers is None)


def _a_few(layers: Iterable[int]) -> list[int]:
    """Return a few evenly spaced layers. They are never chosen by their results."""
    every = sorted(set(layers))
    return [every[round(at)] for at in np.linspace(0, len(every) - 1, min(len(every), LAYERS_IN_BRIEF))]
