"""The tables of the embedding probe, for the terminal, the page and a paper. Each picks columns of `ProbedStep.row`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from ...core.formatting import count, fixed, significant
from ...probes import EmbeddingProbe
from ...probes.fourier import Frequency
from ...reports.sheets import Column, Row, Sheet, decimals
from .measuring import ProbedSource, ProbedStep
from .verdicts import RULE, VERDICT, verdict_notes

STRONGEST_IN_WORDS = 12


def interval(row: Row) -> str | None:
    """Return the 95% interval of a row's κ."""
    return None if row["kappa"] is None else f"{fixed(row['kappa_low'], 0)} to {fixed(row['kappa_high'], 0)}"


def _p(p: float) -> str:
    return significant(p) if 0 < p < 0.001 else fixed(p, 3)


KAPPAS = [
    Column("κ %", "kappa", fixed),
    Column("95%", interval),
    Column("trained κ", "kappa_trained", fixed, optional=True),
    Column("p(κ)", "kappa_p", _p),
    Column(
        "logistic p",
        "kappa_p_logistic",
        _p,
        optional=True,
        note="logistic p tests κ with the logistic probe itself; the verdict does not use it.",
    ),
    Column(
        "blocks", "kappa_blocks", fixed, optional=True, note="blocks is κ with blocks of neighbouring numbers held out."
    ),
    Column("MLP", "kappa_mlp", fixed, optional=True, note="MLP is the κ of a probe with one hidden layer."),
]
SPIKE, PROMINENCE = Column("spike", "spike", fixed), Column("promin.", "prominence", decimals(2))
PEAKS = [SPIKE, PROMINENCE, Column("p(peak)", "prominence_p", _p)]
SCATTER = {
    "Φ": "phi",
    "lower bound": "fisher_lower",
    "Fisher": "fisher_max",
    "upper bound": "fisher_upper",
    "shuffled": "fisher_shuffled",
    "cond": "cond_sw",
}


def verdict_sheet(probed: ProbedSource) -> Sheet:
    """Return the table with κ, the spike, the prominence and the verdict of each period."""
    result = probed.result
    rows = [_row(probed.latest, period) for period in result.periods]
    alone = ", ".join(f"{fixed(result.periods[t].frequency_prominence)} at T = {t}" for t in probed.headlines)
    note = f"freq. κ is what the numbers' frequency in the data gives alone. Its prominence is {alone}."
    frequency = Column("freq. κ", "frequency_kappa", decimals(0), optional=True, note=note)
    of_periods = shared_notes("T =", {period: at.notes for period, at in result.periods.items()})
    notes = [*result.notes, *of_periods, RULE, *verdict_notes(row["shown"] for row in rows), _about_p(result)]
    if all(row["kappa_blocks"] is None and row["kappa_mlp"] is None for row in rows):
        notes.append("For a second opinion on κ, add --blocks or --mlp.")
    return Sheet.of(rows, [Column("T", "period"), *KAPPAS, frequency, *PEAKS, VERDICT], notes)


def steps_sheet(probed: ProbedSource) -> Sheet:
    """Return the table of each saved step or revision, at the period in focus."""
    rows = [_row(state, probed.focus) for state in probed.steps]
    places = [Column("step", "step", "{:,}".format)]
    if probed.source.revisions:
        places = [Column("revision", "revision"), Column("tokens", "tokens", count, optional=True)]
    note = f"At T = {probed.focus}. p is corrected for the periods, not the steps."
    columns = [*places, *(replace(column, note="") for column in KAPPAS), *PEAKS, VERDICT]
    return Sheet.of(rows, columns, [note, *verdict_notes(row["shown"] for row in rows)])


def scatter_sheet(probed: ProbedSource) -> Sheet:
    rows = [probed.latest.row(period) for period in probed.result.periods]
    notes = []
    if sizes := sorted({row["components"] for row in rows if row["components"]}):
        span = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else f"{sizes[0]}"
        notes.append(
            "The Fisher ratio, its bounds, its value under shuffled labels and cond(S_W) are taken in the top "
            + ("principal component." if sizes == [1] else f"{span} principal components.")
        )
    measures = (Column(title, key, significant) for title, key in SCATTER.items())
    return Sheet.of(rows, [Column("classes", "period", "mod {}".format), *measures], notes)


