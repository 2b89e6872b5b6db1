"""Whether a number's states scatter more as it grows (Cacioli's study of scalar variability).

Each magnitude is read in several sentences, and α is the slope of the log of its spread on log n, at every layer.
Animals have α near 1. Also the link to corpus frequency, and whether the magnitudes lie on a logarithmic line.
docs/analyses.md has the definitions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from ..core.formatting import count
from ..core.plugins import analysis
from ..data.addition import AdditionTask
from ..data.store import Store, count_numbers
from ..errors import UserError, check_range
from ..probes.variability import GEOMETRIES, MEASURES, OUTLIER_FACTOR, SCALAR_RANGE, measure_variability
from ..reports.page import Section
from ..reports.sheets import Column, Row, Sheet, decimals, value_at, with_interval
from ..reports.style import QUIET, RULE, add_legend, colour, draw_band, new_figure, plain_log_ticks, style_axes
from ..sources.subjects.subject import Subject
from .result import Result, metrics_of
from .sentences import SLOT, Template, read_templates

MAGNITUDES = (*range(1, 11), 15, *range(20, 101, 10), 150, 200, 300, 500, 700, 1000)
FEWEST_MAGNITUDES = 5
MOST_MAGNITUDES = 100  # each resample weighs every pair of them
LARGEST = 10**15
# A small vocabulary has these common words too. A causal model sees only what comes before the number.
SENTENCES = (
    "The number is {n}.",
    "They said it was {n}.",
    "The total came to {n}.",
    "This figure was later {n}.",
    "It has a value of {n}.",
)
# In float32, error piles up through the layers to many times that of one rounding.
LEAST_ERROR = 1e-5

NAMES = {"eucl": "V_eucl", "residual": "V_residual", "proj": "V_proj", "off_axis": "V_off_axis"}
LEGEND = {"eucl": "Euclidean V", "residual": "residual V", "proj": "on-axis V", "off_axis": "off-axis V"}
DISTANCES = {"linear": "|Δn|", "log": "|Δ log n|", "sqrt": "|Δ √n|"}
ALPHAS = {name: f"scaling.{name}.alpha.value" for name in MEASURES}
FITS = {name: f"geometry.{name}.r" for name in GEOMETRIES}
ROW_KEYS = {f"alpha_{name}": key for name, key in ALPHAS.items()} | {f"r_{name}": key for name, key in FITS.items()}
METRICS = {f"alpha/{name}": key for name, key in ALPHAS.items()} | {f"geometry/{n}": key for n, key in FITS.items()}

ALPHA_COLUMNS = (
    Column("measure", "name"),
    Column("least squares", "alpha", with_interval(3)),
    Column("Theil-Sen", "alpha_theil_sen", with_interval(3)),
    Column("ρ with depth", "depth_rho", decimals(2)),
)
FREQUENCY_COLUMNS = (
    Column("measure", "name"),
    Column("Spearman's ρ", "frequency_rho", with_interval(2)),
    Column("partial ρ", "frequency_rho_given_magnitude", with_interval(2)),
)
GEOMETRY_COLUMNS = (
    Column("distance", "name"),
    Column("r", "test.r", decimals(3)),
    Column("Mantel p", "test.p", decimals(4)),
)
LAYER_COLUMNS = (
    Column("layer", "layer"),
    *(Column(f"α {name}", f"alpha_{name}", decimals(3)) for name in MEASURES),
    *(Column(f"r {name}", f"r_{name}", decimals(2)) for name in GEOMETRIES),
)


@dataclass(frozen=True)
class Options:
    """Which numbers are read, and where.

    Args:
        template: A sentence with {n} for the number. Give two or more, in place of our five.
        templates: A file of such sentences, one to a line.
        magnitudes: The numbers. By default 26 from 1 to 1000, as far as an arithmetic run has them.
        corpus: A store from `numscope prepare`, in which to count the numbers. By default a run's own.
        seed: The seed of the bootstrap and the Mantel test.
    """

    template: tuple[str, ...] = ()
    templates: Path | None = None
    magnitudes: tuple[int, ...] = ()
    corpus: Path | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.magnitudes and not FEWEST_MAGNITUDES <= len(set(self.magnitudes)) <= MOST_MAGNITUDES:
            raise UserError(f"--magnitudes needs {FEWEST_MAGNITUDES} to {MOST_MAGNITUDES} different numbers.")
        for magnitude in self.magnitudes:
            check_range("--magnitudes", magnitude, 1, LARGEST)
        check_range("--seed", self.seed, 0)
        if self.template or self.templates:
            _check_sentences(self.given_sentences())
        if self.corpus:
            Store.open(self.corpus)

    def given_sentences(self) -> list[str]:
        return [template.text for template in read_templates(self.template, self.templates)]


@analysis("variability")
def analyse(subject: Subject, options: Options) -> Result:
    sentences, magnitudes, notes = _stimuli(subject, options)
    try:
        read = [Template(sentence).encode(subject, str(n)) for n in magnitudes for sentence in sentences]
    except UserError as error:
        raise UserError(f"{error}\nOthers can be given with --template and --magnitudes.") from None
    prompts, positions = [each.prompt for each in read], [each.place for each in read]
    store = Store.open(options.corpus) if options.corpus else subject.store
    counts, tokens = count_numbers(store, magnitudes) if store else (None, None)
    if len({each.spelling[-1] for each in read}) < 0.75 * len(magnitudes):
        notes.append("Many magnitudes end in the same token, so the first layers hardly tell them apart.")
    if len(set(positions[:: len(sentences)])) > 1:
        notes.append("The magnitudes differ in their count of tokens, which alone can give a slope or a geometry.")
    if 0 in positions:
        notes.append("A number is a prompt's very first token, whose state can dwarf the others. Put a word before it.")

    states = subject.states(prompts, positions).reshape(len(magnitudes), len(sentences), subject.depth + 1, -1)
    precision = max(subject.network.rounding, LEAST_ERROR)
    found = measure_variability(np.moveaxis(states, 2, 0), magnitudes, counts, precision, options.seed)
    figures: dict[str, Any] = {
        "sentences": sentences,
        "magnitudes": magnitudes,
        "corpus": str(store.path) if store else None,
        "corpus_tokens": tokens,
        "counts": counts,
        "notes": notes,
        **asdict(found),
        "best_geometry": found.upper_half.best_geometry,
    }
    rows = [
        {"layer": number, **{name: value_at(layer, key) for name, key in ROW_KEYS.items()}}
        for number, layer in enumerate(figures["layers"])
    ]
    metrics = metrics_of([figures["upper_half"]], METRICS)
    return Result(figures, _tables(figures, rows), partial(_pictures, figures, rows), metrics, rows, ["layer"])


def _stimuli(subject: Subject, options: Options) -> tuple[list[str], list[int], list[str]]:
    """Return the sentences, the magnitudes, and notes on how they were adapted."""
    given, magnitudes = options.given_sentences(), sorted(set(options.magnitudes or MAGNITUDES))
    if not isinstance(task := subject.task, AdditionTask):
        if task and not subject.store:
            raise UserError(f"{subject.name} reads no sentences. Give a run on text or addition, or a hub model.")
        return given or list(SENTENCES), magnitudes, []
    config, notes = task.config, []
    bound = config.base**config.digits
    if not options.magnitudes and magnitudes[-1] >= bound:
        magnitudes = [n for n in magnitudes if n < bound]
        notes.append(f"This run's operands end at {bound - 1}, so {len(magnitudes)} of the 26 magnitudes are used.")
    if len(magnitudes) < FEWEST_MAGNITUDES:
        raise UserError(f"A run on {config.in_words()} has under {FEWEST_MAGNITUDES} magnitudes. Give another run.")
    if not given:
        # All as long as the largest magnitude, so that the number's position is the same in each.
        top = min(bound, config.base ** max(config.min_digits, len(np.base_repr(magnitudes[-1], config.base))))
        firsts = dict.fromkeys(int(top * share) for share in (0.2371, 0.3846, 0.5193, 0.6528, 0.8764))
        given = [f"{first}{task.sign}{SLOT}=" for first in firsts]
        notes.append("This run spells no sentence, so the number is read as the second operand of five problems.")
    return given, magnitudes, notes


def _check_sentences(sentences: list[str]) -> None:
    if len({sentence.partition(SLOT)[0] for sentence in sentences}) < max(2, len(sentences)):
        raise UserError(
            "A spread needs at least 2 sentences, and no two may be alike up to the number, since a causal model "
            "reads no further. Give sentences that begin differently."
        )


def _tables(figures: Row, rows: Sequence[Row]) -> list[Section]:
    top, best = figures["upper_half"], figures["best_geometry"]
    first, last = figures["upper_layers"][0], figures["upper_layers"][-1]
    where = f"mean of layers {first} to {last}" if last > first else f"layer {last}"
    measures = [
        {"name": NAMES[name], **top["scaling"][name], "depth_rho": figures["depth_rho"][name]} for name in MEASURES
    ]
    geometries = [{"name": DISTANCES[name], "test": test} for name, test in top["geometry"].items()]
    fit = f"{DISTANCES[best]} fits best." if best else "The highest r could be chance, among three."
    about_p = f"{fit} p is against shuffling, not against the other two."
    about_layers = "Layer 0 is the embedding. Where V is 0 up to rounding, α is undefined."
    return [
        Section(f"α in V ∝ n^α, {where}", sheet=Sheet.of(measures, ALPHA_COLUMNS, _alpha_notes(figures))),
        _frequency_section(f"V and corpus frequency, {where}", figures, measures),
        Section(f"Geometry of the centroids, {where}", sheet=Sheet.of(geometries, GEOMETRY_COLUMNS, [about_p])),
        Section("α and geometry by layer", sheet=Sheet.of(rows, LAYER_COLUMNS, [about_layers])),
    ]


def _alpha_notes(figures: Row) -> Iterator[str]:
    top, sentences, (least, most) = figures["upper_half"], figures["sentences"], SCALAR_RANGE
    alphas = {NAMES[name]: value_at(top, key) for name, key in ALPHAS.items()}
    scalar = ", ".join(name for name, alpha in alphas.items() if alpha is not None and least <= alpha <= most)
    yield (
        f"Scalar variability is α from {least} to {most}: here, {scalar or 'no measure'}. "
        f"On-axis α (V_proj) less off-axis α is {with_interval(3)(top['on_minus_off_axis'])}."
    )
    yield (
        f"The 95% intervals resample the {len(figures['magnitudes'])} magnitudes. Other sentences than these can give "
        f"another α: {' | '.join(sentences[:5])}{' | ...' if len(sentences) > 5 else ''}"
    )
    upper = [figures["layers"][layer] for layer in figures["upper_layers"]]
    for name in MEASURES:
        fitted = [layer for layer in upper if layer["scaling"][name]["alpha"]]
        if len(fitted) < len(upper):
            yield f"{NAMES[name]} is 0 in {len(upper) - len(fitted)} of these layers, which have no α."
        if dropped := sorted({n for layer in fitted for n in layer["dropped"][name]}):
            yield (
                f"{NAMES[name]} leaves out n = {', '.join(map(str, dropped))} in some of these layers, "
                f"for being 0 or over {OUTLIER_FACTOR} times the median."
            )
    yield from figures["notes"]


def _frequency_section(title: str, figures: Row, measures: Sequence[Row]) -> Section:
    if (counts := figures["counts"]) is None:
        return Section(title, "There is no corpus to count the numbers in. Name a store with --corpus.")
    note = (
        f"The magnitudes stand {min(counts):,} to {max(counts):,} times in {count(figures['corpus_tokens'])} tokens "
        f"of {figures['corpus']}. Small numbers are the frequent ones, so the partial ρ holds n fixed."
    )
    return Section(title, sheet=Sheet.of(measures, FREQUENCY_COLUMNS, [note]))


def _pictures(figures: Row, rows: Sequence[Row]) -> list[Section]:
    figure = new_figure(2)
    spread, slopes, geometry = figure.subplots(1, 3)
    layers, upper = range(len(rows)), figures["upper_layers"]
    shown = upper[len(upper) // 2]
    spreads = figures["layers"][shown]["v"]
    for index, name in enumerate(MEASURES):
        v = np.array(spreads[name])
        spread.plot(np.array(figures["magnitudes"])[v > 0], v[v > 0], "o", color=colour(index), markersize=2.5)
        alphas = [layer["scaling"][name]["alpha"] for layer in figures["layers"]]
        draw_band(slopes, layers, alphas, colour(index), LEGEND[name])
    if any(map(any, spreads.values())):
        spread.set(xscale="log", yscale="log")
        plain_log_ticks(spread.xaxis)
        plain_log_ticks(spread.yaxis)
    for index, (name, label) in enumerate(DISTANCES.items(), start=len(MEASURES)):
        fits = np.array([row[f"r_{name}"] for row in rows], float)
        geometry.plot(layers, fits, "o-", color=colour(index), label=label, linewidth=1.1, markersize=2.5)
    geometry.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    for axes in (slopes, geometry):
        axes.axhline(0, color=QUIET, linewidth=0.8)
        axes.axvspan(upper[0] - 0.5, layers[-1] + 0.5, color=RULE, alpha=0.4, linewidth=0, zorder=0)
    style_axes(spread, f"V at layer {shown}", "magnitude n")
    style_axes(slopes, "α, with its 95% interval", "layer (shaded: the upper half)")
    style_axes(geometry, "r of the centroids' distances", "layer")
    handles = [handle for axes in (slopes, geometry) for handle in axes.get_legend_handles_labels()[0]]
    add_legend(figure, handles, [str(handle.get_label()) for handle in handles])
    return [Section("Spread, α and geometry", picture=figure)]
