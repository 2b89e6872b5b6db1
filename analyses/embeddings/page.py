"""The page of the sources whose embeddings were probed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core import formatting
from ...experiment.divergence import NO_EVIDENCE
from ...experiment.emergence import ACCURACIES, is_undecided, tokens_to_reach
from ...experiment.run import SavedRun, first_word
from ...probes.results import Verdict
from ...reports.page import Page, Section
from ...reports.sheets import Line, Sheet
from ...reports.style import ARCHITECTURE_COLOURS, line_styles, svg
from ...sources.loading import Source
from .analysis import ProbedSource, ProbedStep
from .figures import PLANES_IN_A_ROW, PlotData, plane_figure, strip_figures, structure_figure
from .step_curves import STEPS, TOKENS, rises, sources_figure, steps_figure
from .tables import scatter_sheet, side_by_side_sheet, steps_sheet, strongest_sheet, verdict_sheet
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


def run_warnings(run: SavedRun, verdict_at_base: Verdict | None) -> list[str]:
    """Return why the run's verdict may not hold: it is unfinished, diverged, incomplete, or was still learning."""
    if not run.is_sound:
        advice = ADVICE.get(first_word(run.flaw), "") if run.finished else ""
        return [f"{run.name} is {run.state}. {advice}".rstrip()]
    if is_undecided(run, verdict_at_base):
        return [f"{run.name} was still learning when it ended, so n mod {run.period} is undecided: κ can jump late."]
    return []


def held_out_scores(run: SavedRun) -> dict[str, str]:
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
    return next((trait for trait in source.description.split(", ") if trait in ARCHITECTURE_COLOURS), "")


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
