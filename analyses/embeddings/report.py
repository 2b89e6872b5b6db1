"""The result of the embedding probe: its summary for the terminal, its page, and its files for a paper."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...core.formatting import MISSING, count, fixed, listed
from ...experiment import saved_analyses
from ...experiment.emergence import ACCURACIES, tokens_to_reach
from ...experiment.run import Run, State
from ...experiment.traits import traits
from ...probes.results import FORMAT, LOGGED, head_key, metric_key
from ...reports.curves import Panel, curves_figure, curves_of
from ...reports.output import PICTURE
from ...reports.page import Page, Section
from ...reports.sheets import Line, Sheet, to_csv, to_latex, to_markdown, with_notes
from ...reports.style import LineStyle, line_styles
from ..result import Result
from . import figures, tables
from .figures import PlotData
from .measuring import ProbedSource, ProbedStep

VERDICTS = (
    "A period T is spectral when the embeddings' Fourier spectrum peaks there, and geometric when a linear "
    "probe reads n mod T from held-out numbers: κ is 0 at chance and 100 without error."
)
SUMMARY = (
    "A dark stripe is a spike in the Fourier spectrum of the number embeddings, and a period of 10 makes one at each "
    "tenth. κ is how well a linear probe reads n mod T from them: 0 is chance, and 100 is perfect."
)
DASHED = "The dashed lines mark the κ of a geometric verdict, and the Fisher ratio under shuffled labels."
DIAMONDS = "Diamonds mark the κ that the numbers' frequency gives alone."
PLANES = (
    "The plane that best separates the residue classes of two thirds of the numbers, with the other third drawn "
    "in it. The unit is a standard deviation, and a label stands at the median of its classes. Classes that "
    "overlap here may lie apart in other directions."
)
LOSSES = {
    "train/loss": "training",
    "held_out/loss": "held out",
    "held_out/loss_numbers": "held out, numbers",
    "held_out/loss_other": "held out, other tokens",
    "held_out_original/loss": "held out, original text",
    "held_out/loss_unigram": "frequencies alone",
}
EXACT_MATCHES = {"train/exact_match": "training", "held_out/exact_match": "held out"}
ACCURACY_TITLES = {"length": "Held-out accuracy by the longer operand", "carries": "Held-out accuracy by carries"}


def embeddings_result(probed: Sequence[ProbedSource]) -> Result:
    """Return the result for all sources. Its rows and pictures, which only Python asks for, are those of the first."""
    first, documents = probed[0], [one.to_dict() for one in probed]
    steps = [state.step for state in first.steps]
    key = "step" if None not in steps and len(set(steps)) == len(steps) else "revision"
    return Result(
        figures=documents[0] if len(documents) == 1 else {"format": FORMAT, "sources": documents},
        tables=list(_summary(probed)),
        draw=partial(_pictures, first),
        rows=[(_place(state) if steps else {}) | state.row(period) for state, period in _cases(first)],
        index=(key, "period") if steps else ("period",),
        page=partial(probe_page, probed),
        files=partial(_files, probed),
    )


def _cases(probed: ProbedSource) -> list[tuple[ProbedStep, int]]:
    return [(state, period) for state in probed.steps or [probed.latest] for period in state.result.periods]


def _place(state: ProbedStep) -> dict[str, Any]:
    return state.place if state.revision else {"step": state.step}


def _summary(probed: Sequence[ProbedSource]) -> Iterator[Section]:
    for one in probed:
        source, result, run = one.source, one.result, one.source.run
        step = "" if source.step is None or (run and run.is_baseline) else f"step {source.step:,}"
        state = run.state.in_report if run and run.state is not State.FINISHED else ""
        about = (source.description, step, state, f"numbers 0 to {result.n - 1}", f"d = {result.dim}")
        yield Section(source.name, ", ".join(filter(None, about)), tables.verdict_sheet(one), facts=source.facts)
        yield Section("", sheet=tables.scatter_sheet(one))
        if result.strongest:
            yield Section("", tables.strongest_in_words(result))
        if one.steps:
            yield Section("", sheet=tables.steps_sheet(one))
    if len(probed) > 1:
        yield Section("", sheet=tables.side_by_side_sheet(probed))


def _files(probed: Sequence[ProbedSource]) -> dict[str, str | Figure]:
    rows = [
        {"source": one.source.name, **_place(state), "n": state.result.n, "dim": state.result.dim, **state.row(period)}
        for one in probed
        for state, period in _cases(one)
    ]
    files: dict[str, str | Figure] = {"periods.csv": to_csv(rows)}
    together = next((section.picture for section in same_axes_sections(probed)), None)
    if curves := together or next((figures.steps_figure(one) for one in probed if one.source.revisions), None):
        files["training"] = curves
    if len(probed) == 1:
        return files
    # A table that is pasted into a paper takes its caveats along.
    sheet, plots = with_notes(tables.side_by_side_sheet(probed), _caveats(probed)), _plot_data(probed)
    files |= {"table.md": to_markdown(sheet), "table.tex": to_latex(sheet)}
    return files | {PICTURE: figures.sources_picture(probed), "structure": figures.structure_figure(plots)}


def _caveats(probed: Sequence[ProbedSource]) -> Iterator[str]:
    for one in probed:
        if facts := one.source.facts:
            yield f"{one.source.name}: {'; '.join(f'{name} {fact}' for name, fact in facts.items())}."
        yield from one.warnings


def probe_page(probed: Sequence[ProbedSource]) -> Page:
    warnings = [warning for one in probed for warning in one.warnings]
    if len(probed) > 1:
        names = listed(one.source.name for one in probed)
        return Page(f"{len(probed)} sources", names, {}, warnings, list(_side_by_side_sections(probed)))
    (one,) = probed
    sections = [
        Section("Verdicts", VERDICTS, tables.verdict_sheet(one)),
        *_latest_pictures(probed),
        Section("Power and scatter", sheet=tables.scatter_sheet(one)),
        Section("The strongest frequencies", sheet=tables.strongest_sheet(one.result), folded=True),
        *_steps_sections(one),
        *(history(one.source.run) if one.source.run else ()),
    ]
    return Page(one.source.name, one.source.description, _facts(one), warnings, sections)


def _side_by_side_sections(probed: Sequence[ProbedSource]) -> Iterator[Section]:
    sheet = tables.side_by_side_sheet(probed)
    details = (one.source.description for one in probed)
    lines = [line if line.aside else replace(line, detail=next(details)) for line in sheet.lines]
    yield Section("Spikes and geometry", SUMMARY, picture=figures.sources_picture(probed))
    yield Section("Side by side", VERDICTS, replace(sheet, lines=lines))
    yield from _latest_pictures(probed)
    yield from same_axes_sections(probed)
    for one in probed:
        name = one.source.name
        yield Section(name, one.source.description, tables.verdict_sheet(one), facts=_facts(one))
        yield Section(f"{name}: power and scatter", sheet=tables.scatter_sheet(one), folded=True)
        yield Section(f"{name}: the strongest frequencies", sheet=tables.strongest_sheet(one.result), folded=True)
        yield from _steps_sections(one, named=True)


def _pictures(probed: ProbedSource) -> list[Section]:
    """Return the sections with a picture of one source, the main one first."""
    latest, steps = list(_latest_pictures([probed])), list(_steps_sections(probed))
    return steps + latest if probed.source.revisions else latest + steps


def _latest_pictures(probed: Sequence[ProbedSource]) -> Iterator[Section]:
    plots = _plot_data(probed)
    diamonds = [DIAMONDS] if any(plot.frequency_kappas for plot in plots) else []
    caption = " ".join(["Whiskers are 95% intervals.", DASHED, *diamonds])
    yield Section("Spectrum and geometry", caption, picture=figures.structure_figure(plots))
    yield from _planes("The residue classes", [(p.label, one.latest) for p, one in zip(plots, probed, strict=True)])


def _planes(title: str, states: Sequence[tuple[str, ProbedStep]]) -> Iterator[Section]:
    if planes := [(name, state.plane) for name, state in states if state.plane]:
        yield Section(title, PLANES, picture=figures.plane_figure(planes))


def _steps_sections(probed: ProbedSource, *, named: bool = False) -> Iterator[Section]:
    """Yield what --every-step or --revisions adds: a table and curves, and the planes of a few evenly spaced states."""
    if not probed.steps:
        return
    every = "every revision" if probed.source.revisions else "every saved step"
    title = f"{probed.source.name}: {every}" if named else every.capitalize()
    yield Section(title, sheet=tables.steps_sheet(probed), picture=figures.steps_figure(probed) or "")
    if commits := [Line([each.revision, each.commit]) for each in probed.steps if each.revision and each.commit]:
        yield Section(f"{title}: the commits", sheet=Sheet(["revision", "commit"], commits), folded=True)
    evenly = np.unique(np.linspace(0, len(probed.steps) - 1, 2 * figures.PLANES_IN_A_ROW).round().astype(int))
    shown = [(state.revision or f"step {state.step:,}", state) for state in (probed.steps[index] for index in evenly)]
    yield from _planes(f"{title}: the residue classes", shown)


def same_axes_sections(probed: Sequence[ProbedSource]) -> Iterator[Section]:
    """Yield the sources' curves on one axis: tokens, or steps if more of the sources know those."""
    if sum(bool(one.steps) for one in probed) < 2:
        return
    axis = max(figures.TOKENS, figures.STEPS, key=lambda axis: sum(figures.rises(one, axis) for one in probed))
    drawn = [one for one in probed if figures.rises(one, axis)]
    notes = ["A step is not the same number of tokens in every source."] if axis == figures.STEPS else []
    if len({one.result.n for one in drawn}) > 1:
        notes.append("κ depends on N. Give --max-numbers to compare the sources on the same numbers.")
    if others := [one.source.name for one in probed if not figures.rises(one, axis)]:
        notes.append(f"Left out, for want of a series on this axis: {listed(others)}.")
    figure = figures.sources_figure(drawn, _styles(drawn), axis)
    yield Section("Against training", " ".join(notes), picture=figure or "")


