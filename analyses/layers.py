"""The spectrum and κ of the hidden states at every layer, for numbers in a sentence.

The numbers are START, START + STRIDE, and so on. They may take many tokens, and be negative, decimal, in scientific
notation, in words or in another script. Beside the layers stands what their tokens give away with no model at all.
"""

import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import maximum_filter1d

from ..core.formatting import MISSING, fixed
from ..core.plugins import analysis
from ..core.terminal import progress
from ..errors import UserError, check_limit, check_range, did_you_mean
from ..probes import EmbeddingProbe, PeriodProbe, probe_embeddings
from ..probes.embeddings import checked_periods, spelling_kappas
from ..probes.results import GEOMETRIC_KAPPA, SIGNIFICANT_P, SPECTRAL_PROMINENCE
from ..probes.table import MIN_ROWS
from ..reports.page import Section
from ..reports.sheets import Column, Row, Sheet
from ..reports.style import add_colourbar, add_legend, colour, new_figure, plain_log_ticks, style_axes
from ..sources.subjects.subject import Subject
from .embeddings.figures import over_median
from .embeddings.tables import shared_notes
from .embeddings.verdicts import ExplainedVerdict
from .result import Result, metrics_of
from .sentences import SLOT, ItemStates, ReadAt, Template, first_that_fits, read_states, read_templates

Notation = Literal["digits", "grouped", "scientific", "words"]

FORMATS = {"digits": "f", "grouped": ",f", "scientific": "e"}

COUNT = 1000
# The second is for a planted corpus.
SENTENCES = ("The number is {n}.", "and {n}.", SLOT)
COLUMNS = ("kappa", "kappa_low", "kappa_high", "kappa_p", "spike", "prominence", "prominence_p", "phi", "verdict")
BASELINES = {"last_token": "last token", "all_tokens": "all tokens"}
METRICS = {"layer{layer}/kappa/mod{period}": "kappa", "layer{layer}/prominence/T{period}": "prominence"}


