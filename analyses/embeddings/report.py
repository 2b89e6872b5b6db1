"""Probing the embeddings of several sources, and the report on them: for the terminal, in files, and in Python."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...core import formatting
from ...core.formatting import printable
from ...core.terminal import progress
from ...errors import UserError
from ...experiment import saved_analyses
from ...experiment.emergence import ACCURACIES, is_undecided, tokens_to_reach
from ...experiment.run import NO_EVIDENCE, Run, State
from ...experiment.traits import traits
from ...probes import PeriodProbe
from ...probes.results import FORMAT, Verdict, metric_key
from ...reports.curves import Panel, curves_figure, curves_of
from ...reports.page import Page, Section
from ...reports.sheets import Line, Sheet, to_csv, to_latex, to_markdown, with_notes
from ...reports.style import line_styles, svg
from ...sources.loading import Source
from ..result import Result
from .analysis import ProbedSource, ProbedStep, probe_source, progress_steps
from .figures import (
    PLANES_IN_A_ROW,
    STEPS,
    TOKENS,
    PlotData,
    plane_figure,
    rises,
    sources_figure,
    steps_figure,
    strip_figures,
    structure_figure,
    table_figure,
)
from .options import Options
from .tables import scatter_sheet, side_by_side_sheet, steps_sheet, strongest_in_words, strongest_sheet, verdict_sheet
from .verdicts import ExplainedVerdict

logger = logging.getLogger(__name__)


def probe_sources(sources: Sequence[Source], options: Options) -> list[ProbedSource]:
    if any(source.revisions for source in sources):  # so that the runs beside them get curves too
        options = replace(options, every_step=True)
    elif options.every_step and not any(source.history for source in sources):
        raise UserError(
            "--every-step reads the embeddings that a run saved. Name a run's folder, "
            "without --step or --embedding. For another model, give --revisions."
        )
    with progress("Probing", sum(progress_steps(source, options) for source in sources)) as advance:
        probed = [probe_source(source, options, partial(advance, 1, source.name)) for source in sources]
    for one in probed:
        for warning in warnings_about(one):
            logger.warning("%s", warning)
    return probed


def embeddings_result(probed: Sequence[ProbedSource]) -> Result:
    """Return the result for all sources. Its rows and pictures, which only Python asks for, are those of the first."""
    first, documents = probed[0], [one.to_dict() for one in probed]
    rows = [
        {**(_place(state) if first.steps else {}), "period": period, **_columns(at, state)}
        for state in first.steps or [first.latest]
        for period, at in state.result.periods.items()
    ]
    steps = [state.step for state in first.steps]
    key = "step" if None not in steps and len(set(steps)) == len(steps) else "revision"
    return Result(
        figures=documents[0] if len(documents) == 1 else {"format": FORMAT, "sources": documents},
        tables=list(_summary(probed)),
        draw=partial(picture_sections, first),
        rows=rows,
        index=(key, "period") if steps else ("period",),
        page=partial(probe_page, probed),
        files=partial(_files, probed),
    )


def _place(state: ProbedStep) -> dict[str, Any]:
    return state.place if state.revision else {"step": state.step}


def _summary(probed: Sequence[ProbedSource]) -> Iterator[Section]:
    for one in probed:
        source, result = one.source, one.result
        is_baseline = source.run and source.run.is_baseline
        step = "" if source.step is None or is_baseline else f"step {source.step:,}"
        state = source.run.state.in_report if source.run and source.run.state is not State.FINISHED else ""
        about = (source.description, step, state, f"numbers 0 to {result.n - 1}", f"d = {result.dim}")
        facts = {printable(name): printable(fact) for name, fact in source.facts.items()}
        yield Section(source.name, ", ".join(filter(None, about)), verdict_sheet(one), facts=facts)
        yield Section("", sheet=scatter_sheet(result))
        if result.strongest:
            yield Section("", strongest_in_words(result))
        if one.steps:
            yield Section("", sheet=steps_sheet(one))
    if len(probed) > 1:
        yield Section("", sheet=side_by_side_sheet(probed))


def _files(probed: Sequence[ProbedSource]) -> dict[str, str | Figure]:
    files: dict[str, str | Figure] = {"periods.csv": to_csv(list(_csv_rows(probed)))}
    if curves := _training_figure(probed):
        files["training"] = curves
    if len(probed) == 1:
        return files
    # A table that is pasted into a paper takes its caveats along.
    sheet = with_notes(side_by_side_sheet(probed), (caveat for one in probed for caveat in _caveats(one)))
    plots = plot_data(probed)
    files |= {"table.md": to_markdown(sheet), "table.tex": to_latex(sheet)}
    return files | {"table": table_figure(sheet, plots), "structure": structure_figure(plots)}


def _training_figure(probed: Sequence[ProbedSource]) -> str | Figure | None:
    """Return the curves of all sources on the same axes, or else those of the only model that has revisions."""
    for section in same_axes_sections(probed):
        return section.picture
    return next((steps_figure(one) for one in probed if one.source.revisions), None)


def _caveats(probed: ProbedSource) -> Iterator[str]:
    source = probed.source
    if source.facts:
        yield f"{source.name}: {'; '.join(f'{name} {fact}' for name, fact in source.facts.items())}."
    yield from warnings_about(probed)


def _csv_rows(probed: Sequence[ProbedSource]) -> Iterator[dict[str, object]]:
    """Yield a row for each source, step and period."""
    for one in probed:
        for state in one.steps or [one.latest]:
            result = state.result
            facts = {"source": one.source.name, **_place(state), "n": result.n, "dim": result.dim}
            for period, at in result.periods.items():
                yield {**facts, "period": period, **_columns(at, state)}


def _columns(at: PeriodProbe, state: ProbedStep) -> dict[str, Any]:
    scalars = {name: value for name, value in asdict(at).items() if not isinstance(value, tuple)}
    notes = " ".join((*state.result.notes, *at.notes))
    explained_by = ExplainedVerdict.of(at).explained_by
    return {**scalars, "notes": notes, "explained_by": explained_by, "by_construction": state.by_construction}


VERDICTS = (
    "A period T is spectral when the embeddings' Fourier spectrum peaks there, and geometric when a linear "
    "probe reads n mod T from held-out numbers: κ is 0 at chance and 100 without error."
)
DASHED = "The dashed lines mark the κ of a geometric verdict, and the Fisher ratio under shuffled labels."
WHISKERS = "Whiskers are 95% intervals."
DIAMONDS = "Diamonds mark the κ that the numbers' frequency gives alone."
PLANES = (
    "The plane that best separates the residue classes of two thirds of the numbers, with the other third drawn "
    "in it. The unit is a standard deviation, and a label stands at the median of its classes. Classes that "
    "overlap here may lie apart in other directions."
)
ADVICE = {
    "diverged": f"{NO_EVIDENCE} Try a lower optim.lr.",
    "incomplete": "Whether it diverged, or was still learning, may not show. Restore the file from a copy.",
}


def probe_page(probed: Sequence[ProbedSource]) -> Page:
    return _single_page(probed[0]) if len(probed) == 1 else _side_by_side_page(probed)


def warnings_about(probed: ProbedSource) -> list[str]:
    if probed.source.revisions:
        return _repeated_revisions(probed)
    if (run := probed.source.run) is None:
        how = probed.latest.divergence
        return [f"{probed.source.name} is diverged: {how}. {NO_EVIDENCE}"] if how else []
    at_base = probed.result.periods.get(run.period)
    return run_warnings(run, at_base.verdict if at_base else None)


def _repeated_revisions(probed: ProbedSource) -> list[str]:
    """Warn of revisions with equal embeddings. A branch may hold a copy of another's weights by mistake."""
    alike: dict[tuple[float, ...], list[str]] = {}
    for state in probed.steps:
        alike.setdefault(state.result.spectrum, []).append(formatting.printable(state.revision))
    groups = (formatting.listed(names) for names in alike.values() if len(names) > 1)
    return [f"{probed.source.name} has the same number embeddings in {group}." for group in groups]


