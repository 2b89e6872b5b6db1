"""Do two models learn the same number embeddings? Square matrices of the measures in `probes/similarity.py`.

A *line* of a matrix is one source, or in a report the seeds of one condition. A cell is the mean over the pairs of
their tables that began independently. So on the diagonal, a condition's seeds meet one another: that is its ceiling.
"""

import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from ..core.formatting import fixed, listed, printable, strict_json
from ..core.terminal import progress, tracked
from ..errors import UserError
from ..experiment.identity import EMBEDDINGS, PARENT, embeddings_checksum, initial_embeddings
from ..experiment.run import Run, State
from ..probes.embeddings import one_blas_thread
from ..probes.similarity import Likeness, Pairs, candidates, compare, periodic_kernel
from ..probes.table import Floats, Table
from ..reports import style
from ..reports.curves import Curve, Panel, curves_figure
from ..reports.page import Page, Section
from ..reports.sheets import Column, Row, Sheet, decimals, to_csv
from ..sources.loading import Source, array_source, open_sources, run_source
from ..sources.options import SourceOptions
from .result import Result

if TYPE_CHECKING:
    import pandas as pd

Conditions = Sequence[tuple[str, Sequence[Run]]]
"""The label and the runs of each."""

MEASURES = [each.name for each in fields(Likeness)]
# Time grows with the square of each of these. A figure has room for the values of so many lines, too.
MOST_CONDITIONS, MOST_SEEDS, MOST_NUMBERS = 24, 5, 2000
# A source with fewer numbers is left out, if two others have so many. It would blur every other pair.
ENOUGH_NUMBERS = 100
MOST_STEPS, MOST_REFERENCES = 8, 2
SIGNIFICANT = 0.05

TITLE, TRAINING = "Do they learn the same embeddings?", "Similarity over training"
SHARED = "† began with the same embeddings, as runs of one seed do. That alone makes them alike, so they have no p."
MATRIX = (
    "Periodic CKA is 1 for a rotated copy, and about 0 for tables that share only magnitude or periods of 20 or more. "
    f"A white cell has p over {SIGNIFICANT}. A line with several seeds has their similarity to one another on "
    "the diagonal, as its ceiling. The tree joins the most alike first."
)
COURSE = "Each run's saved embeddings against the others' last ones. A band is the range over seeds."
COLUMNS = [
    Column("similarity", "name"),
    Column("seeds", "ceiling", decimals(2), optional=True, note="seeds: periodic CKA among its seeds, the ceiling."),
    Column("floor", "floor", decimals(2), optional=True, note="floor: periodic CKA with the frequency baseline."),
    Column("nearest", "nearest", optional=True, note="nearest: the line that is most like it, by periodic CKA."),
    Column("periodic", "cka_periodic", decimals(2), optional=True),
    Column("p", "p", decimals(3), optional=True),
    Column("CKA", "cka", decimals(2), optional=True),
    Column("retrieval", "retrieval", decimals(2), optional=True),
]


@dataclass(frozen=True, eq=False)
class Line:
    name: str
    sources: Sequence[Source]

    @property
    def numbers(self) -> int:
        return min(len(source.embeddings) for source in self.sources)


class NothingToCompare(UserError):
    """Too few tables can be compared, or too many conditions were given."""