def _plot_data(probed: Sequence[ProbedSource]) -> list[PlotData]:
    return [
        PlotData.of(one.result, one.source.name if len(probed) > 1 else "", one.focus, style.colour)
        for one, style in zip(probed, _styles(probed), strict=True)
    ]


def _styles(probed: Sequence[ProbedSource]) -> list[LineStyle]:
    """Return a style for each source, in the colour of its architecture if it is one of ours."""
    configs = (one.source.config for one in probed)
    return line_styles([traits(config, config.get("baseline.method"))["model"] if config else "" for config in configs])


def _facts(probed: ProbedSource) -> dict[str, str]:
    source, result, run = probed.source, probed.result, probed.source.run
    facts = {"numbers": f"0 to {result.n - 1}", "dimensions": f"{result.dim:,}", **source.facts}
    if source.step is not None and not (run and run.is_baseline):
        facts["step"] = f"{source.step:,}"
    if run is None:
        return facts
    sizes = {"tokens trained on": run.logged.get("tokens"), "parameters": run.parameters.get("total")}
    facts |= {name: count(size) for name, size in sizes.items() if size}
    if (of_head := run.logged.get(head_key(metric_key("kappa", run.period)))) is not None:
        facts[f"the head's κ mod {run.period}"] = fixed(of_head)
    return facts | held_out_scores(run) | {"seed": str(run.seed)}


