"""The tables of a probe's result, for the terminal and the page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...core.formatting import MISSING, count, fixed, printable, significant
from ...probes import EmbeddingProbe, PeriodProbe
from ...probes.fourier import Frequency
from ...reports.sheets import Line, Sheet
from .analysis import ProbedSource, ProbedStep
from .verdicts import RULE, verdict_notes

STRONGEST_IN_WORDS = 12
NOT_MEASURED = PeriodProbe()

Columns = Mapping[str, Callable[[PeriodProbe], str]]

VERDICT_COLUMNS: Columns = {
    "κ %": lambda at: fixed(at.kappa),
    "95%": lambda at: interval(at),
    "trained κ": lambda at: fixed(at.kappa_trained),
    "p(κ)": lambda at: _p(at.kappa_p),
    "logistic p": lambda at: _p(at.kappa_p_logistic),
    "blocks": lambda at: fixed(at.kappa_blocks),
    "MLP": lambda at: fixed(at.kappa_mlp),
    "freq. κ": lambda at: fixed(at.frequency_kappa, 0),
    "spike": lambda at: fixed(at.spike),
    "promin.": lambda at: fixed(at.prominence, 2),
    "p(peak)": lambda at: _p(at.prominence_p),
}
PLACE_COLUMNS: Mapping[str, Callable[[Any], str]] = {"step": "{:,}".format, "revision": printable, "tokens": count}
# Shown only where they were measured, and then explained.
EXTRAS = {
    "trained κ": "",  # the result has a note on it
    "logistic p": "logistic p tests κ with the logistic probe itself; the verdict does not use it.",
    "blocks": "blocks is κ with blocks of neighbouring numbers held out.",
    "MLP": "MLP is the κ of a probe with one hidden layer.",
    "freq. κ": "freq. κ is what the numbers' frequency in the data gives alone.",
}
SCATTER_COLUMNS: Columns = {
    "Φ": lambda at: significant(at.phi),
    "lower bound": lambda at: significant(at.fisher_lower),
    "Fisher": lambda at: significant(at.fisher_max),
    "upper bound": lambda at: significant(at.fisher_upper),
    "shuffled": lambda at: significant(at.fisher_shuffled),
    "cond": lambda at: significant(at.cond_sw),
}


def verdict_sheet(probed: ProbedSource) -> Sheet:
    """Return the table with κ, the spike, the prominence and the verdict of each period."""
    result = probed.result
    columns = _measured(VERDICT_COLUMNS, list(result.periods.values()))
    lines = [
        Line([str(period), *(cell(at) for cell in columns.values()), str(probed.latest.verdict(period))])
        for period, at in result.periods.items()
    ]
    marks = verdict_notes(map(probed.latest.verdict, result.periods))
    notes = [*result.notes, *_notes_by_period(result), RULE, *marks, _about_p(result), *_about_extras(columns)]
    if "freq. κ" in columns:
        alone = (f"{fixed(result.periods[t].frequency_prominence)} at T = {t}" for t in probed.headlines)
        notes[-1] += f" Its prominence is {', '.join(alone)}."
    return Sheet(["T", *columns, "verdict"], lines, notes)


def scatter_sheet(result: EmbeddingProbe) -> Sheet:
    periods = result.periods.items()
    lines = [Line([f"mod {period}", *(cell(at) for cell in SCATTER_COLUMNS.values())]) for period, at in periods]
    notes = []
    if sizes := sorted({at.components for _, at in periods if at.components}):
        span = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else f"{sizes[0]}"
        notes.append(
            "The Fisher ratio, its bounds, its value under shuffled labels and cond(S_W) are taken in the top "
            + ("principal component." if sizes == [1] else f"{span} principal components.")
        )
    return Sheet(["classes", *SCATTER_COLUMNS], lines, notes)


def strongest_sheet(result: EmbeddingProbe) -> Sheet:
    lines = [
        Line([f"{at.k}/{result.n}", _period(at), fixed(at.share), fixed(at.spike), fixed(at.prominence, 2)])
        for at in result.strongest
    ]
    note = f"These were picked from {len(result.spectrum)} frequencies, and have no p-value. The slowest are a trend."
    return Sheet(["frequency", "period", "variance %", "spike", "prominence"], lines, [note])


def strongest_in_words(result: EmbeddingProbe) -> str:
    periods = (f"{_period(at)} ({fixed(at.spike)})" for at in result.strongest[:STRONGEST_IN_WORDS])
    return f"The strongest frequencies, by period (and spike): {', '.join(periods)}."


def steps_sheet(probed: ProbedSource) -> Sheet:
    """Return the table of each saved step or revision, at the period in focus."""
    states = [state.result.periods[probed.focus] for state in probed.steps]
    columns = _measured({title: cell for title, cell in VERDICT_COLUMNS.items() if title != "freq. κ"}, states)
    places = ["revision", "tokens"] if probed.source.revisions else ["step"]
    places = [key for key in places if any(state.place[key] is not None for state in probed.steps)]
    lines = [
        Line(
            [
                *(_place(state, key) for key in places),
                *(cell(at) for cell in columns.values()),
                str(state.verdict(probed.focus)),
            ]
        )
        for state, at in zip(probed.steps, states, strict=True)
    ]
    note = f"At T = {probed.focus}. p is corrected for the periods, not the steps."
    return Sheet(
        [*places, *columns, "verdict"], lines, [note, *verdict_notes(s.verdict(probed.focus) for s in probed.steps)]
    )


def side_by_side_sheet(probed: Sequence[ProbedSource]) -> Sheet:
    """Return the table with a row for each source, and the intervals of its κ under it."""
    periods = sorted({period for one in probed for period in one.headlines})
    lines = []
    for one in probed:
        figures, focus = [one.result.periods.get(t, NOT_MEASURED) for t in periods], one.result.periods[one.focus]
        kappas = (fixed(at.kappa) for at in figures)
        peak, verdict = (fixed(focus.spike), fixed(focus.prominence, 2)), str(one.latest.verdict(one.focus))
        lines.append(Line([one.source.name, str(one.result.n), *peak, *kappas, verdict]))
        lines.append(Line(["95% interval", "", "", "", *map(interval, figures), ""], aside=True))
    header = ["source", "N", "spike", "promin.", *(f"κ mod {period}" for period in periods), "verdict"]
    return Sheet(header, lines, list(_side_by_side_notes(probed)))


def _side_by_side_notes(probed: Sequence[ProbedSource]) -> Iterator[str]:
    if len({one.focus for one in probed}) == 1:
        focus = f"T = {probed[0].focus}"
    else:
        focus = ", ".join(f"T = {one.focus} for {one.source.name}" for one in probed)
    yield f"The spike, the prominence and the verdict are those of {focus}; κ is in percent."
    yield RULE
    yield from verdict_notes(one.latest.verdict(one.focus) for one in probed)
    if len({one.result.n for one in probed}) > 1:
        yield "The sources cover different ranges of numbers, and κ depends on N."
    for one in probed:
        focused = one.result.periods[one.focus]
        trained = [] if focused.kappa_trained is None else [trained_in_words(one.focus, focused.kappa_trained)]
        yield from (f"{one.source.name}: {note}" for note in (*one.result.notes, *trained, *focused.notes))


def trained_in_words(period: int, kappa: float) -> str:
    return f"Trained κ mod {period} is {fixed(kappa)}."


def _place(state: ProbedStep, key: str) -> str:
    value = state.place[key]
    return MISSING if value is None else PLACE_COLUMNS[key](value)


def _measured(columns: Columns, figures: Sequence[PeriodProbe]) -> Columns:
    """Return the columns without the optional ones that were not measured."""
    return {
        title: cell
        for title, cell in columns.items()
        if title not in EXTRAS or any(cell(at) != MISSING for at in figures)
    }


def _about_p(result: EmbeddingProbe) -> str:
    tested = sum(at.prominence_p is not None for at in result.periods.values())
    tried = f"the {tested} periods and their" if tested > 1 else "the period's"
    logistic = f" The logistic p is against {_shuffles(result.logistic_shuffles)}." if result.logistic_shuffles else ""
    return f"p is against {_shuffles(result.shuffles)}, and is corrected for {tried} harmonics.{logistic}"


def _shuffles(count: int) -> str:
    return f"{count:,} shuffles, so at least {_p(1 / (1 + count))}"


def _about_extras(columns: Columns) -> list[str]:
    offer = [] if {"blocks", "MLP"} & columns.keys() else ["For a second opinion on κ, add --blocks or --mlp."]
    return [*offer, *(words for title, words in EXTRAS.items() if words and title in columns)]


def _notes_by_period(result: EmbeddingProbe) -> list[str]:
    """Return the notes of all periods. One that several periods share is given once."""
    periods: dict[str, list[str]] = {}
    for period, at in result.periods.items():
        for note in at.notes:
            periods.setdefault(note, []).append(str(period))
    return [f"T = {', '.join(shared)}: {note}" for note, shared in periods.items()]


def interval(at: PeriodProbe) -> str:
    return MISSING if at.kappa is None else f"{fixed(at.kappa_low, 0)} to {fixed(at.kappa_high, 0)}"


def _p(p: float | None) -> str:
    return significant(p) if p and p < 0.001 else fixed(p, 3)


def _period(frequency: Frequency) -> str:
    return f"{round(frequency.period, 2):g}"