def run_warnings(run: Run, verdict_at_base: Verdict | None) -> list[str]:
    """Return why the run's verdict may not hold: it is unfinished, diverged, incomplete, or was still learning."""
    if run.state is not State.FINISHED:
        advice = ADVICE.get(run.state, "") if run.finished else ""
        return [f"{run.name} is {run.state_in_words}. {advice}".rstrip()]
    if is_undecided(run, verdict_at_base):
        return [f"{run.name} was still learning when it ended, so n mod {run.period} is undecided: κ can jump late."]
    return []


def held_out_scores(run: Run) -> dict[str, str]:
    """Return the run's last held-out loss and exact match, and the tokens that it took, formatted, by name."""
    scores = {}
    if "held_out/loss" in run.logged:
        scores["held-out loss"] = formatting.fixed(run.logged["held_out/loss"], 3)
    if (original := run.logged.get("held_out_original/loss")) is not None:  # the one that compares between controls
        scores["loss without the control"] = formatting.fixed(original, 3)
    if run.logged.get("held_out/exact_match") is not None:
        scores["held-out exact match"] = f"{run.logged['held_out/exact_match']:.1%}"
        if reached := {percent: tokens for percent in ACCURACIES if (tokens := tokens_to_reach(run, percent))}:
            scores[f"tokens to {max(reached)}% exact"] = formatting.count(reached[max(reached)])
    elif run.logged.get("train/exact_match") is not None:
        scores["exact match in training"] = f"{run.logged['train/exact_match']:.1%}"
    return scores


