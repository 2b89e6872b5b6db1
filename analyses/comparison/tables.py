"""The tables of a comparison of runs, and the notes under them."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...core.formatting import MISSING, count, fixed, listed, significant
from ...data.vocabulary import OWN, SINGLE
from ...experiment.emergence import ACCURACIES, EMERGENCE, EXACT_MATCH
from ...experiment.run import Run
from ...experiment.traits import PLANTED, describe, in_common
from ...probes.embeddings import frequency_alone
from ...probes.notes import kappa_divisors
from ...probes.results import GEOMETRIC_KAPPA, metric_key
from ...probes.table import MIN_ROWS
from ...reports.sheets import Column, Row, Sheet, decimals
from ..embeddings.report import accuracy_keys
from ..embeddings.verdicts import RULE, VERDICT, verdict_notes
from .analysis import FIRST_100, HIDDEN, PAIRS, SPELLING, Comparison, Condition, SeedMean, kappa_key
from .conditions import is_on_text
from .planted import SYNTHETIC, planted_notes
from .published import PUBLISHED_PERIODS, Published, RankCorrelation

OTHER_SCALE = "†"
FURTHER_KAPPAS = {FIRST_100: "0 to 99", HIDDEN: "hidden states", SPELLING: "spelling alone"}
"""The name of each further line of the table, by the prefix of its metrics."""
FEWER_NUMBERS = (
    "left-2 has only the numbers 0 to 99, and the same structure gives a lower and noisier κ on 100 numbers than on "
    '1,000. Compare it only with κ on the same numbers, as on a line "0 to 99". Its other measures depend on how '
    "many numbers there are too."
)
BY_SPELLING = (
    "Single digits leave too few embeddings to probe. The hidden states are the last layer's, at the last token of "
    "each number from 0 to 999. That token is the last digit, so spelling alone gives κ 100, with no model. "
    "Their κ is therefore no sign of learning, has no verdict, and does not compare with the embeddings'."
)
OTHER_TOKENS = (
    "The groupings cut one text into different tokens, so a budget or a row of tokens covers less text where groups "
    "are shorter."
)
OTHER_ROWS = (
    "Balanced sampling shares the rows among a grouping's own number tokens, so the groupings train on different "
    "places in the text. Each of left-2's gets ten times the rows, and single digits balance only 0 to 9."
)
NAME = Column("", "name")


class Measure(NamedTuple):
    """A metric that a table shows as its mean over seeds, ± the standard deviation."""

    key: str
    """{base} in it stands for the base of the condition's numbers."""
    format: Callable[[float], str] = fixed

    def key_in(self, condition: Condition) -> str:
        return self.key.format(base=condition.period)


SCORES = {
    "loss": Measure("held_out_original/loss", decimals(3)),
    "exact %": Measure(EXACT_MATCH, decimals(1, scale=100)),
    "spike": Measure("probe/spike/T{base}"),
    "promin.": Measure("probe/prominence/T{base}", decimals(2)),
}
TRAINED = {"trained κ": Measure("probe/kappa_trained/mod{base}")}
HEAD = {"head κ": Measure("head/kappa/mod{base}")}
SPARE = ("spike", "loss", "promin.", "exact %", *HEAD)  # in the order in which a narrow terminal leaves them out
SCATTER = {
    "Fisher ratio": Measure("probe/fisher_max/T{base}", significant),
    "Φ": Measure("probe/phi/T{base}", significant),
    "cond(S_W)": Measure("probe/cond_sw/T{base}", significant),
}


