"""The figures, table and picture of `--analysis layers`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...formatting import MISSING, fixed, listed, printable
from ...probes import EmbeddingProbe
from ...probes.results import GEOMETRIC_KAPPA, SIGNIFICANT_P, SPECTRAL_PROMINENCE, metric_key
from ...reports.page import Section
from ...reports.sheets import Line, Sheet
from ..result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .options import Options

PLACES = {"number": "the number's last token", "next": "the token after the number", "end": "the last token"}
BASELINES = {"last_token": "last token", "all_tokens": "all tokens"}


@dataclass(frozen=True)
class Layers:
    options: Options
    numerals: list[str]
    templates: list[str]
    lengths: tuple[int, int]
    """The fewest and the most tokens in a numeral."""
    baselines: dict[str, dict[int, float | None]]
    probes: list[EmbeddingProbe]

    @property
    def periods(self) -> list[int]:
        return list(self.probes[0].periods)

    def result(self) -> Result:
        table = Section("Numbers at every layer", self._setting(), self._sheet())
        return Result(self._figures(), [table], self._pictures, self._metrics())

    def _figures(self) -> dict[str, Any]:
        return {
            "n": len(self.numerals),
            "first": self.numerals[0],
            "last": self.numerals[-1],
            "templates": self.templates,
            "tokens": {"fewest": self.lengths[0], "most": self.lengths[1]},
            "baselines": {name: {str(t): kappa for t, kappa in by.items()} for name, by in self.baselines.items()},
            "layers": [{"layer": layer, **probe.to_dict()} for layer, probe in enumerate(self.probes)],
        }

    def _metrics(self) -> dict[str, float | None]:
        return {
            f"layer{layer}/{metric_key(name, period).removeprefix('probe/')}": getattr(at, name)
            for layer, probe in enumerate(self.probes)
            for period, at in probe.periods.items()
            for name in ("kappa", "prominence")
        }

    def _setting(self) -> str:
        fewest, most = self.lengths
        tokens = "one token" if most == 1 else f"{most} tokens" if fewest == most else f"{fewest} to {most} tokens"
        sentences = listed(f'"{template}"' for template in self.templates)
        return printable(
            f'{len(self.numerals):,} numbers from "{self.numerals[0]}" to "{self.numerals[-1]}", of {tokens} each, '
            f"in {sentences}, read at {PLACES[self.options.read]}."
        )

    def _sheet(self) -> Sheet:
        def marked(figure: str, holds: bool) -> str:
            return figure + ("*" if holds else " ")

        lines = []
        for layer, probe in enumerate(self.probes):
            every = probe.periods.values()
            kappas = (marked(fixed(at.kappa), at.verdict in ("both", "geometric")) for at in every)
            peaks = (marked(fixed(at.prominence, 2), at.is_spectral) for at in every)
            lines.append(Line([str(layer), *kappas, *peaks]))
        for name in list(BASELINES)[: 1 + (self.lengths[1] > 1)]:
            cells = [*map(fixed, self.baselines[name].values()), *[MISSING] * len(self.periods)]
            lines.append(Line([BASELINES[name], *(marked(cell, False) for cell in cells)], aside=True))
        header = ["layer", *(f"κ mod {t}" for t in self.periods), *(f"promin. {t}" for t in self.periods)]
        return Sheet(header, lines, self._notes())

    def _notes(self) -> list[str]:
        options = self.options
        notes = [
            f"* κ of at least {GEOMETRIC_KAPPA}% (geometric) or prominence of at least {SPECTRAL_PROMINENCE} "
            f"(spectral), with p at most {SIGNIFICANT_P}, corrected for the periods of that layer.",
            "Layer 0 is the embedding. The lines below the layers are what a probe reads from the identity of a "
            "number's tokens alone, with no model.",
        ]
        given = [t for t in self.periods if max(by[t] or 0 for by in self.baselines.values()) >= GEOMETRIC_KAPPA]
        if given:
            notes.append(
                f"The spelling alone passes at T = {', '.join(map(str, given))}. There, only what exceeds those lines "
                "and the figures of --untrained is a sign of learning."
            )
        if options.stride != 1 or options.decimals:
            step = f"{options.stride / 10**options.decimals:g}"
            notes.append(f"A period counts steps of {step}: the probe reads a number's place in the list, mod T.")
        if options.start * (options.start + options.stride * (len(self.numerals) - 1)) < 0:
            notes.append("The numbers cross 0, where the last digit stops giving the class: -3 is 7 mod 10.")
        if any(at.kappa is None for at in self.probes[0].periods.values()):
            notes.append(f"{MISSING} stands where the numbers span too few cycles. Raise --count.")
        return notes

    def _pictures(self) -> list[Section]:
        from ...reports.style import svg

        text = "Bands are 95% intervals. A dotted line is the most that the number's tokens give with no model."
        return [Section("κ and spectrum by layer", text, picture=svg(self.figure()))]

    def figure(self) -> Figure:
        from matplotlib.ticker import MaxNLocator

        from ...reports.style import FONT_SIZE, colour, new_figure, tidy

        figure = new_figure(3.4)
        left, right = figure.subplots(1, 2, width_ratios=(1, 1.3))
        for index, period in enumerate(self.periods):
            every = [probe.periods[period] for probe in self.probes]
            kappa, low, high = np.array([(at.kappa, at.kappa_low, at.kappa_high) for at in every], float).T
            left.plot(kappa, color=colour(index), marker="o", markersize=3, label=f"T = {period}")
            left.fill_between(range(len(every)), low, high, color=colour(index), alpha=0.15, linewidth=0)
            left.axhline(max(by[period] or 0 for by in self.baselines.values()), color=colour(index), linestyle=":")
        left.set_ylim(top=104)
        left.legend(frameon=False, fontsize=FONT_SIZE - 1)
        tidy(left, "κ of n mod T, %", "layer")
        self._draw_spectra(figure, right)
        for axis in (left.xaxis, right.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        return figure

    def _draw_spectra(self, figure: Figure, axes: Axes) -> None:
        from matplotlib.colors import LogNorm
        from scipy.ndimage import maximum_filter1d

        from ...reports.style import FONT_SIZE, QUIET, plain_log_ticks, tidy
        from ..embeddings.figures import over_median

        spectra = np.array([over_median(np.array(probe.spectrum)) for probe in self.probes])
        # A peak is one frequency wide, and would fall between the pixels.
        spectra = maximum_filter1d(spectra, 1 + 2 * (spectra.shape[1] // 250), axis=1).clip(1, 100)
        half = 0.5 / len(self.numerals)
        extent = (half, half * (2 * spectra.shape[1] + 1), -0.5, len(spectra) - 0.5)
        scale = LogNorm(1, max(spectra.max(), 3))
        image = axes.imshow(spectra, "Blues", scale, aspect="auto", interpolation="none", origin="lower", extent=extent)
        tidy(axes, "‖F(ν)‖ over the layer's median", "frequency ν")
        axes.grid(False)
        axes.set_xlim(0, 0.51)
        axes.set_ylabel("layer", fontsize=FONT_SIZE, color=QUIET)
        bar = figure.colorbar(image, ax=axes, pad=0.01).ax
        plain_log_ticks(bar.yaxis)
        bar.tick_params(which="both", colors=QUIET, labelsize=FONT_SIZE - 1, length=0)
