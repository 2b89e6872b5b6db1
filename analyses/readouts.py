"""What `helix`, `decode` and `digits` share: each scores a table of the numbers 0..N-1, beside its controls.

The table is the embeddings, or with --layers the hidden states of some layers. `list` has that choice too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..core.terminal import tracked
from ..errors import UserError, check_limit, check_range
from ..probes.embeddings import one_blas_thread, spelling_table
from ..probes.estimates import Estimate
from ..probes.table import MIN_ROWS, Table
from ..reports.page import Section
from ..reports.sheets import Column, Row, Sheet, decimals, with_interval
from ..reports.style import COLUMN_WIDTH, add_legend, colour, draw_band, new_figure, style_axes
from ..sources.subjects.subject import Subject
from .layers import COUNT, number_states
from .layers import Options as LayersOptions
from .result import Result
from .sentences import read_templates

MOST_NUMBERS = 4000
TOKENS = "tokens alone"
SUFFIXES = {"value": "", "low": "_low", "high": "_high"}
INTERVALS = "Brackets hold a 95% interval over the numbers. `shuffled` is the same probe with their order shuffled."
EMBEDDING = "embedding"
"""What stands in a result's `layer` when the table itself was read."""

Scores = TypeVar("Scores")
Columns = Mapping[str, Estimate | None]
Layer = int | str


def metrics_by_layer(rows: Sequence[Row], names: Sequence[str]) -> dict[str, float | None]:
    """Return these values of each row, with keys such as `layer3/helix` and `embedding/helix`."""
    layers = (EMBEDDING if row["layer"] == EMBEDDING else f"layer{row['layer']}" for row in rows)
    return {f"{layer}/{name}": row[name] for layer, row in zip(layers, rows, strict=True) for name in names}


@dataclass(frozen=True)
class LayerChoice:
    """Where the vectors are read.

    Args:
        layers: Read the hidden states of these layers in a sentence, such as 0,6,12 or all, and not the embeddings.
        template: With --layers, a sentence with {n} where the number or word goes. The states of several are averaged.
        seed: The seed of whatever is drawn at random.
    """

    layers: tuple[str, ...] = ()
    template: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if self._words not in ([], ["all"]) and not all(word.isdecimal() and len(word) < 10 for word in self._words):
            raise UserError(f"--layers takes all, or numbers such as 0,6,12, and not {','.join(self.layers)!r}.")
        if read_templates(self.template) and not self.layers:
            raise UserError("--template is for hidden states. Add --layers all, or leave it out.")
        check_range("--seed", self.seed, 0, 2**32 - 1)

    def layers_of(self, subject: Subject) -> list[int]:
        layers = [*range(subject.depth + 1)] if self._words == ["all"] else sorted({*map(int, self._words)})
        if layers[-1] > subject.depth:
            raise UserError(f"{subject.name} has the layers 0 to {subject.depth}. Leave {layers[-1]} out of --layers.")
        return layers

    @property
    def _words(self) -> list[str]:
        return [word.strip() for text in self.layers for word in text.split(",")]