def kappa_sheet(comparison: Comparison) -> Sheet:
    """Return the summary picture's table: a line for each condition, with the paper's κ or the planted answer."""
    conditions, periods = comparison.conditions, {f"κ mod {period}": period for period in comparison.periods}
    scores, others = _measured(SCORES, conditions), _measured(TRAINED | HEAD, conditions)
    if len(comparison.held_out_sets) > 1:
        scores.pop("loss", None)
    measures = scores | {title: Measure(metric_key("kappa", period)) for title, period in periods.items()} | others
    rows: list[Row] = []
    for group, own in comparison.groups.items():
        if len(comparison.groups) > 1:
            rows.append({"name": ": ".join(filter(None, (group.title, shared_by(own)))), "heading": True})
        for condition in own:
            cells = {"seeds": condition.seeds_in_words, "known": condition.hints or _kappas_of(condition.published)}
            rows.append({**_mean_row(condition, measures), **cells, "shown": condition.shown_verdict})
            rows += _further_rows(condition, periods)
    seeds = [] if comparison.seeds_in_words else ["seeds"]
    columns = [NAME, *_columns(*seeds, *measures)]
    known = {"planted": any(c.hints for c in conditions), "paper": any(c.published for c in conditions)}
    if title := " or ".join(name for name, is_there in known.items() if is_there):
        columns.append(Column(title, "known"))
    sheet = Sheet.of(rows, [*columns, VERDICT], _kappa_notes(comparison, measures))
    return replace(sheet, spare=[title for title in SPARE if title in measures])


def shared_by(conditions: Sequence[Condition]) -> str:
    """Return the traits that these conditions share and their names leave out, as in "LSTM, AdamW, on text"."""
    named = {word for condition in conditions for word in condition.short_name.words}
    traits = [{key: "" if word in named else word for key, word in each.first.traits.items()} for each in conditions]
    task = in_common([{"task": each.pop("task")} for each in traits])
    return ", ".join(filter(None, (in_common(traits), task and f"on {SYNTHETIC if task == PLANTED else task}")))


def scatter_sheet(comparison: Comparison) -> Sheet:
    rows: list[Row] = []
    notes = []
    for condition in comparison.conditions:
        rows.append(_mean_row(condition, SCATTER))
        if (published := condition.published) and published.scatter:
            cells = dict(zip(SCATTER, map(significant, published.scatter), strict=True))
            rows.append({"name": "paper", "aside": True, **cells})
            notes = ["The paper does not say how it took these three, so they compare with ours in order only."]
    return Sheet.of(rows, [NAME, *_columns(*SCATTER)], notes)


def accuracy_sheet(comparison: Comparison, kind: str) -> Sheet | None:
    """Return the table of held-out exact match by `length` or by `carries`, or None if no run logged it."""
    keys = accuracy_keys({key for condition in comparison.conditions for key in condition.means}, kind)
    measures = {str(size): Measure(key, decimals(0, scale=100)) for size, key in keys.items()}
    rows = [_mean_row(c, measures) for c in comparison.conditions if not is_on_text(c.first)]
    note = "In percent. The rarest kinds have few problems."
    return Sheet.of(rows, [Column(kind, "name"), *_columns(*measures)], [note]) if keys else None


def emergence_sheet(comparison: Comparison) -> Sheet | None:
    """Return the table of when κ emerged, or None if it did in no run."""
    rows, any_emerged = [], False
    for condition in comparison.conditions:
        run, courses = condition.first, condition.courses
        steps = [course["emerges"] for course in courses if course["emerges"] is not None]
        any_emerged |= bool(steps)
        if condition.is_probed and not (run.is_baseline or run.state.is_faulty or run.by_construction):
            rows.append(
                {
                    "name": condition.title,
                    "emerges in": f"{len(steps)} of {len(courses)}",
                    "at step": _range(steps),
                    "last step": f"{run.step:,}",
                    "still learning": f"{sum(course['still_learning'] for course in courses)} of {len(courses)}",
                }
            )
    columns = [NAME, *_columns("emerges in", "at step", "last step", "still learning")]
    return Sheet.of(rows, columns, [f"{EMERGENCE}, at {comparison.base}."]) if any_emerged else None