def held_out_scores(run: Run) -> dict[str, str]:
    """Return the run's last held-out loss and exact match, and the tokens that it took, formatted, by name."""
    losses = {
        "held-out loss": "held_out/loss",
        "by frequencies alone": "held_out/loss_unigram",
        "loss without the control": "held_out_original/loss",
    }
    scores = {name: fixed(run.logged[key], 3) for name, key in losses.items() if key in run.logged}
    if "held_out/exact_match" in run.logged:
        scores["held-out exact match"] = f"{run.logged['held_out/exact_match']:.1%}"
        if reached := {percent: tokens for percent in ACCURACIES if (tokens := tokens_to_reach(run, percent))}:
            scores[f"tokens to {max(reached)}% exact"] = count(reached[max(reached)])
    elif "train/exact_match" in run.logged:
        scores["exact match in training"] = f"{run.logged['train/exact_match']:.1%}"
    return scores


def history(run: Run) -> Iterator[Section]:
    """Yield the sections about a run's training: its last scores, its analyses, its curves, and how it was made."""
    yield from _last_scores(run.logged)
    yield from saved_analyses.sections_in(run.analyses().values())
    for title, panels in _training_panels(run).items():
        if figure := curves_figure(panels):
            yield Section(title, picture=figure)
    made_with = {key: value for key, value in run.info.items() if key != "number_counts"}
    for title, settings in (("Config", run.config), ("Code, hardware and data", made_with)):
        lines = [Line([str(key), _in_words(value)]) for key, value in settings.items()]
        yield Section(title, sheet=Sheet(["key", "value"], lines, wordy=frozenset({"value"})), folded=True)