@dataclass(frozen=True, eq=False, repr=False)
class Similarity:
    """The matrices [lines, lines], in the order of `names`. docs/similarity.md defines them."""

    lines: Sequence[Line]
    numbers: int
    """The numbers from 0 to one below this were compared."""
    cka: Floats
    cka_periodic: Floats
    retrieval: Floats
    p: Floats
    """NaN where `shared_seed` is true."""
    shared_seed: NDArray[np.bool_]
    """Whether every pair of the two lines' tables began with the same embeddings, as a table and itself did."""
    notes: Sequence[str]
    _pairs: Mapping[tuple[int, int], Pairs]
    """The tables that each cell compares, by their places in the two lines."""

    def __repr__(self) -> str:
        return f"similarity over the numbers 0 to {self.numbers - 1}\n{self.to_frame()}"

    @property
    def names(self) -> list[str]:
        return [line.name for line in self.lines]

    @property
    def ceiling(self) -> Floats:
        """Each line's periodic CKA among its own seeds, or NaN if it has only one."""
        return np.where(self.shared_seed.diagonal(), np.nan, self.cka_periodic.diagonal())

    @property
    def floor(self) -> Floats:
        """Each line's highest periodic CKA with another that is a frequency baseline, or NaN if there is none."""
        is_floor = np.array([line.sources[0].config.get("baseline.method") == "frequency" for line in self.lines])
        return np.fmax.reduce(np.where(is_floor & ~is_floor[:, None], self.cka_periodic, np.nan), axis=1)

    @cached_property
    def tree(self) -> dict[str, Any]:
        """The `leaves` of average linkage by periodic CKA, and the coordinates of its branches."""
        if len(self.lines) == 1:
            return {"leaves": [0], "icoord": [], "dcoord": []}
        distances = squareform(1 - self.cka_periodic, checks=False)
        return hierarchy.dendrogram(hierarchy.linkage(distances, "average", optimal_ordering=True), no_plot=True)

    @property
    def order(self) -> list[int]:
        """The lines' indices in the order of the clustering tree."""
        return self.tree["leaves"]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints under the key `similarity`."""
        keys = ("names", "numbers", *MEASURES, "shared_seed", "ceiling", "floor", "order", "notes")
        training = [row for logs in self._courses.values() for log in logs for row in log]
        return json.loads(strict_json({key: getattr(self, key) for key in keys} | {"training": training}))

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each pair of lines, and for each line that has several seeds."""
        return Result({}, [], rows=self.rows(), index=("first", "second")).to_frame()

    def figure(self) -> Figure:
        """Return the matrix of periodic CKA, ordered by its clustering tree."""
        return _matrix_figure(self)

    def figures(self) -> dict[str, Figure]:
        """Return the matrix, and the curves over training if some run has them, by the names of their files."""
        curves = self._training_figure()
        return {"similarity": self.figure(), **({"similarity-training": curves} if curves else {})}

    def _cell(self, i: int, j: int) -> Row:
        values = {name: float(getattr(self, name)[i, j]) for name in MEASURES}
        return values | ({"p": None} if self.shared_seed[i, j] else {})

    def rows(self) -> list[Row]:
        cells = itertools.combinations_with_replacement(range(len(self.lines)), 2)
        return [
            {"first": self.names[i], "second": self.names[j], "numbers": self.numbers, **self._cell(i, j)}
            | {"pairs": len(self._pairs[i, j]), "shared_seed": bool(self.shared_seed[i, j])}
            for i, j in cells
            if i != j or not self.shared_seed[i, j]
        ]

    def sheet(self) -> Sheet:
        """Return each line with the one that is most like it."""
        rows, number = [], {line: place for place, line in enumerate(self.order, 1)}
        for i in self.order:
            row = {"name": f"{number[i]}. {self.names[i]}", "ceiling": self.ceiling[i], "floor": self.floor[i]}
            if others := [j for j in self.order if j != i]:
                j = max(others, key=lambda j: self.cka_periodic[i, j])
                row |= {"nearest": f"{number[j]}{'†' if self.shared_seed[i, j] else ''}", **self._cell(i, j)}
            rows.append(row)
        scope = f"Over the numbers 0 to {self.numbers - 1}. Retrieval by chance is {1 / candidates(self.numbers):.2f}."
        shared = [SHARED] if np.triu(self.shared_seed, 1).any() else []
        return Sheet.of(rows, COLUMNS, [scope, *self.notes, *shared])

    @cached_property
    def _references(self) -> list[int]:
        """The lines that runs are followed against: pretrained models first, and then those most like all others."""
        centrality = self.cka_periodic.sum(axis=1) - self.cka_periodic.diagonal()
        ranked = sorted(self.order, key=lambda j: (self.lines[j].sources[0].kind != "model", -centrality[j]))
        return ranked[:MOST_REFERENCES]

    @cached_property
    def _courses(self) -> dict[tuple[int, int], list[list[Row]]]:
        """For a line and what it is set against, each run's periodic CKA at some of its saved steps."""

        def kernels(line: int) -> list[Floats]:
            return [periodic_kernel(Table.of(each.embeddings[: self.numbers])) for each in self.lines[line].sources]

        courses: dict[tuple[int, int], list[list[Row]]] = {}
        trained = [i for i, line in enumerate(self.lines) if all(len(_steps(each)) > 1 for each in line.sources)]
        with one_blas_thread():
            references = {j: kernels(j) for j in self._references} if trained else {}
            for i in tracked("Comparing over training", trained):
                last = {j: each for j, each in references.items() if j != i}
                last |= {} if self.shared_seed[i, i] else {i: references.get(i) or kernels(i)}
                for a, source in enumerate(self.lines[i].sources):
                    earlier = list(_earlier_kernels(source, self.numbers))
                    for j in last:
                        if others := [last[j][b] for own, b in self._pairs[i, j] if own == a]:
                            mean = np.mean(others, axis=0)
                            names = {"name": self.names[i], "source": source.name, "against": self.names[j]}
                            log: list[Row] = [names | at | {"cka_periodic": each @ mean} for at, each in earlier]
                            courses.setdefault((i, j), []).append(log)
        return courses

    def _training_figure(self) -> Figure | None:
        firsts = (line.sources[0].history for line in self.lines)
        styles = style.line_styles([run.traits["model"] if run else "" for run in firsts])
        panels: dict[int | None, list[Curve]] = {j: [] for j in (None, *self._references)}
        for (i, j), logs in self._courses.items():
            label = self.names[i] + (" †" if self.shared_seed[i, j] else "")
            panels[None if i == j else j].append(Curve(label, styles[i], "cka_periodic", logs))
        titles = {j: f"Periodic CKA with {'its other seeds' if j is None else self.names[j]}" for j in panels}
        return curves_figure([Panel(titles[j], curves) for j, curves in panels.items()])