def survival_sheet(comparison: Comparison) -> Sheet | None:
    """Return the table of how long each branch kept the κ that its parent had, or None if no branch has a κ."""
    rows = []
    notes = [
        f"κ is the seeds' mean, at {comparison.base}. Steps count from the branch's start to its end, to its first "
        f"probe with under half of the κ that it began with, and to its first with under {GEOMETRIC_KAPPA}. The last "
        f"two give the range over the seeds that began with {GEOMETRIC_KAPPA} or more, and are only as fine as "
        "log.probe_every_steps."
    ]
    for condition in comparison.conditions:
        run, courses = condition.first, [course for course in condition.courses if "branch/kappa" in course]
        if not (condition.is_finished and courses and run.branch and run.step):
            continue
        emerged = [course for course in courses if course["branch/kappa"] >= GEOMETRIC_KAPPA]
        lost = [course["branch/steps_to_lose"] for course in emerged]
        at_end = condition.means.get(metric_key("kappa", condition.period))
        rows.append(
            {
                "branch": condition.title,
                "κ at start": fixed(statistics.fmean(course["branch/kappa"] for course in courses)),
                "at end": fixed(at_end.mean) if at_end else None,
                "steps": f"{run.step - run.branch.step:,}",
                "to halve": _range([course["branch/steps_to_half"] for course in emerged]),
                "to lose": _range(lost),
                "lost in": f"{len(lost) - lost.count(None)} of {len(lost)}" if lost else None,
            }
        )
        notes.append(f"{condition.title}: {run.branch.changes_in_words}.")
    return Sheet.of(rows, _columns(*rows[0]), notes) if rows else None


def learning_speed_sheet(comparison: Comparison) -> Sheet | None:
    """Return the table of the tokens that each condition needed to get its sums right, or None if none ever did."""
    rows: list[Row] = []
    titles, any_reached = {percent: f"{percent}% exact" for percent in ACCURACIES}, False
    for condition in comparison.conditions:
        if EXACT_MATCH not in condition.means or condition.first.state.is_faulty:
            continue
        medians, ranges = {}, {}
        for percent, title in titles.items():
            by_seed = [course[f"tokens_to_exact/{percent}"] for course in condition.courses]
            # A seed that never got there counts as the slowest. Leaving it out would flatter its condition.
            median = statistics.median(math.inf if tokens is None else tokens for tokens in by_seed)
            medians[title] = count(median) if median < math.inf else None
            if set(by_seed) != {None}:
                ranges[title], any_reached = _range(by_seed, count, "never"), True
        at_end = count(condition.first.logged["tokens"])
        rows.append({"tokens to": condition.title, **medians, "the end": at_end})
        if len(condition.finals) > 1:
            rows.append({"tokens to": condition.seeds_in_words, "aside": True, **ranges})
    note = (
        "The tokens trained on at the first probe with that held-out exact match: the median seed's, "
        f"and below it the range. {MISSING} means that half of the seeds or more never got there."
    )
    return Sheet.of(rows, _columns("tokens to", *titles.values(), "the end"), [note]) if any_reached else None


def runs_sheet(comparison: Comparison) -> Sheet:
    """Return the table of every run by itself, since a mean can hide a seed that went its own way."""
    kappas = [Column(f"κ mod {period}", metric_key("kappa", period), fixed) for period in comparison.periods]
    figures = [*_columns("seed"), Column("tokens", "tokens", count), Column("parameters", "parameters", count), *kappas]
    undefined: dict[Any, Any] = dict.fromkeys(column.key for column in figures)
    rows = [
        {**undefined, **final.metrics, "run": run.name, "detail": describe(run.traits), "seed": run.seed}
        | {"tokens": run.logged.get("tokens") or None, "parameters": run.parameters.get("total")}
        | {"state": run.state.in_report}
        for condition in comparison.conditions
        for run, final in zip(condition.runs, condition.finals, strict=True)
    ]
    rows += [{**undefined, "run": run.name, "state": run.state.in_report} for run in comparison.absent]
    rows += [{**undefined, "run": name, "state": "a repeat"} for name in comparison.repeats]
    return Sheet.of(rows, [*_columns("run"), *figures, Column("state", "state", wordy=True)])


