"""The JSON, table and figure of `--analysis layers`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import maximum_filter1d

from ...core.formatting import MISSING, fixed, listed, printable
from ...probes import EmbeddingProbe
from ...probes.results import GEOMETRIC_KAPPA, SIGNIFICANT_P, SPECTRAL_PROMINENCE, metric_key
from ...reports.page import Section
from ...reports.sheets import Line, Sheet
from ...reports.style import add_colourbar, add_legend, colour, new_figure, plain_log_ticks, style_axes
from ..embeddings.figures import over_median
from ..embeddings.verdicts import ExplainedVerdict
from ..result import Result
from .options import Options

READ_AT = {"number": "the number's last token", "next": "the token after the number", "end": "the last token"}
COLUMNS = ("kappa", "kappa_low", "kappa_high", "kappa_p", "spike", "prominence", "prominence_p", "phi", "verdict")
BASELINES = {"last_token": "last token", "all_tokens": "all tokens"}


@dataclass(frozen=True)
class LayerProbes:
    """The probe of each layer's states, and of the numbers' spelling alone."""

    options: Options
    numerals: list[str]
    templates: list[str]
    lengths: tuple[int, int]
    """The fewest and the most tokens in a numeral."""
    baselines: dict[str, dict[int, float | None]]
    probes: list[EmbeddingProbe]
    reading_notes: list[str]
    """Caveats about the tokens and the context in which the states were read."""

    @property
    def periods(self) -> list[int]:
        return list(self.probes[0].periods)

    def result(self) -> Result:
        table = Section("Numbers at every layer", self._setting(), self._sheet())
        rows = [
            {"layer": layer, "period": period, **{name: getattr(at, name) for name in COLUMNS}}
            | {"explained_by": ExplainedVerdict.of(at).explained_by}
            for layer, probe in enumerate(self.probes)
            for period, at in probe.periods.items()
        ]
        return Result(self._figures(), [table], self._pictures, self._metrics(), rows, index=("layer", "period"))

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
            f"in {sentences}, read at {READ_AT[self.options.read]}."
        )

    def _sheet(self) -> Sheet:
        def marked(figure: str, passes: bool, divisors: tuple[int, ...] = ()) -> str:
            return figure + (" " if not passes else "~" if divisors else "*")

        lines = []
        for layer, probe in enumerate(self.probes):
            every = [(at, ExplainedVerdict.of(at)) for at in probe.periods.values()]
            kappas = (
                marked(fixed(at.kappa), at.verdict in ("both", "geometric"), by.kappa_divisors) for at, by in every
            )
            peaks = (marked(fixed(at.prominence, 2), at.is_spectral, by.peak_divisors) for at, by in every)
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
            f"(spectral), with p at most {SIGNIFICANT_P}, corrected for the periods of that layer. ~ The same, but a "
            "divisor of the period explains it.",
            "Layer 0 is the embedding. The lines below the layers are what a probe reads from the identity of a "
            "number's tokens alone, with no model.",
            *self.reading_notes,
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
        layers: dict[str, list[str]] = {}
        for layer, probe in enumerate(self.probes):
            for note in probe.notes:
                layers.setdefault(note, []).append(str(layer))
        return notes + [f"Layer {', '.join(sharing)}: {note}" for note, sharing in layers.items()]

    def _pictures(self) -> list[Section]:
        text = "Bands are 95% intervals. A dotted line is the most that the number's tokens give with no model."
        return [Section("κ and spectrum by layer", text, picture=self._figure())]

    def _figure(self) -> Figure:
        figure = new_figure(2.1)
        left, right = figure.subplots(1, 2, width_ratios=(1, 1.3))
        for index, period in enumerate(reversed(self.periods)):
            every, ink = [probe.periods[period] for probe in self.probes], colour(index)
            kappa, low, high = np.array([(at.kappa, at.kappa_low, at.kappa_high) for at in every], float).T
            left.plot(kappa, color=ink, marker="o", markersize=2.5, linewidth=1.1, label=f"T = {period}")
            left.fill_between(range(len(every)), low, high, color=ink, alpha=0.15, linewidth=0)
            left.axhline(max(by[period] or 0 for by in self.baselines.values()), color=ink, linestyle=":", linewidth=1)
        left.set_ylim(top=104)
        style_axes(left, "κ of n mod T, %", "layer")
        self._draw_spectra(right)
        for axis in (left.xaxis, right.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        add_legend(figure, *left.get_legend_handles_labels())
        return figure

    def _draw_spectra(self, axes: Axes) -> None:
        spectra = np.array([over_median(np.array(probe.spectrum)) for probe in self.probes])
        # A peak is one frequency wide, and would fall between the pixels.
        spectra = maximum_filter1d(spectra, 1 + 2 * (spectra.shape[1] // 250), axis=1).clip(1, 100)
        half = 0.5 / len(self.numerals)
        extent = (half, half * (2 * spectra.shape[1] + 1), -0.5, len(spectra) - 0.5)
        scale = LogNorm(1, max(spectra.max(), 3))
        image = axes.imshow(spectra, "Blues", scale, aspect="auto", interpolation="none", origin="lower", extent=extent)
        style_axes(axes, "‖F(ν)‖ over the layer's median", "frequency ν", "layer", grid=False)
        axes.set_xlim(0, 0.51)
        plain_log_ticks(add_colourbar(image, [axes]).ax.yaxis)