@dataclass(frozen=True)
class Options:
    """The numbers, how they are written, and where they are read.

    Args:
        start: The first number. It may be negative.
        count: How many numbers. By default 1000, or fewer if an addition run's numbers end sooner.
        stride: The step between numbers. Periods count these steps, so with 10, period 10 is the tens digit.
        decimals: Write each number with this many of its digits after the point: with 2, 123 is 1.23.
        notation: 1230, 1,230, 1.230e+3, or one thousand two hundred thirty.
        script: The digits' script, by Unicode's name: arabic-indic, devanagari, thai, fullwidth, ...
        language: The language of number words: en, de, fr, zh, ...
        template: A sentence with {n} where the number goes. The states of several are averaged.
        templates: A file of such sentences, one to a line.
        read: Where the state is read: at the number's last token, the token after it, or the sentence's last.
        periods: The periods T to test. By default 2, 5 and 10, or the divisors of a run's own base.
        seed: The seed of the folds and the shuffles.
    """

    start: int = 0
    count: int | None = None
    stride: int = 1
    decimals: int = 0
    notation: Notation = "digits"
    script: str = "latin"
    language: str = "en"
    template: tuple[str, ...] = ()
    templates: Path | None = None
    read: ReadAt = "number"
    periods: tuple[int, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("--count", self.count, MIN_ROWS, 100_000)
        if not self.stride:
            raise UserError("--stride 0 would give one number over and over. Give another.")
        check_limit("The size of --start or --stride", max(abs(self.start), abs(self.stride)), 10**200)
        check_range("--decimals", self.decimals, 0, 100)
        check_range("--seed", self.seed, 0, 2**32 - 1)
        if self.notation == "words" and (self.decimals or self.script != "latin"):
            raise UserError("--notation words writes whole numbers, in no digits. Leave out --decimals and --script.")
        if self.notation != "words" and self.language != "en":
            raise UserError("--language is that of number words. Add --notation words, or leave it out.")
        if self.periods:
            checked_periods(self.periods)
        self.written([self.start])
        read_templates(self.template, self.templates)

    def written(self, numbers: Sequence[int]) -> list[str]:
        """Write each number divided by 10^decimals, exactly. Trailing zeros are kept."""
        if self.notation == "words":
            return _in_words(numbers, self.language)
        digits = str.maketrans("0123456789", _digits_of(self.script))
        values = (Decimal(f"{number}e-{self.decimals}") for number in numbers)
        return [format(value, FORMATS[self.notation]).translate(digits) for value in values]


@analysis("layers")
def analyse(subject: Subject, options: Options) -> Result:
    if not (periods := sorted(set(options.periods or subject.periods))):
        raise UserError(
            "A run on modular addition has no periods of its own. Give --periods, or try --analysis manifold."
        )
    read = number_states(subject, options)
    with progress("Probing the layers", len(read.layers) * len(periods)) as advance:
        probes = [probe_embeddings(each, periods=periods, seed=options.seed, on_period=advance) for each in read.layers]

    spellings = read.spellings
    baselines = {"last_token": spelling_kappas([tokens[-1:] for tokens in spellings], periods, options.seed)}
    is_split = max(map(len, spellings)) > 1
    baselines["all_tokens"] = spelling_kappas(spellings, periods, options.seed) if is_split else baselines["last_token"]
    figures = {
        "n": len(read.items),
        "first": read.items[0],
        "last": read.items[-1],
        "templates": read.templates,
        "tokens": {"fewest": min(map(len, spellings)), "most": max(map(len, spellings))},
        "baselines": {name: {str(t): kappa for t, kappa in by.items()} for name, by in baselines.items()},
        "layers": [{"layer": layer, **probe.to_dict()} for layer, probe in enumerate(probes)],
    }
    rows = [_row(layer, period, at) for layer, probe in enumerate(probes) for period, at in probe.periods.items()]
    spelt = {t: max(by[t] or 0 for by in baselines.values()) for t in periods}
    sheet = _sheet(figures, rows, _notes(options, read, probes, spelt))
    text = "Bands are 95% intervals. A dotted line is the most that the number's tokens give with no model."
    return Result(
        figures,
        [Section("Numbers at every layer", _setting(figures, read.where), sheet)],
        lambda: [Section("κ and spectrum by layer", text, picture=_figure(rows, probes, spelt))],
        metrics_of(rows, METRICS),
        rows,
        index=("layer", "period"),
    )


def number_states(subject: Subject, options: Options, usual_count: int = COUNT) -> ItemStates:
    """Run the model on the numbers. Unless the options give a count, there are at most `usual_count`."""
    written = options.written(_numbers(subject, options, usual_count))
    templates = read_templates(options.template, options.templates) or [_usual_template(subject, written)]
    return read_states(subject, written, templates, options.read)


def _numbers(subject: Subject, options: Options, usual_count: int) -> range:
    count, data = options.count or usual_count, subject.config and subject.config.data
    if options.count is None and data and data.task != "text":
        limit = data.addition.base**data.addition.digits if data.task == "addition" else len(subject.number_ids)
        count = len(range(options.start, limit if options.stride > 0 else -1, options.stride)[:count])
    elif options.count is None and subject.store and "tokenizer" not in subject.store.manifest:
        count = min(count, len(subject.number_ids))
    if count < MIN_ROWS:
        raise UserError(
            f"{subject.name} can spell {count} of these numbers, and {MIN_ROWS} are needed. Change --start."
        )
    return range(options.start, options.start + count * options.stride, options.stride)


def _usual_template(subject: Subject, numerals: list[str]) -> Template:
    if subject.config and subject.config.data.task != "text":
        return Template(f"{{n}}{getattr(subject.task, 'sign', '+')}1=")
    return first_that_fits(subject, SENTENCES, numerals)


def _digits_of(script: str) -> str:
    """Return the digits 0 to 9 of a script, by the name that Unicode gives its digits."""
    zeros = {"latin": ord("0")} if script == "latin" else _zeros()
    if (zero := zeros.get(script.lower())) is None:
        hint = did_you_mean(script.lower(), zeros) or " Try arabic-indic, devanagari, thai or fullwidth."
        raise UserError(f"Unicode has no decimal digits for --script {script}.{hint}")
    return "".join(chr(zero + digit) for digit in range(10))


@cache
def _zeros() -> dict[str, int]:
    codes = (code for code in range(sys.maxunicode) if unicodedata.decimal(chr(code), None) == 0)
    return {unicodedata.name(chr(code)).removesuffix("DIGIT ZERO").strip().lower() or "latin": code for code in codes}


def _in_words(numbers: Sequence[int], language: str) -> list[str]:
    """Spell the numbers by Unicode's CLDR rules."""
    from unicode_rbnf import RbnfEngine
    from unicode_rbnf.engine import RbnfError

    if language not in (known := RbnfEngine.get_supported_languages()):
        hint = did_you_mean(language, known) or " Give a code, such as en, de, fr or zh."
        raise UserError(f"There are no number words for --language {language}.{hint}")
    engine, written = RbnfEngine.for_language(language), dict[str, int]()
    for number in numbers:
        try:
            words = engine.format_number(number).text.replace("\N{SOFT HYPHEN}", "")
        except RbnfError:
            words = ""
        if not words or written.setdefault(words, number) != number:
            raise UserError(f"--language {language} has no words of its own for {number}. Give other numbers.")
    return list(written)


def _row(layer: int, period: int, at: PeriodProbe) -> Row:
    explained = ExplainedVerdict.of(at)
    return {
        "layer": layer,
        "period": period,
        **{name: getattr(at, name) for name in COLUMNS},
        "explained_by": explained.explained_by,
        "geometric": at.verdict in ("both", "geometric"),
        "geometric_by_divisor": bool(explained.kappa_divisors),
        "spectral": at.is_spectral,
        "spectral_by_divisor": bool(explained.peak_divisors),
    }


def _setting(figures: Row, where: str) -> str:
    fewest, most = figures["tokens"].values()
    tokens = "one token" if most == 1 else f"{most} tokens" if fewest == most else f"{fewest} to {most} tokens"
    return f'{figures["n"]:,} numbers from "{figures["first"]}" to "{figures["last"]}", of {tokens} each, {where}.'


def _sheet(figures: Row, rows: Sequence[Row], notes: list[str]) -> Sheet:
    """Return the table with a line for each layer, which holds that layer's rows by their period."""

    def marked(key: str, places: int, test: str, row: Row) -> str:
        return fixed(row.get(key), places) + (" " if not row.get(test) else "~" if row[f"{test}_by_divisor"] else "*")

    by_layer = groupby(rows, key=lambda row: row["layer"])
    lines = [{"layer": layer, **{str(row["period"]): row for row in own}} for layer, own in by_layer]
    for name in list(BASELINES)[: 1 + (figures["tokens"]["most"] > 1)]:
        kappas = {period: {"kappa": kappa} for period, kappa in figures["baselines"][name].items()}
        lines.append({"layer": BASELINES[name], "aside": True, **kappas})
    periods = figures["baselines"]["last_token"]
    columns = [
        Column("layer", "layer"),
        *(Column(f"κ mod {t}", t, partial(marked, "kappa", 1, "geometric")) for t in periods),
        *(Column(f"promin. {t}", t, partial(marked, "prominence", 2, "spectral")) for t in periods),
    ]
    return Sheet.of(lines, columns, notes)


def _notes(options: Options, read: ItemStates, probes: list[EmbeddingProbe], spelt: dict[int, float]) -> list[str]:
    """Return the table's notes. `spelt` has, for each period, the highest κ that the tokens alone give."""
    notes = [
        f"* κ of at least {GEOMETRIC_KAPPA}% (geometric) or prominence of at least {SPECTRAL_PROMINENCE} "
        f"(spectral), with p at most {SIGNIFICANT_P}, corrected for the periods of that layer. ~ The same, but a "
        "divisor of the period explains it.",
        "Layer 0 is the embedding. The lines below the layers are what a probe reads from the identity of a "
        "number's tokens alone, with no model.",
        *read.notes,
    ]
    if given := [period for period, kappa in spelt.items() if kappa >= GEOMETRIC_KAPPA]:
        notes.append(
            f"The spelling alone passes at T = {', '.join(map(str, given))}. There, only what exceeds those lines "
            "and the figures of --untrained is a sign of learning."
        )
    if options.stride != 1 or options.decimals:
        step = f"{options.stride / 10**options.decimals:g}"
        notes.append(f"A period counts steps of {step}: the probe reads a number's place in the list, mod T.")
    if options.start * (options.start + options.stride * (len(read.items) - 1)) < 0:
        notes.append("The numbers cross 0, where the last digit stops giving the class: -3 is 7 mod 10.")
    if any(at.kappa is None for at in probes[0].periods.values()):
        notes.append(f"{MISSING} stands where the numbers span too few cycles. Raise --count.")
    return notes + shared_notes("Layer", {layer: probe.notes for layer, probe in enumerate(probes)})


def _figure(rows: Sequence[Row], probes: list[EmbeddingProbe], spelt: dict[int, float]) -> Figure:
    figure = new_figure(2.1)
    left, right = figure.subplots(1, 2, width_ratios=(1, 1.3))
    for index, period in enumerate(reversed(spelt)):
        every, ink = [row for row in rows if row["period"] == period], colour(index)
        kappa, low, high = np.array([(row["kappa"], row["kappa_low"], row["kappa_high"]) for row in every], float).T
        left.plot(kappa, color=ink, marker="o", markersize=2.5, linewidth=1.1, label=f"T = {period}")
        left.fill_between(range(len(every)), low, high, color=ink, alpha=0.15, linewidth=0)
        left.axhline(spelt[period], color=ink, linestyle=":", linewidth=1)
    left.set_ylim(top=104)
    style_axes(left, "κ of n mod T, %", "layer")
    _draw_spectra(right, probes)
    for axis in (left.xaxis, right.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, *left.get_legend_handles_labels())
    return figure


def _draw_spectra(axes: Axes, probes: list[EmbeddingProbe]) -> None:
    spectra = np.array([over_median(np.array(probe.spectrum)) for probe in probes])
    # A peak is one frequency wide, and would fall between the pixels.
    spectra = maximum_filter1d(spectra, 1 + 2 * (spectra.shape[1] // 250), axis=1).clip(1, 100)
    half = 0.5 / probes[0].n
    extent = (half, half * (2 * spectra.shape[1] + 1), -0.5, len(spectra) - 0.5)
    scale = LogNorm(1, max(spectra.max(), 3))
    image = axes.imshow(spectra, "Blues", scale, aspect="auto", interpolation="none", origin="lower", extent=extent)
    style_axes(axes, "‖F(ν)‖ over the layer's median", "frequency ν", "layer", grid=False)
    axes.set_xlim(0, 0.51)
    plain_log_ticks(add_colourbar(image, [axes]).ax.yaxis)
