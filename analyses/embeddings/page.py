"""The page of the sources whose embeddings were probed."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from ... import formatting
from ...experiment.emergence import is_still_learning
from ...experiment.run import SavedRun
from ...probes.results import Verdict
from ...reports.curves import Curve, Panel, curves_figure
from ...reports.page import Page, Section
from ...reports.style import svg
from .analysis import ProbedSource, State
from .figures import PlotData, strip_figures, structure_figure
from .plane_figure import COLUMNS, plane_figure
from .tables import course_sheet, scatter_sheet, side_by_side_sheet, strongest_sheet, verdict_sheet
from .training_history import history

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
COURSES = {
    "kappa": "κ of n mod T, %",
    "kappa_blocks": "κ with blocks held out, %",
    "kappa_mlp": "κ of the MLP, %",
    "prominence": "Prominence",
    "phi": "Fourier power Φ",
    "fisher_max": "Fisher ratio",
}


def probe_page(probed: Sequence[ProbedSource]) -> Page:
    return _single_page(probed[0]) if len(probed) == 1 else _side_by_side_page(probed)


def warnings_about(probed: ProbedSource) -> list[str]:
    if (run := probed.source.run) is None:
        return []
    at_base = probed.result.periods.get(run.period)
    return run_warnings(run, at_base.verdict if at_base else None)


def run_warnings(run: SavedRun, verdict_at_base: Verdict | None) -> list[str]:
    """Return why the run's verdict may not be final: it is unfinished, or it was still learning."""
    if not run.finished:
        return [f"{run.name} is {run.state}."]
    if run.periods and verdict_at_base in ("spectral", "neither") and is_still_learning(run):
        return [f"{run.name} was still learning when it ended, so n mod {run.period} is undecided: κ can jump late."]
    return []


def held_out_scores(run: SavedRun) -> dict[str, str]:
    """Return the run's last held-out loss and exact match, formatted, by name."""
    scores = {}
    if "held_out/loss" in run.logged:
        scores["held-out loss"] = formatting.fixed(run.logged["held_out/loss"], 3)
    if run.logged.get("held_out/exact_match") is not None:
        scores["held-out exact match"] = f"{run.logged['held_out/exact_match']:.1%}"
    elif run.logged.get("train/exact_match") is not None:
        scores["exact match in training"] = f"{run.logged['train/exact_match']:.1%}"
    return scores


def _single_page(probed: ProbedSource) -> Page:
    source = probed.source
    sections = [
        Section("Verdicts", VERDICTS, verdict_sheet(probed)),
        _structure([PlotData.of(probed.result, period=probed.focus)]),
        *_planes("The residue classes", [("", probed.latest)]),
        Section("Power and scatter", sheet=scatter_sheet(probed.result)),
        Section("The strongest frequencies", sheet=strongest_sheet(probed.result), folded=True),
        *_course(probed, "Every saved step"),
        *(history(source.run) if source.run else ()),
    ]
    return Page("probe", source.name, source.description, _facts(probed), warnings_about(probed), sections)


def _side_by_side_page(probed: Sequence[ProbedSource]) -> Page:
    portraits = [PlotData.of(one.result, one.source.name, one.focus) for one in probed]
    sheet, sources = side_by_side_sheet(probed), [one.source for one in probed]
    details, strips = (source.description for source in sources), map(svg, strip_figures(portraits))
    lines = [line if line.aside else replace(line, detail=next(details), picture=next(strips)) for line in sheet.lines]
    sections = [
        Section("Side by side", VERDICTS, replace(sheet, lines=lines)),
        _structure(portraits),
        *_planes("The residue classes", [(one.source.name, one.latest) for one in probed]),
    ]
    for one in probed:
        name, result = one.source.name, one.result
        sections += [
            Section(name, one.source.description, verdict_sheet(one), facts=_facts(one)),
            Section(f"{name}: power and scatter", sheet=scatter_sheet(result), folded=True),
            Section(f"{name}: the strongest frequencies", sheet=strongest_sheet(result), folded=True),
            *_course(one, f"{name}: every saved step"),
        ]
    warnings = [warning for one in probed for warning in warnings_about(one)]
    return Page("probe", f"{len(probed)} sources", formatting.listed(s.name for s in sources), {}, warnings, sections)


def _structure(portraits: Sequence[PlotData]) -> Section:
    diamonds = [DIAMONDS] if any(portrait.frequency_kappas for portrait in portraits) else []
    text = " ".join([WHISKERS, DASHED, *diamonds])
    return Section("Spectrum and geometry", text, picture=svg(structure_figure(portraits)))


def _planes(title: str, states: Sequence[tuple[str, State]]) -> Iterator[Section]:
    planes = [(name, state.plane) for name, state in states if state.plane]
    if planes:
        yield Section(title, PLANES, picture=svg(plane_figure(planes)))


def _course(probed: ProbedSource, title: str) -> Iterator[Section]:
    if not probed.course:
        return

    def curve(name: str, index: int, period: int) -> Curve:
        rows = [
            {"step": state.step, "tokens": state.tokens, **asdict(state.result.periods[period])}
            for state in probed.course
            if state.tokens is not None
        ]
        return Curve(f"T = {period}", index, name, [rows])

    periods = list(enumerate(reversed(probed.headlines)))
    panels = [
        Panel(words, [curve(name, *at) for at in periods], log=True, percent_of=100 if "kappa" in name else None)
        for name, words in COURSES.items()
    ]
    figure = curves_figure(panels)
    yield Section(title, sheet=course_sheet(probed), picture=svg(figure) if figure else "")
    evenly = np.unique(np.linspace(0, len(probed.course) - 1, 2 * COLUMNS).round().astype(int))
    shown = [probed.course[index] for index in evenly]
    yield from _planes(f"{title}: the residue classes", [(f"step {state.step:,}", state) for state in shown])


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