def _columns(*titles: str) -> list[Column]:
    """Return columns whose keys are their titles."""
    return [Column(title, title) for title in titles]


def _measured(measures: Mapping[str, Measure], conditions: Sequence[Condition]) -> dict[str, Measure]:
    return {title: each for title, each in measures.items() if any(each.key_in(c) in c.means for c in conditions)}


def _mean_row(condition: Condition, measures: Mapping[str, Measure]) -> Row:
    run = condition.first
    cells = {title: _with_spread(condition.means.get(m.key_in(condition)), m.format) for title, m in measures.items()}
    return {"name": condition.title, "detail": describe(run.traits) if condition.label == run.name else "", **cells}


def _with_spread(value: SeedMean | None, write: Callable[[float], str] = fixed) -> str:
    return MISSING if value is None else write(value.mean) + ("" if value.sd is None else f" ±{write(value.sd)}")


def _further_rows(condition: Condition, periods: Mapping[str, int]) -> Iterator[Row]:
    """Yield each line of κ that the groupings of digits add."""
    for prefix, name in FURTHER_KAPPAS.items():
        kappas = {title: kappa for title, t in periods.items() if (kappa := condition.means.get(kappa_key(prefix, t)))}
        if kappas:
            yield {"name": name, "aside": True, **{title: _with_spread(kappa) for title, kappa in kappas.items()}}


def _kappas_of(paper: Published | None) -> str:
    return paper.kappas_in_words + ("" if paper.same_scale else OTHER_SCALE) if paper else ""


def _range(
    by_seed: Sequence[float | None], write: Callable[[float], str] = "{:,}".format, later: str = "not yet"
) -> str:
    """Return the range of the seeds' values. None stands for something that did not happen before the run ended."""
    ordered = [*map(write, sorted(value for value in by_seed if value is not None)), *[later] * by_seed.count(None)]
    return " to ".join(dict.fromkeys([ordered[0], ordered[-1]])) if ordered else MISSING


def _kappa_notes(comparison: Comparison, measures: Mapping[str, Measure]) -> Iterator[str]:
    conditions = comparison.conditions
    yield from planted_notes(comparison.runs)
    seeds = comparison.seeds_in_words or "seeds"
    has_seeds = len(comparison.runs) > len(conditions)
    spread = f"Figures are means over {seeds}, ± their standard deviation" if has_seeds else "One seed each"
    others = "".join(f", {title}" for title in TRAINED | HEAD if title in measures)
    names = {"loss": "Loss", "exact %": "Exact match"}
    held_out = "".join(f" {name} is held out." for title, name in names.items() if title in measures)
    yield f"{spread}. κ is in percent. Spike, prominence{others} and verdict are at {comparison.base}.{held_out}"
    if HEAD.keys() & measures.keys():
        yield "Head κ is that of the number rows of an untied output head."
    yield RULE
    yield from verdict_notes(condition.shown_verdict for condition in conditions)
    if len(sets := comparison.held_out_sets) > 1 and _measured({"loss": SCORES["loss"]}, conditions):
        apart = dict.fromkeys(key for name in sets for key, _ in name.settings)
        yield f"There is no column of losses, since the held-out rows differ in {listed(apart)}."
    if "loss" in measures and {condition.first.traits["corpus"] for condition in conditions} - {"original", ""}:
        yield "Every loss is on the original text, whatever control the run trained under."
    cautioned: dict[str, list[str]] = {}
    for condition in conditions:
        for note in _cautions(condition):
            cautioned.setdefault(note, []).append(condition.title)
    for note, labels in cautioned.items():
        yield note if len(labels) == len(conditions) > 1 else f"{'; '.join(labels)}: {note}"
    yield from _grouping_notes(comparison)
    yield from _frequency_notes(comparison.runs)
    yield from _paper_notes(comparison)