def similarity_of(sources: Iterable[Any] | Mapping[str, Any], keywords: Mapping[str, Any]) -> Similarity:
    """Open names, paths, runs and arrays, and compare them. The keys of a mapping are their names."""
    if isinstance(sources, str | os.PathLike):
        raise UserError("Similarity takes two sources or more. Give them in a list.")
    known = [each.name for each in fields(SourceOptions) if each.name != "revisions"]
    for name in sorted(keywords.keys() - known):
        raise UserError(f"Similarity has no option {name!r}. It has {', '.join(known)}.")
    options = SourceOptions(**keywords)
    given = list(sources.values() if isinstance(sources, Mapping) else sources)
    opened = iter(open_sources([os.fspath(each) for each in given if isinstance(each, str | os.PathLike)], options))
    found = [
        next(opened) if isinstance(each, str | os.PathLike) else array_source(each, f"array {i}", options.max_numbers)
        for i, each in enumerate(given)
    ]
    names = sources if isinstance(sources, Mapping) else (source.name for source in found)
    return compare_lines([Line(printable(name), [source]) for name, source in zip(names, found, strict=True)])


def compare_conditions(conditions: Conditions, beside: Sequence[Source]) -> Similarity:
    """Compare a report's finished conditions, and any other sources."""
    finished = [(label, runs) for label, runs in conditions if runs[0].state is State.FINISHED]
    if len(finished) > MOST_CONDITIONS:
        raise NothingToCompare(f"A report compares at most {MOST_CONDITIONS} conditions, and this has {len(finished)}.")
    lines, notes = [], []
    for label, runs in finished:
        sources = []
        for run in runs[:MOST_SEEDS]:
            try:
                sources.append(run_source(run))
            except UserError as error:
                notes.append(f"{run.name} is left out: {'too few numbers.' if run.has_too_few_numbers else error}")
        lines += [Line(label, sources)] if sources else []
    if any(len(runs) > MOST_SEEDS for _, runs in finished):
        notes.append(f"Only the first {MOST_SEEDS} runs of a condition are compared.")
    return compare_lines([*lines, *(Line(source.name, [source]) for source in beside)], notes)


def compare_lines(lines: Sequence[Line], notes: Sequence[str] = ()) -> Similarity:
    notes, ample = [*notes], [line for line in lines if line.numbers >= ENOUGH_NUMBERS]
    if 2 <= len(ample) < len(lines):
        few = listed(line.name for line in lines if line not in ample)
        lines, notes = ample, [*notes, f"Left out, with under {ENOUGH_NUMBERS} numbers: {few}."]
    places = [(i, a) for i, line in enumerate(lines) for a in range(len(line.sources))]
    sources = [lines[i].sources[a] for i, a in places]
    if len(sources) < 2:
        raise NothingToCompare(" ".join(["Similarity takes two finished runs or other sources.", *notes]))
    numbers = min(MOST_NUMBERS, *(line.numbers for line in lines))
    if numbers < min(MOST_NUMBERS, max(line.numbers for line in lines)):
        notes.append(f"There are no more numbers in {listed(line.name for line in lines if line.numbers == numbers)}.")
    runs = (source.history for source in sources)
    notes += [f"{run.name} is {run.state_in_words}." for run in runs if run and run.state is not State.FINISHED]

    pairs, shared = _independent_pairs(lines)
    cells = list(itertools.combinations_with_replacement(range(len(lines)), 2))
    # Within a line, a pair and its reverse are one.
    indices = [
        [(places.index((i, a)), places.index((j, b))) for a, b in pairs[i, j] if i < j or a <= b] for i, j in cells
    ]
    with one_blas_thread(), progress("Comparing embeddings", len(MEASURES) * len(sources)) as advance:
        measured = compare([Table.of(source.embeddings[:numbers]) for source in sources], indices, advance)
    matrices = {name: np.empty(shared.shape) for name in MEASURES}
    for (i, j), likeness in zip(cells, measured, strict=True):
        for name, matrix in matrices.items():
            matrix[i, j] = matrix[j, i] = getattr(likeness, name)
    matrices["p"][shared] = np.nan
    return Similarity(lines, numbers, **matrices, shared_seed=shared, notes=notes, _pairs=pairs)


