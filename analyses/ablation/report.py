"""The JSON, tables and figure of `--analysis ablation`."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...core.formatting import MISSING, fixed, printable
from ...probes.ablation import SIGNIFICANT_P, Effect
from ...reports.page import Section
from ...reports.sheets import Line, Sheet
from ...reports.style import COLUMN_WIDTH, PAGE_WIDTH, QUIET, colour, new_figure, style_axes
from ..result import Result

TITLES = {"loss": "loss on numbers, in nats", "accuracy": "exact match, in points"}
DECIMALS = {"loss": 3, "accuracy": 1}
CONTROLS = {
    "rotated": "The random components are the real one in random directions. That is a mild control, which any "
    "part of the table that the model reads can beat. --control shuffled is stricter.",
    "shuffled": "The random components are those of shuffled numbers, scaled up. They lie in the table's own "
    "directions, so a component that is needed can be like random too. --control rotated is milder.",
}


@dataclass(frozen=True)
class Removal:
    """A component that is removed from the input embedding or from the head."""

    component: str
    side: str
    rank: int
    share: float
    """The component's share of the table's variance, in percent."""
    spike_p: float
    """The p-value of that share, against shuffled numbers."""

    @property
    def label(self) -> str:
        return f"{self.component[0]} = {self.component[1:]}, {self.side}"


@dataclass(frozen=True)
class AblationScore:
    """The loss or the accuracy of the intact model, and how each removal changes it."""

    intact: float
    count: int
    effects: list[Effect]
    """One for each removal."""


@dataclass(frozen=True)
class AblationResults:
    data: str
    rows: int
    numbers: tuple[int, int]
    """How many are single tokens: bare, and after a space."""
    tied: bool
    control: str
    removals: list[Removal]
    scores: dict[str, AblationScore]
    notes: list[str]

    def result(self) -> Result:
        tables = [
            Section(f"AblationResults: the change in {TITLES[name]}", self._setting(name), self._sheet(name))
            for name in self.scores
        ]
        rows = [
            asdict(removal) | {name: _columns(score.effects[index]) for name, score in self.scores.items()}
            for index, removal in enumerate(self.removals)
        ]
        return Result(self._figures(), tables, self._pictures, self._metrics(), rows, index=("component", "side"))

    def _figures(self) -> dict[str, Any]:
        return {
            "data": self.data,
            "rows": self.rows,
            "n": self.numbers[0],
            "n_spaced": self.numbers[1],
            "tied": self.tied,
            "intact": {name: {"value": score.intact, "count": score.count} for name, score in self.scores.items()},
            "removals": [
                asdict(removal) | {name: asdict(score.effects[index]) for name, score in self.scores.items()}
                for index, removal in enumerate(self.removals)
            ],
            "notes": self.notes,
        }

    def _metrics(self) -> dict[str, float | None]:
        metrics: dict[str, float | None] = {}
        for name, score in self.scores.items():
            for removal, effect in zip(self.removals, score.effects, strict=True):
                key = f"{removal.component}/{removal.side}/{name}"
                metrics |= {key: effect.change.value, f"{key}_random": float(np.mean(effect.random))}
        return metrics

    def _setting(self, name: str) -> str:
        score, (bare, spaced) = self.scores[name], self.numbers
        if name == "accuracy":
            return f"The whole model answers {fixed(score.intact)}% of {score.count:,} {self.data}."
        return printable(
            f"The whole model's loss is {fixed(score.intact, 3)}, on {score.count:,} number tokens in {self.rows:,} "
            f"rows of {self.data}. Components are taken from the tokens of 0 to {bare - 1}"
            + (f", and of 0 to {spaced - 1} after a space." if spaced else ".")
        )

    def _sheet(self, name: str) -> Sheet:
        def span(low: float | None, high: float | None) -> str:
            return MISSING if low is None else f"{fixed(low, DECIMALS[name])} to {fixed(high, DECIMALS[name])}"

        lines = [
            Line(
                [
                    removal.label,
                    fixed(removal.share) + ("*" if removal.spike_p <= SIGNIFICANT_P else " "),
                    fixed(effect.change.value, DECIMALS[name]),
                    span(effect.change.low, effect.change.high),
                    span(min(effect.random), max(effect.random)),
                    fixed(effect.p_corrected, 3),
                    effect.verdict,
                ]
            )
            for removal, effect in zip(self.removals, self.scores[name].effects, strict=True)
        ]
        header = ["removed", "size %", "change", "95% interval", "random", "p", "verdict"]
        return Sheet(header, lines, self._notes() if name == list(self.scores)[-1] else ())

    def _notes(self) -> list[str]:
        effect = self.scores["loss"].effects[0]
        notes = [
            "Size is the component's share of the table's variance; * marks a spike, larger than chance gives. Random "
            f"is the range of the change over {len(effect.random)} random components of that size and rank, and p is "
            "against them, corrected for a table's lines.",
            f"Used: removing a spike hurts, over the whole interval, with p at most {SIGNIFICANT_P}. No spike: the "
            "same, of a component that is none. Like random: it hurts, but not clearly more than they do, which does "
            "not show that it is unused.",
            "Used does not show that the model computes with n mod T: one that only copies numbers can get it too.",
            CONTROLS[self.control],
        ]
        if any(removal.side == "output" for removal in self.removals):
            notes.append(
                ("The head is tied to the embedding, but each side is changed alone. " if self.tied else "")
                + "On the output side a component also carries any preference for round numbers."
            )
        if effect.change.low is None:
            notes.append("Too few rows have numbers for an interval, so the verdicts hold for this very text only.")
        return [*notes, *self.notes]

    def _pictures(self) -> list[Section]:
        text = "Each real component, with its 95% interval. The grey marks are random ones of the same size and rank."
        return [Section("Real and random components", text, picture=self._figure())]

    def _figure(self) -> Figure:
        figure = new_figure(0.55 + 0.2 * len(self.removals), PAGE_WIDTH if len(self.scores) > 1 else COLUMN_WIDTH)
        panels = figure.subplots(1, len(self.scores), sharey=True, squeeze=False)[0]
        for axes, (name, score) in zip(panels, self.scores.items(), strict=True):
            axes.axvline(0, color=QUIET, linewidth=0.6)
            for line, (removal, effect) in enumerate(zip(self.removals, score.effects, strict=True)):
                change, shade = effect.change, colour(removal.side == "output")
                axes.plot(effect.random, [line] * len(effect.random), "|", color=QUIET, alpha=0.5, markersize=7)
                axes.plot(np.array([change.low, change.high], float), [line, line], color=shade, linewidth=1.4)
                axes.plot(change.value, line, "o", color=shade, markersize=4)
            style_axes(axes, xlabel=f"change in {TITLES[name]}")
        panels[0].set_yticks(range(len(self.removals)), [removal.label for removal in self.removals])
        panels[0].set_ylim(len(self.removals) - 0.5, -0.5)
        return figure


def _columns(effect: Effect) -> dict[str, Any]:
    """Return an effect for a row of the frame, with the mean in place of the list of random changes."""
    return asdict(effect) | {"random": float(np.mean(effect.random))}