def plot_data(probed: Sequence[ProbedSource]) -> list[PlotData]:
    """Return what is drawn of each source, in the colour of its architecture if it has one."""
    styles = line_styles([_architecture(one.source) for one in probed])
    return [
        PlotData.of(one.result, one.source.name if len(probed) > 1 else "", one.focus, style.colour)
        for one, style in zip(probed, styles, strict=True)
    ]


def picture_sections(probed: ProbedSource) -> list[Section]:
    """Return the sections with a picture of what was measured in one source."""
    latest, steps = list(_latest_pictures([probed])), list(_steps_sections(probed))
    return steps + latest if probed.source.revisions else latest + steps


def _architecture(source: Source) -> str:
    if source.run:
        return source.run.traits["model"]
    return traits(source.config, source.config.get("baseline.method"))["model"] if source.config else ""


def _single_page(probed: ProbedSource) -> Page:
    source = probed.source
    sections = [
        Section("Verdicts", VERDICTS, verdict_sheet(probed)),
        *_latest_pictures([probed]),
        Section("Power and scatter", sheet=scatter_sheet(probed.result)),
        Section("The strongest frequencies", sheet=strongest_sheet(probed.result), folded=True),
        *_steps_sections(probed),
        *(history(source.run) if source.run else ()),
    ]
    return Page(source.name, source.description, _facts(probed), warnings_about(probed), sections)


def _side_by_side_page(probed: Sequence[ProbedSource]) -> Page:
    sheet, sources = side_by_side_sheet(probed), [one.source for one in probed]
    details, strips = (source.description for source in sources), map(svg, strip_figures(plot_data(probed)))
    lines = [line if line.aside else replace(line, detail=next(details), picture=next(strips)) for line in sheet.lines]
    sections = [Section("Side by side", VERDICTS, replace(sheet, lines=lines)), *_latest_pictures(probed)]
    sections += same_axes_sections(probed)
    for one in probed:
        name, result = one.source.name, one.result
        sections += [
            Section(name, one.source.description, verdict_sheet(one), facts=_facts(one)),
            Section(f"{name}: power and scatter", sheet=scatter_sheet(result), folded=True),
            Section(f"{name}: the strongest frequencies", sheet=strongest_sheet(result), folded=True),
            *_steps_sections(one, named=True),
        ]
    warnings = [warning for one in probed for warning in warnings_about(one)]
    return Page(f"{len(probed)} sources", formatting.listed(s.name for s in sources), {}, warnings, sections)