def _independent_pairs(lines: Sequence[Line]) -> tuple[dict[tuple[int, int], Pairs], NDArray[np.bool_]]:
    """Return the pairs of tables that each cell compares, and which cells had to take some that share an origin."""
    origins = {id(source): _origins(source) for line in lines for source in line.sources}
    checksums = {id(source): embeddings_checksum(source.embeddings) for line in lines for source in line.sources}

    def are_related(first: int, second: int) -> bool:
        is_descendant = checksums[first] in origins[second] or checksums[second] in origins[first]
        return first == second or is_descendant or not origins[first].isdisjoint(origins[second])

    pairs: dict[tuple[int, int], Pairs] = {}
    shared = np.zeros((len(lines), len(lines)), bool)
    for (i, first), (j, second) in itertools.product(enumerate(lines), repeat=2):
        every = list(itertools.product(range(len(first.sources)), range(len(second.sources))))
        independent = [(a, b) for a, b in every if not are_related(id(first.sources[a]), id(second.sources[b]))]
        pairs[i, j] = independent or [(a, b) for a, b in every if i != j or a != b] or every
        shared[i, j] = not independent
    return pairs, shared


def _origins(source: Source) -> set[object]:
    """Return what a table grew from: seeds, checksums of initial embeddings, or a model that has several revisions.

    A branch, and a run that took another's embeddings, have that run's origins too. A baseline's seed draws no weights.
    """
    if source.kind == "model":
        return {source.path.resolve() if source.path else source.name.partition("@")[0]}  # OWNER/MODEL@REVISION
    found: set[object] = {source.config["seed"]} if source.kind == "checkpoint" else set()
    paths = [source.path] if source.path else []
    for path in paths:  # which grows by the ancestors
        run = Run(path if path.is_dir() else path.absolute().parent.parent)  # of a checkpoint or an embeddings file
        with suppress(UserError, OSError):  # it is no run, or is gone
            if not run.is_baseline:
                found |= {run.root_seed, initial_embeddings(run)} - {None}
                paths += {Path(run.config[key]) for key in (EMBEDDINGS, PARENT) if run.config.get(key)} - {*paths}
    return found


def _steps(source: Source) -> list[dict[str, int]]:
    """Return the step and the tokens of a few of a run's saved embeddings, from the first to the last."""
    if not (run := source.history):
        return []
    rows = (row for row in run.rows if "tokens" in row and row["step"] in run.steps)
    saved = [{"step": row["step"], "tokens": row["tokens"]} for row in rows]
    return [saved[index] for index in np.linspace(0, len(saved) - 1, min(MOST_STEPS, len(saved))).round().astype(int)]


def _earlier_kernels(source: Source, numbers: int) -> Iterator[tuple[dict[str, Any], Floats]]:
    assert source.history is not None
    for at in _steps(source):
        with suppress(UserError):  # a damaged file costs one point of a curve
            yield at, periodic_kernel(Table.of(source.history.embeddings(at["step"])[:numbers], numbers))


def with_conditions_compared(result: Result, conditions: Conditions, beside: Sequence[str]) -> Result:
    """Return a report with its similarity. The terminal shows that only if other sources are set `beside` the runs."""
    try:
        similarity = compare_conditions(conditions, open_sources(beside, SourceOptions()))
    except NothingToCompare as reason:
        if beside:
            raise
        sections = [Section(TITLE, str(reason))] if len(conditions) > 1 else []
        return replace(
            result, figures={**result.figures, "similarity": None}, page=_page_with(result, lambda: sections)
        )
    shown = with_similarity(result, similarity)
    return shown if beside else replace(shown, tables=result.tables)


