"""What `helix`, `decode` and `digits` share: each scores a table of the numbers 0..N-1, beside its controls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..core.formatting import fixed, listed, printable
from ..core.terminal import progress
from ..errors import UserError, check_limit, check_range
from ..probes.embeddings import one_blas_thread, spelling_table
from ..probes.estimates import Estimate
from ..probes.table import MIN_ROWS, Table
from ..reports.page import Section
from ..reports.sheets import Line, Sheet
from ..reports.style import COLUMN_WIDTH, add_legend, colour, new_figure, style_axes
from ..sources.subjects.subject import Subject
from .intervals import draw_band, value_of, with_interval
from .layer_choice import EMBEDDING, Layer, LayerChoice, layer_key
from .layers.analysis import COUNT, number_states
from .layers.options import Options as LayersOptions
from .result import Result

MOST_NUMBERS = 4000
TOKENS = "tokens alone"

Scores = TypeVar("Scores")
Columns = Mapping[str, Estimate | None]


@dataclass(frozen=True)
class NumberOptions(LayerChoice):
    """Which numbers are probed.

    Args:
        count: Probe the numbers below this one. By default at most 1000, or for the helix 100.
    """

    count: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--count", self.count, MIN_ROWS)
        check_limit("--count", self.count, MOST_NUMBERS)


@dataclass(frozen=True)
class NumberProbe(Generic[Scores]):
    """A probe of a table, and how its scores are shown."""

    title: str
    unit: str
    measure: Callable[[Table, Any], Scores]
    """Takes the table and the options, and returns a dataclass."""
    columns: Callable[[Scores], Columns]
    """The scores to show, the main one first. Each is a share, and is printed in percent."""
    notes: Callable[[Sequence[Scores]], list[str]]
    usual_count: int = COUNT

    def on_embeddings(self, embeddings: ArrayLike, options: NumberOptions) -> Result:
        """Probe [N, d] embeddings, whose row n is the number n."""
        rows = np.asarray(embeddings)[: options.count or self.usual_count]
        if len(rows) < (wanted := options.count or MIN_ROWS):
            lower = "Lower --count, or read" if len(rows) >= MIN_ROWS else "Read"
            raise UserError(
                f"Only {len(rows)} numbers have an embedding, and {wanted} are needed. "
                f"{lower} a model's hidden states with --layers all."
            )
        return self._result({EMBEDDING: Table.of(rows)}, options, "", [])

    def on_subject(self, subject: Subject, options: NumberOptions) -> Result:
        if not options.layers:
            return self.on_embeddings(subject.number_embeddings, options)
        layers = options.layers_of(subject)
        read = number_states(subject, LayersOptions(count=options.count, template=options.template), self.usual_count)
        tables: dict[Layer, Table] = {at: Table.of(read.states[:, at, : subject.widths[at]]) for at in layers}
        notes = ["Layer 0 is what the first block reads. Compare with --untrained.", *read.notes]
        if (spelling := spelling_table(read.spellings)).size:
            tables[TOKENS] = Table.of(spelling)
            notes.append(f"Numbers share tokens. `{TOKENS}` is what their ids give away, with no model.")
        sentences = listed(f'"{template}"' for template in read.templates)
        return self._result(tables, options, printable(f" in {sentences}, read at their last token"), notes)

    def _result(self, tables: Mapping[Layer, Table], options: NumberOptions, where: str, notes: list[str]) -> Result:
        scores: dict[Layer, Any] = {}
        with one_blas_thread(), progress(self.title, len(tables)) as advance:
            for layer, table in tables.items():
                scores[layer] = self.measure(table, options)
                advance()
        columns = {layer: self.columns(found) for layer, found in scores.items()}
        values = {layer: {name: value_of(each) for name, each in own.items()} for layer, own in columns.items()}
        tokens = scores.pop(TOKENS, None)
        text = f"The numbers 0 to {len(table) - 1}{where}. {self.unit} in percent, in 10-fold cross-validation."
        return Result(
            figures={
                "n": len(table),
                "layers": [{"layer": layer, **asdict(found)} for layer, found in scores.items()],
                "tokens_alone": tokens and asdict(tokens),
            },
            tables=[Section(self.title, text, _sheet(columns, [*self.notes([*scores.values()]), *notes]))],
            draw=lambda: [Section(f"{self.title}, beside its controls", picture=_figure(columns, self.unit))],
            metrics={f"{layer_key(layer)}/{name}": value for layer in scores for name, value in values[layer].items()},
            rows=[{"layer": layer, **own} for layer, own in values.items()],
            index=("layer",),
        )


def _titles(columns: Mapping[Layer, Columns]) -> dict[str, str]:
    return {name: name.replace("_", " ") for name in next(iter(columns.values()))}


def _sheet(columns: Mapping[Layer, Columns], notes: list[str]) -> Sheet:
    lines = []
    for layer, own in columns.items():
        main, *others = own.values()
        cells = [with_interval(main, 1, 100), *(fixed(100 * each.value if each else None) for each in others)]
        lines.append(Line([str(layer), *cells], aside=layer == TOKENS))
    interval = "Brackets hold a 95% interval over the numbers. `shuffled` is the same probe with their order shuffled."
    return Sheet(["layer", *_titles(columns).values()], lines, [interval, *notes])


def _figure(columns: Mapping[Layer, Columns], unit: str) -> Figure:
    """Draw each score against the layer, or for one table as a bar."""
    figure, titles = new_figure(2, COLUMN_WIDTH), _titles(columns)
    axes = figure.subplots()
    if len(layers := [layer for layer in columns if isinstance(layer, int)]) > 1:
        for index, (name, title) in enumerate(titles.items()):
            draw_band(axes, layers, [columns[layer][name] for layer in layers], colour(index), title)
        style_axes(axes, unit, "layer")
        add_legend(figure, *axes.get_legend_handles_labels())
    else:
        values = np.array([*map(value_of, next(iter(columns.values())).values())], float)
        axes.barh([*titles.values()], values, color=[*map(colour, range(len(titles)))])
        axes.invert_yaxis()
        style_axes(axes, unit, grid=False)
    return figure