def _latest_pictures(probed: Sequence[ProbedSource]) -> Iterator[Section]:
    plots = plot_data(probed)
    diamonds = [DIAMONDS] if any(plot.frequency_kappas for plot in plots) else []
    yield Section("Spectrum and geometry", " ".join([WHISKERS, DASHED, *diamonds]), picture=structure_figure(plots))
    yield from _planes("The residue classes", [(p.label, one.latest) for p, one in zip(plots, probed, strict=True)])


def _planes(title: str, states: Sequence[tuple[str, ProbedStep]]) -> Iterator[Section]:
    if planes := [(name, state.plane) for name, state in states if state.plane]:
        yield Section(title, PLANES, picture=plane_figure(planes))


def _steps_sections(probed: ProbedSource, *, named: bool = False) -> Iterator[Section]:
    """Yield what --every-step or --revisions adds: a table and curves, and the planes of a few evenly spaced states."""
    if not probed.steps:
        return
    every = "every revision" if probed.source.revisions else "every saved step"
    title = f"{probed.source.name}: {every}" if named else every.capitalize()
    yield Section(title, sheet=steps_sheet(probed), picture=steps_figure(probed) or "")
    if commits := [Line([formatting.printable(each.revision), each.commit]) for each in probed.steps if each.commit]:
        yield Section(f"{title}: the commits", sheet=Sheet(["revision", "commit"], commits), folded=True)
    evenly = np.unique(np.linspace(0, len(probed.steps) - 1, 2 * PLANES_IN_A_ROW).round().astype(int))
    shown = [probed.steps[index] for index in evenly]
    labels = (formatting.printable(state.revision or f"step {state.step:,}") for state in shown)
    yield from _planes(f"{title}: the residue classes", list(zip(labels, shown, strict=True)))


def same_axes_sections(probed: Sequence[ProbedSource]) -> Iterator[Section]:
    """Yield the sources' curves on one axis: tokens, or steps if more of the sources know those."""
    if sum(bool(one.steps) for one in probed) < 2:
        return
    axis = max(TOKENS, STEPS, key=lambda axis: sum(rises(one, axis) for one in probed))
    drawn = [one for one in probed if rises(one, axis)]
    notes = ["A step is not the same number of tokens in every source."] if axis == STEPS else []
    if len({one.result.n for one in drawn}) > 1:
        notes.append("κ depends on N. Give --max-numbers to compare the sources on the same numbers.")
    if others := [one.source.name for one in probed if not rises(one, axis)]:
        notes.append(f"Left out, for want of a series on this axis: {formatting.listed(others)}.")
    figure = sources_figure(drawn, line_styles([_architecture(one.source) for one in drawn]), axis)
    yield Section("Against training", " ".join(notes), picture=figure or "")


def _facts(probed: ProbedSource) -> dict[str, str]:
    source, result = probed.source, probed.result
    facts = {"numbers": f"0 to {result.n - 1}", "dimensions": f"{result.dim:,}"}
    facts |= {name: formatting.printable(fact) for name, fact in source.facts.items()}
    run = source.run
    if source.step is not None and not (run and run.is_baseline):
        facts["step"] = f"{source.step:,}"
    if run is None:
        return facts
    if run.logged.get("tokens"):
        facts["tokens trained on"] = formatting.count(run.logged["tokens"])
    if run.parameters.get("total"):
        facts["parameters"] = formatting.count(run.parameters["total"])
    return facts | held_out_scores(run) | {"seed": formatting.printable(run.config.get("seed", formatting.MISSING))}