def strongest_sheet(result: EmbeddingProbe) -> Sheet:
    rows = [asdict(at) | {"frequency": f"{at.k}/{result.n}", "period": _period(at)} for at in result.strongest]
    places = Column("frequency", "frequency"), Column("period", "period"), Column("variance %", "share", fixed)
    note = f"These were picked from {len(result.spectrum)} frequencies, and have no p-value. The slowest are a trend."
    return Sheet.of(rows, [*places, SPIKE, replace(PROMINENCE, title="prominence")], [note])


def strongest_in_words(result: EmbeddingProbe) -> str:
    periods = (f"{_period(at)} ({fixed(at.spike)})" for at in result.strongest[:STRONGEST_IN_WORDS])
    return f"The strongest frequencies, by period (and spike): {', '.join(periods)}."


def side_by_side_sheet(probed: Sequence[ProbedSource]) -> Sheet:
    """Return the table with a row for each source. Under it are its intervals, and its κ on the common numbers."""
    periods = sorted({period for one in probed for period in one.headlines})
    rows: list[Row] = []
    for one in probed:
        by_period = {t: one.latest.row(t) if t in one.result.periods else {"kappa": None} for t in periods}
        kappas = {f"mod{t}": fixed(row["kappa"]) for t, row in by_period.items()}
        intervals = {f"mod{t}": interval(row) for t, row in by_period.items()}
        rows.append({"name": one.source.name, "n": one.result.n, **_row(one.latest, one.focus), **kappas})
        rows.append({"name": "95% interval", "aside": True, **intervals})
        if one.common:
            kappas = {f"mod{t}": fixed(kappa) for t, kappa in one.common_kappas.items()}
            rows.append({"name": f"on 0 to {one.common.n - 1}", "aside": True, "n": one.common.n, **kappas})
    columns = [Column("source", "name"), Column("N", "n"), SPIKE, PROMINENCE]
    columns += [Column(f"κ mod {t}", f"mod{t}") for t in periods]
    return Sheet.of(rows, [*columns, VERDICT], _side_by_side_notes(probed))


def _side_by_side_notes(probed: Sequence[ProbedSource]) -> Iterator[str]:
    if len({one.focus for one in probed}) == 1:
        focus = f"T = {probed[0].focus}"
    else:
        focus = ", ".join(f"T = {one.focus} for {one.source.name}" for one in probed)
    yield f"The spike, the prominence and the verdict are those of {focus}; κ is in percent."
    yield RULE
    yield from verdict_notes(one.latest.verdict(one.focus) for one in probed)
    if len({one.result.n for one in probed}) > 1:
        yield "κ depends on N, so compare the sources by the lines that have the same N."
    for one in probed:
        at = one.result.periods[one.focus]
        trained = [] if at.kappa_trained is None else [f"Trained κ mod {one.focus} is {fixed(at.kappa_trained)}."]
        yield from (f"{one.source.name}: {note}" for note in (*one.result.notes, *trained, *at.notes))


def _row(state: ProbedStep, period: int) -> Row:
    return {**state.place, **state.row(period), "shown": state.verdict(period)}


def _about_p(result: EmbeddingProbe) -> str:
    def shuffles(count: int) -> str:
        return f"{count:,} shuffles, so at least {_p(1 / (1 + count))}"

    tested = sum(at.prominence_p is not None for at in result.periods.values())
    tried = f"the {tested} periods and their" if tested > 1 else "the period's"
    logistic = f" The logistic p is against {shuffles(result.logistic_shuffles)}." if result.logistic_shuffles else ""
    return f"p is against {shuffles(result.shuffles)}, and is corrected for {tried} harmonics.{logistic}"


def shared_notes(name: str, notes: Mapping[int, Sequence[str]]) -> list[str]:
    """Return each note once, after the periods or layers that have it, as in "Layer 1, 2: ..."."""
    owners: dict[str, list[str]] = {}
    for number, own in notes.items():
        for note in own:
            owners.setdefault(note, []).append(str(number))
    return [f"{name} {', '.join(numbers)}: {note}" for note, numbers in owners.items()]


def _period(frequency: Frequency) -> str:
    return f"{round(frequency.period, 2):g}"