def _training_panels(run: Run) -> dict[str, list[Panel]]:
    curves = partial(curves_of, run.rows, fork=run.fork)
    probes = [
        figures.measure_panel(name, curves({metric_key(name, t): f"T = {t}" for t in reversed(run.headline_periods)}))
        for name in figures.MEASURES
        if name in LOGGED
    ]
    of_head = curves({head_key(metric_key("kappa", t)): f"T = {t}" for t in reversed(run.headline_periods)})
    probes.append(replace(figures.measure_panel("kappa", of_head), title="κ of the untied head, %"))
    probes.append(Panel("Frequencies that hold 90% of the power", curves({"probe/key_frequencies": "the embedding"})))
    analysed = dict.fromkeys(key for row in run.rows for key in row if key.startswith("analysis/"))
    return {
        "The probes over training": probes,
        "The analyses over training": [Panel(_title_of(key), curves({key: run.name})) for key in analysed],
        "Learning": [
            Panel("Loss, nats a token", curves(LOSSES), log=True),
            Panel("Exact match, %", curves(EXACT_MATCHES), percent_of=1),
        ],
    }


def _title_of(key: str) -> str:
    """Turn a key such as `analysis/value/within_length/first` into "value: within length, first"."""
    analysis, _, rest = key.removeprefix("analysis/").partition("/")
    return f"{analysis}: {rest.replace('_', ' ').replace('/', ', ').replace('kappa, mod', 'κ mod ')}"


def _last_scores(logged: dict[str, Any]) -> Iterator[Section]:
    for kind, title in ACCURACY_TITLES.items():
        if keys := accuracy_keys(logged, kind):
            line = Line(["exact match, %", *(fixed(100 * logged[key]) for key in keys.values())])
            yield Section(title, sheet=Sheet([kind, *map(str, keys)], [line]))
    if ranks := [key.rpartition("/")[2] for key in logged if key.startswith("probe/key_frequency/")]:
        line = Line(["share of the power, %", *(fixed(100 * logged[f"probe/key_share/{rank}"]) for rank in ranks)])
        header = ["frequency", *(str(logged[f"probe/key_frequency/{rank}"]) for rank in ranks)]
        yield Section("The embedding's strongest frequencies", sheet=Sheet(header, [line]))


def accuracy_keys(metrics: Iterable[str], kind: str) -> dict[int, str]:
    """Return the keys of held-out exact match by `length` or by `carries`, by that number, in rising order."""
    prefix = f"held_out/exact_match/{kind}"
    return dict(sorted((int(size), key) for key in metrics if (size := key.removeprefix(prefix)).isdecimal()))


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_in_words(item)}" for key, item in value.items())
    return MISSING if value is None else str(value)