PROBE_TITLES = {
    "kappa": "κ of n mod T, %",
    "spike": "Spike",
    "prominence": "Prominence",
    "phi": "Fourier power Φ",
    "fisher_max": "Fisher ratio",
    "cond_sw": "cond(S_W)",
}
LOSSES = {
    "train/loss": "training",
    "held_out/loss": "held out",
    "held_out/loss_numbers": "held out, numbers",
    "held_out/loss_other": "held out, other tokens",
    "held_out_original/loss": "held out, original text",
}
ACCURACY_TITLES = {"length": "Held-out accuracy by the longer operand", "carries": "Held-out accuracy by carries"}
ANALYSIS_PREFIX = "analysis/"
EXACT_MATCHES = {"train/exact_match": "training", "held_out/exact_match": "held out"}


def history(run: Run) -> Iterator[Section]:
    curves = partial(curves_of, run.rows, fork=run.fork)
    probes = [
        Panel(
            title,
            curves({metric_key(name, period): f"T = {period}" for period in reversed(run.headline_periods)}),
            log=True,
            percent_of=100 if name == "kappa" else None,
        )
        for name, title in PROBE_TITLES.items()
    ]
    learning = [
        Panel("Loss, nats a token", curves(LOSSES), log=True),
        Panel("Exact match, %", curves(EXACT_MATCHES), percent_of=1),
    ]
    logged = dict.fromkeys(key for row in run.rows for key in row)
    analysed = [Panel(_title_of(key), curves({key: run.name})) for key in logged if key.startswith(ANALYSIS_PREFIX)]
    probes.append(Panel("Frequencies that hold 90% of the power", curves({"probe/key_frequencies": "the embedding"})))

    yield from _latest_tables(run)
    yield from saved_analyses.sections_in(run.analyses().values())
    groups = {"The probes over training": probes, "The analyses over training": analysed, "Learning": learning}
    for title, panels in groups.items():
        if figure := curves_figure(panels):
            yield Section(title, picture=figure)

    made_with = {key: value for key, value in run.info.items() if key != "number_counts"}
    for title, settings in (("Config", run.config), ("Code, hardware and data", made_with)):
        lines = [Line([formatting.printable(key), _in_words(value)]) for key, value in settings.items()]
        yield Section(title, sheet=Sheet(["key", "value"], lines, wordy=frozenset({"value"})), folded=True)


def _title_of(key: str) -> str:
    """Turn a key such as `analysis/value/within_length/first` into "value: within length, first"."""
    analysis, _, rest = key.removeprefix(ANALYSIS_PREFIX).partition("/")
    return f"{analysis}: {rest.replace('_', ' ').replace('/', ', ').replace('kappa, mod', 'κ mod ')}"


def _latest_tables(run: Run) -> Iterator[Section]:
    row = run.logged
    for kind, title in ACCURACY_TITLES.items():
        prefix = f"held_out/exact_match/{kind}"
        if shares := {int(key.removeprefix(prefix)): row[key] for key in row if key.startswith(prefix)}:
            line = Line(["exact match, %", *(formatting.fixed(100 * shares[size]) for size in sorted(shares))])
            yield Section(title, sheet=Sheet([kind, *map(str, sorted(shares))], [line]))
    if ranks := [key.rpartition("/")[2] for key in row if key.startswith("probe/key_frequency/")]:
        line = Line(["share of the power, %", *(formatting.fixed(100 * row[f"probe/key_share/{r}"]) for r in ranks)])
        header = ["frequency", *(str(row[f"probe/key_frequency/{rank}"]) for rank in ranks)]
        yield Section("The embedding's strongest frequencies", sheet=Sheet(header, [line]))


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{formatting.printable(key)}: {_in_words(item)}" for key, item in value.items())
    return formatting.MISSING if value is None else formatting.printable(value)