def with_similarity(result: Result, similarity: Similarity) -> Result:
    """Return the result of a probe or a report, with the similarity in its JSON, tables, page and files."""
    sheet, drawn = similarity.sheet(), cache(similarity.figures)

    def sections() -> list[Section]:
        matrix, *curves = drawn().values()
        return [Section(TITLE, MATRIX, sheet, matrix), *(Section(TRAINING, COURSE, picture=each) for each in curves)]

    def files() -> dict[str, str | Figure]:
        return {"similarity.csv": to_csv(similarity.rows()), **drawn()}

    return replace(
        result,
        figures={**result.figures, "similarity": similarity.to_dict()},
        tables=[*result.tables, Section(TITLE, sheet=sheet)],
        page=_page_with(result, sections, files),
        files=lambda: {**result.files(), **files()},
    )


def _page_with(
    result: Result, sections: Callable[[], list[Section]], files: Callable[[], dict[str, str | Figure]] = dict
) -> Callable[[], Page]:
    """Add sections below the two that open a page, and add files if it has any of its own."""

    def page() -> Page:
        assert result.page is not None
        plain = result.page()
        every = [*plain.sections[:2], *sections(), *plain.sections[2:]]
        return replace(plain, sections=every, files=plain.files and {**plain.files, **files()})

    return page


def _matrix_figure(similarity: Similarity) -> Figure:
    """Draw the lines' names, the matrix and the tree, from left to right. Lengths are in inches."""
    order, count = similarity.order, len(similarity.lines)
    tree_width, top, bottom = 0.4, 0.25, 0.4
    width = style.COLUMN_WIDTH if count <= 4 else style.PAGE_WIDTH
    room = max(width - tree_width - 0.34 * count, 1.4) - 0.1
    names = [style.wrapped(f"{place}. {similarity.names[i]}", room) for place, i in enumerate(order, 1)]
    left = max(map(style.text_width, names)) + 0.1
    across = width - left - tree_width
    down = count * max(min(across / count, 0.3), 0.05 + 0.11 * max(name.count("\n") + 1 for name in names))
    figure = style.new_figure(height := top + down + bottom, width, layout=None)
    axes = figure.add_axes((left / width, bottom / height, across / width, down / height))

    values = np.where(np.diag(np.isnan(similarity.ceiling)), np.nan, similarity.cka_periodic)
    shades = np.where(similarity.p > SIGNIFICANT, np.nan, values)
    axes.pcolormesh(shades[np.ix_(order, order)], cmap="Blues", vmin=-0.15, vmax=1, edgecolors=style.RULE, lw=0.3)
    for (y, i), (x, j) in itertools.product(enumerate(order), repeat=2):
        if count <= MOST_CONDITIONS and math.isfinite(value := values[i, j]):
            text = fixed(value, 2).replace("0.", ".").replace("1.00", "1")
            text = f"{text}†" if similarity.shared_seed[i, j] else text
            colour = "white" if shades[i, j] > 0.55 else style.INK
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", fontsize=style.FONT_SIZE, color=colour)
    style.style_axes(axes, grid=False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelcolor=style.INK)
    axes.set_xticks(np.arange(count) + 0.5, [str(place + 1) for place in range(count)])
    axes.set_yticks(np.arange(count) + 0.5, names)
    axes.set_ylim(count, 0)

    branches = figure.add_axes(((left + across) / width, bottom / height, (tree_width - 0.05) / width, down / height))
    for places, distances in zip(similarity.tree["icoord"], similarity.tree["dcoord"], strict=True):
        branches.plot(distances, np.array(places) / 10, color=style.QUIET, linewidth=0.7)  # SciPy's leaves are 10 apart
    branches.set(xlim=(0, None), ylim=(count, 0))
    branches.set_axis_off()
    title = f"Periodic CKA, numbers 0 to {similarity.numbers - 1}"
    figure.text(0.01, 1 - 0.05 / height, title, va="top", fontsize=style.TITLE_SIZE, color=style.INK)
    key = f"Diagonal: among seeds.  White: p > {SIGNIFICANT}.  †: same seed."
    figure.text(0.01, 0.05 / height, key, va="bottom", fontsize=style.FONT_SIZE, color=style.QUIET)
    return figure