def _cautions(condition: Condition) -> Iterator[str]:
    run, (first, *others) = condition.first, condition.finals
    kappas = {t: condition.means.get(metric_key("kappa", t)) for t in run.headline_periods}
    means = {period: kappa.mean if kappa else None for period, kappa in kappas.items()}
    yield from (f"n mod {divisor} explains κ mod {run.period}." for divisor in kappa_divisors(run.period, means))
    if (source := run.config.get("init.embeddings")) and not run.branch:
        fate = "were frozen" if run.config.get("init.frozen") else "did not start at random"
        yield f"Its number embeddings came from {source}, and {fate}."
    if not condition.is_probed and not (run.digits == SINGLE and condition.is_finished):
        yield "Too few numbers are single tokens for a probe. --analysis layers reads them from the hidden states."
    for note in dict.fromkeys(note for final in condition.finals for note in final.notes):
        names = [final.run.name for final in condition.finals if note in final.notes]
        yield note if len(names) == len(condition.finals) else f"In {listed(names)}: {note}"
    if others and run.is_baseline and all(other.metrics == first.metrics for other in others):
        yield "The seed does not change this baseline, so its spread of 0 is no measure of precision."


def _grouping_notes(comparison: Comparison) -> Iterator[str]:
    """Yield the notes on what the groupings of digits among these runs do to the table's figures."""
    if any(run.digits == PAIRS for run in comparison.runs):
        yield FEWER_NUMBERS
    if any(kappa_key(HIDDEN, condition.period) in condition.means for condition in comparison.conditions):
        yield BY_SPELLING
    models = [run for run in comparison.runs if is_on_text(run) and not run.is_baseline]
    lengths = dict.fromkeys((run.digits or OWN, run.config.get("data.context")) for run in models)
    groupings = {digits for digits, _ in lengths}
    if len(groupings) < 2:
        return
    yield OTHER_TOKENS
    if any(run.config.get("data.sampling") == "balanced" for run in models):
        yield OTHER_ROWS
    # If the length of a row goes with the grouping, the labels do not show it.
    if len(lengths) == len(groupings) and len({length for _, length in lengths}) > 1:
        yield f"Tokens in a row: {listed(f'{length} for {digits}' for digits, length in lengths)}."


def _frequency_notes(runs: Sequence[Run]) -> Iterator[str]:
    """Say what frequency alone gives. Each seed and each control reads other numbers, so it may be a range."""
    every = {tuple(run.info.get("number_counts") or ()) for run in runs}
    if counted := [counts for counts in every if len(counts) >= MIN_ROWS]:
        kappas = {
            t: [frequency_alone(counts, t, 0)["frequency_kappa"] for counts in counted] for t in PUBLISHED_PERIODS
        }
        each = (f"{_range([k for k in own if k is not None], fixed)} mod {t}" for t, own in kappas.items())
        yield f"The numbers' frequency in the text alone gives κ {', '.join(each)}."


def _paper_notes(comparison: Comparison) -> Iterator[str]:
    """Say where the published values come from, and how well our lines follow their order."""
    published = {each.first: each.published for each in comparison.conditions if each.published}
    if not published:
        return
    note = "Paper: κ mod 2/5/10 in Fu et al., Convergent Evolution, arXiv 2604.20817."
    if any(map(is_on_text, published)):
        note += " Their text is FineWeb-Edu, read in sequence in rows of 1,024 tokens."
    if not all(figures.same_scale for figures in published.values()):
        note += f" {OTHER_SCALE} marks another scale than ours: about 300M parameters, 3B to 10B tokens."
    yield note

    def in_words(found: RankCorrelation) -> str:
        return f"{found.rho:.2f} mod {found.period} ({'p < 0.001' if found.p < 0.001 else f'p = {found.p:.2g}'})"

    correlations = comparison.rank_correlations
    for of, n in dict.fromkeys((found.of, found.n) for found in correlations):
        each = ", ".join(in_words(found) for found in correlations if (found.of, found.n) == (of, n))
        lines = "lines that have one" if of == "lines" else "lines of the Transformer with Muon"
        yield f"Rank correlation with the published κ, over the {n} {lines}: {each}."