@dataclass(frozen=True)
class NumberOptions(LayerChoice):
    """Which numbers are probed.

    Args:
        count: Probe the numbers below this one. By default at most 1000. For the helix it is 100, or the square of a
            base above 10.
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
    measure: Callable[[Table, Any, int], Scores]
    """Takes the table, the options and the numbers' base, and returns a dataclass."""
    columns: Callable[[Scores], Columns]
    """The scores to show, the main one first. Each is a share, and is printed in percent."""
    notes: Callable[[Sequence[Scores]], list[str]]
    usual_count: Callable[[int], int] = lambda _: COUNT
    """Takes the base."""

    def on_embeddings(self, embeddings: ArrayLike, options: NumberOptions, base: int = 10) -> Result:
        """Probe [N, d] embeddings, whose row n is the number n."""
        rows = np.asarray(embeddings)[: options.count or self.usual_count(base)]
        if len(rows) < (wanted := options.count or MIN_ROWS):
            lower = "Lower --count, or read" if len(rows) >= MIN_ROWS else "Read"
            raise UserError(
                f"Only {len(rows)} numbers have an embedding, and {wanted} are needed. "
                f"{lower} a model's hidden states with --layers all."
            )
        return self._result({EMBEDDING: Table.of(rows)}, options, base, "", [])

    def on_subject(self, subject: Subject, options: NumberOptions) -> Result:
        if not options.layers:
            return self.on_embeddings(subject.number_embeddings, options, subject.base)
        layers = options.layers_of(subject)
        numbers = LayersOptions(count=options.count, template=options.template)
        read = number_states(subject, numbers, self.usual_count(subject.base))
        tables: dict[Layer, Table] = {at: Table.of(read.layers[at]) for at in layers}
        notes = ["Layer 0 is what the first block reads. Compare with --untrained.", *read.notes]
        if (spelling := spelling_table(read.spellings)).size:
            tables[TOKENS] = Table.of(spelling)
            notes.append(f"Numbers share tokens. `{TOKENS}` is what their ids give away, with no model.")
        return self._result(tables, options, subject.base, f" {read.where}", notes)

    def _result(
        self, tables: Mapping[Layer, Table], options: NumberOptions, base: int, where: str, notes: list[str]
    ) -> Result:
        with one_blas_thread():
            scores: dict[Layer, Any] = {
                at: self.measure(tables[at], options, base) for at in tracked(self.title, tables)
            }
        estimates = {layer: self.columns(found) for layer, found in scores.items()}
        rows = [_row(layer, own) for layer, own in estimates.items()]
        first = next(iter(tables))
        n, names = len(tables[first]), list(estimates[first])
        tokens = scores.pop(TOKENS, None)
        text = f"The numbers 0 to {n - 1}{where}. {self.unit} in percent, in 10-fold cross-validation."
        sheet = _sheet(rows, names, [INTERVALS, *self.notes([*scores.values()]), *notes])
        layers = [row for row in rows if row["layer"] != TOKENS]
        return Result(
            figures={
                "n": n,
                "layers": [{"layer": layer, **asdict(found)} for layer, found in scores.items()],
                "tokens_alone": tokens and asdict(tokens),
            },
            tables=[Section(self.title, text, sheet)],
            draw=lambda: [Section(f"{self.title}, beside its controls", picture=_figure(layers, names, self.unit))],
            metrics=metrics_by_layer(layers, names),
            rows=rows,
            index=("layer",),
        )


def _row(layer: Layer, estimates: Columns) -> Row:
    """Return a row with each score as NAME, and the ends of its interval as NAME_low and NAME_high."""
    parts = ((name + suffix, each, part) for name, each in estimates.items() for part, suffix in SUFFIXES.items())
    return {"layer": layer, **{key: each and getattr(each, part) for key, each, part in parts}}


def _estimate(name: str, row: Row) -> Row | None:
    return None if row[name] is None else {part: row[name + suffix] for part, suffix in SUFFIXES.items()}


def _sheet(rows: Sequence[Row], names: Sequence[str], notes: list[str]) -> Sheet:
    main, *others = names
    columns = [
        Column("layer", "layer"),
        Column(_title(main), partial(_estimate, main), with_interval(1, scale=100)),
        *(Column(_title(name), name, decimals(1, scale=100)) for name in others),
    ]
    return Sheet.of(({**row, "aside": row["layer"] == TOKENS} for row in rows), columns, notes)


def _figure(rows: Sequence[Row], names: Sequence[str], unit: str) -> Figure:
    """Draw each score against the layer, or for one table as a bar."""
    figure = new_figure(2, COLUMN_WIDTH)
    axes = figure.subplots()
    if len(layers := [row["layer"] for row in rows]) > 1:
        for index, name in enumerate(names):
            draw_band(axes, layers, [_estimate(name, row) for row in rows], colour(index), _title(name))
        style_axes(axes, unit, "layer")
        add_legend(figure, *axes.get_legend_handles_labels())
    else:
        values = np.array([rows[0][name] for name in names], float)
        axes.barh([*map(_title, names)], values, color=[*map(colour, range(len(names)))])
        axes.invert_yaxis()
        style_axes(axes, unit, grid=False)
    return figure


def _title(name: str) -> str:
    return name.replace("_", " ")
