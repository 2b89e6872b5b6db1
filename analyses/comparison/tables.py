"""The tables of a comparison."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from ...core import formatting
from ...core.formatting import MISSING, count, fixed, significant
from ...data.vocabulary import SINGLE
from ...experiment.emergence import (
    ACCURACIES,
    EMERGENCE,
    EXACT_MATCH,
    emergence,
    is_still_learning,
    survival,
    tokens_to_accuracies,
    tokens_to_reach,
)
from ...experiment.run import State
from ...experiment.traits import PLANTED, describe
from ...probes.embeddings import frequency_alone
from ...probes.notes import divisor_of_kappa
from ...probes.results import GEOMETRIC_KAPPA, metric_key
from ...probes.table import MIN_ROWS
from ...reports.sheets import Line, Sheet
from ..embeddings.verdicts import RULE, verdict_notes
from .analysis import (
    FURTHER_KAPPAS,
    Comparison,
    Condition,
    SeedMean,
    grouping_notes,
    groupings_differ,
    in_words,
    kappa_key,
    rank_correlations,
)
from .conditions import swept_values
from .published import PUBLISHED_PERIODS, Published

OTHER_SCALE = "†"


@dataclass(frozen=True)
class Column:
    """A column of a table: a metric's key, and how to format its value."""

    key: str
    """{base} in it stands for the base of the condition's numbers."""
    write: Callable[[float], str] = fixed

    def of(self, condition: Condition) -> SeedMean | None:
        return condition.means.get(self.key.format(base=condition.period))


SCORES = {
    "loss": Column("held_out_original/loss", lambda value: fixed(value, 3)),
    "exact %": Column("held_out/exact_match", lambda value: fixed(100 * value)),
    "spike": Column("probe/spike/T{base}"),
    "promin.": Column("probe/prominence/T{base}", lambda value: fixed(value, 2)),
}
TRAINED = Column("probe/kappa_trained/mod{base}")
HELD_OUT = {"loss": "Loss", "exact %": "Exact match"}
SCATTER = {
    "Fisher ratio": Column("probe/fisher_max/T{base}", significant),
    "Φ": Column("probe/phi/T{base}", significant),
    "cond(S_W)": Column("probe/cond_sw/T{base}", significant),
}


def kappa_sheet(comparison: Comparison) -> Sheet:
    """Return the paper's table, with the spread over seeds and the published values under each condition."""
    conditions, kappas = comparison.conditions, _kappas(comparison)
    scores = {title: column for title, column in SCORES.items() if any(map(column.of, conditions))}
    problems_differ = "exact %" in scores and len({c.first.traits["task"] for c in conditions}) > 1
    if problems_differ or groupings_differ([condition.first for condition in conditions]):
        scores.pop("loss", None)  # the losses of different problems or tokens do not belong in one column
    trained = {"trained κ": TRAINED} if any(map(TRAINED.of, conditions)) else {}
    lines: list[Line] = []
    for condition in conditions:
        lines += _lines(comparison, condition, scores | kappas | trained, str(condition.shown_verdict))
        for name, cells in _further_kappas(comparison, condition):
            lines.append(Line([name, *[""] * len(scores), *cells, *[""] * len(trained), ""], aside=True))
        if published := condition.published:
            theirs = [_published_kappa(published, period) for period in comparison.periods] + [""] * len(trained)
            lines.append(Line([_published_name(published), *[""] * len(scores), *theirs, ""], aside=True))
    return Sheet(["", *scores, *kappas, *trained, "verdict"], lines, list(_notes(comparison, scores | trained)))


def emergence_sheet(comparison: Comparison) -> Sheet | None:
    """Return the table of when κ emerged, or None if it did in no run."""
    lines = []
    for condition in comparison.conditions:
        steps, runs = condition.emergences, [final.run for final in condition.finals]
        if condition.is_probed and not (runs[0].is_baseline or runs[0].state.is_faulty or runs[0].has_number_code):
            span = " to ".join(dict.fromkeys(f"{end(steps):,}" for end in (min, max))) if steps else MISSING
            emerged, learning = (f"{n} of {len(runs)}" for n in (len(steps), sum(map(is_still_learning, runs))))
            lines.append(Line([condition.label + condition.mark, emerged, span, f"{runs[0].step:,}", learning]))
    header = ["", "emerges in", "at step", "last step", "still learning"]
    notes = [f"{EMERGENCE}, at {comparison.base}."]
    return Sheet(header, lines, notes) if any(c.emergences for c in comparison.conditions) else None


def accuracy_sheet(comparison: Comparison, kind: str) -> Sheet | None:
    """Return the table of held-out exact match by `length` or by `carries`, or None if no run logged it."""
    prefix = f"held_out/exact_match/{kind}"
    endings = {key.removeprefix(prefix) for condition in comparison.conditions for key in condition.means}
    sizes = sorted(int(ending) for ending in endings if ending.isdecimal())
    columns = {str(size): Column(f"{prefix}{size}", lambda value: fixed(100 * value, 0)) for size in sizes}
    lines = [line for condition in comparison.conditions for line in _lines(comparison, condition, columns)]
    return Sheet([kind, *columns], lines, ["In percent. The rarest kinds have few problems."]) if sizes else None


def scatter_sheet(comparison: Comparison) -> Sheet:
    lines: list[Line] = []
    for condition in comparison.conditions:
        lines += _lines(comparison, condition, SCATTER)
        if (published := condition.published) and published.scatter:
            lines.append(Line([_published_name(published), *map(significant, published.scatter)], aside=True))
    notes = ["The paper does not say how it took these three, so they compare with ours in order only."]
    has_published = any(c.published and c.published.scatter for c in comparison.conditions)
    return Sheet(["", *SCATTER], lines, notes if has_published else [])


def runs_sheet(comparison: Comparison) -> Sheet:
    """Return the table of every run by itself, since a mean can hide a seed that went its own way."""
    kappas = _kappas(comparison)
    header = ["run", "seed", "tokens", "parameters", *kappas, "state"]
    lines = []
    for final in (final for condition in comparison.conditions for final in condition.finals):
        run = final.run
        sizes = (run.logged.get("tokens"), run.parameters.get("total"))
        cells = [
            run.name,
            formatting.printable(run.config.get("seed", MISSING)),
            *(formatting.count(size) if size else MISSING for size in sizes),
            *(fixed(final.metrics.get(column.key)) for column in kappas.values()),
            run.state.in_report,
        ]
        lines.append(Line(cells, detail=describe(run.traits)))
    states = [(absence.name, absence.state.in_report) for absence in comparison.absent]
    states += [(name, "a repeat") for name in comparison.repeats]
    lines += [Line([name, *[MISSING] * (len(header) - 2), state]) for name, state in states]
    return Sheet(header, lines, wordy=frozenset({"state"}))


def condition_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of table.csv."""
    records = []
    for condition in comparison.conditions:
        published = condition.published
        record: dict[str, object] = {
            "label": condition.label,
            **condition.first.traits,
            **swept_values([final.run for final in condition.finals], comparison.swept_keys),
            "seeds": len(condition.finals),
            "finished": condition.first.finished,
            "state": condition.first.state.in_report,
            **{f"verdict/T{period}": condition.verdict(period) for period in (10, condition.period)},
            "undecided": condition.is_undecided,
            "by_construction": condition.first.has_number_code,
            **{f"published/kappa/mod{t}": published and published.kappa.get(t) for t in comparison.periods},
            "published/same_scale": published and published.same_scale,
        }
        for key, value in condition.means.items():
            record |= {key: value.mean, f"{key}/sd": value.sd}
        records.append(record)
    return records


def run_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of runs.csv."""
    records: list[dict[str, object]] = [
        {
            "run": final.run.name,
            "state": final.run.state_in_words,
            "label": condition.label,
            **final.run.traits,
            **swept_values([final.run], comparison.swept_keys),
            "seed": final.run.config.get("seed"),
            "step": final.run.step,
            "tokens": final.run.logged.get("tokens"),
            "emerges": emergence(final.run),
            "still_learning": is_still_learning(final.run),
            **tokens_to_accuracies(final.run),
            **survival(final.run),
            **final.metrics,
        }
        for condition in comparison.conditions
        for final in condition.finals
    ]
    return records + [{"run": absence.name, "state": absence.state_in_words} for absence in comparison.absent]


def _lines(comparison: Comparison, condition: Condition, columns: Mapping[str, Column], *words: str) -> Iterator[Line]:
    """Yield a condition's row of means, which ends with `words`, and under it the row of spreads."""
    values = [(column, column.of(condition)) for column in columns.values()]
    means = [column.write(value.mean) if value else MISSING for column, value in values]
    spreads = [f"±{column.write(value.sd)}" if value and value.sd is not None else "" for column, value in values]
    run, seeds, blanks = condition.first, len(condition.finals), [""] * len(words)
    detail = describe(run.traits) if condition.label == run.name else ""
    yield Line([condition.label, *means, *words], detail=detail)
    if run.state is not State.FINISHED:
        yield Line([run.state.in_report, *spreads, *blanks], aside=True)
    elif comparison.has_seeds:
        yield Line([f"{seeds} seeds" if seeds > 1 else "1 seed", *spreads, *blanks], aside=True)


def _further_kappas(comparison: Comparison, condition: Condition) -> Iterator[tuple[str, list[str]]]:
    """Yield the name and the cells of each line that the groupings add, and of its spreads if the seeds differ."""
    for prefix, name in FURTHER_KAPPAS.items():
        kappas = [condition.means.get(kappa_key(prefix, period)) for period in comparison.periods]
        if any(kappas):
            yield name, [fixed(kappa.mean) if kappa else "" for kappa in kappas]
        if any(kappa and kappa.sd for kappa in kappas):
            yield "", [f"±{fixed(kappa.sd)}" if kappa else "" for kappa in kappas]


def _published_name(published: Published) -> str:
    return "published" if published.same_scale else f"published {OTHER_SCALE}"


def _published_kappa(published: Published, period: int) -> str:
    if published.kappa_range and period in PUBLISHED_PERIODS:
        return "{} to {}".format(*published.kappa_range)
    return str(published.kappa.get(period, ""))


def _kappas(comparison: Comparison) -> dict[str, Column]:
    return {f"κ mod {period}": Column(metric_key("kappa", period)) for period in comparison.periods}


def _notes(comparison: Comparison, scores: Mapping[str, Column]) -> Iterator[str]:
    conditions = comparison.conditions
    held_out = "".join(f" {name} is held out." for title, name in HELD_OUT.items() if title in scores)
    trained = ", trained κ" if "trained κ" in scores else ""
    yield f"κ is in percent. Spike, prominence{trained} and verdict are at {comparison.base}.{held_out}"
    yield RULE
    yield from verdict_notes(condition.shown_verdict for condition in conditions)
    if "loss" in scores and {condition.first.traits["corpus"] for condition in conditions} - {"original", ""}:
        yield "Every loss is on the original text, whatever control the run trained under."
    if any(condition.first.traits["task"] == PLANTED for condition in conditions):
        yield "A planted corpus calibrates the instrument. Its figures are no result about language."
    if comparison.has_seeds:
        yield "Figures are means over seeds, ± their standard deviation."
    cautioned: dict[str, list[str]] = {}
    for condition in conditions:
        for note in _cautions(condition):
            cautioned.setdefault(note, []).append(condition.label)
    for note, labels in cautioned.items():
        yield note if len(labels) == len(conditions) > 1 else f"{'; '.join(labels)}: {note}"
    yield from grouping_notes([final for condition in conditions for final in condition.finals])
    yield from _frequency_notes(comparison)
    if published := [condition.published for condition in conditions if condition.published]:
        on_text = any(c.published and c.first.config.get("data.task") == "text" for c in conditions)
        corpus = " Their text is FineWeb-Edu." if on_text else ""
        yield f"Published: Fu et al., Convergent Evolution, arXiv 2604.20817.{corpus}"
        if not all(figures.same_scale for figures in published):
            yield f"{OTHER_SCALE} At another scale than ours: about 300M parameters, 3B to 10B tokens."
        yield from in_words(rank_correlations(comparison))


def _cautions(condition: Condition) -> Iterator[str]:
    kappas = {t: condition.means.get(metric_key("kappa", t)) for t in condition.first.headline_periods}
    means = {period: kappa.mean if kappa else None for period, kappa in kappas.items()}
    yield from divisor_of_kappa(condition.period, means, f"κ mod {condition.period}")
    first, *others = condition.finals
    if first.run.branch:
        if first.run.config.get("init.frozen"):
            yield "Its number embeddings are its parent's, frozen, so κ is not its own."
        if len({final.run.branch and final.run.branch.checksum for final in condition.finals}) <= len(others):
            yield "Some of its seeds share a parent, so they spread less than separate runs would."
    elif source := first.run.config.get("init.embeddings"):
        fate = "were frozen, so κ is not its own" if first.run.config.get("init.frozen") else "did not start at random"
        yield f"Its number embeddings came from {formatting.printable(source)}, and {fate}."
    if not condition.is_probed and not (first.run.digits == SINGLE and first.run.state is State.FINISHED):
        yield "Too few numbers are single tokens for a probe. --analysis layers reads them from the hidden states."
    for note in dict.fromkeys(note for final in condition.finals for note in final.notes):
        names = [final.run.name for final in condition.finals if note in final.notes]
        yield note if len(names) == len(condition.finals) else f"In {formatting.listed(names)}: {note}"
    if others and condition.first.is_baseline and all(other.metrics == first.metrics for other in others):
        yield "The seed does not change this baseline, so its spread of 0 is no measure of precision."


def _frequency_notes(comparison: Comparison) -> Iterator[str]:
    labels: dict[tuple[float, ...], list[str]] = {}
    for condition in comparison.conditions:
        if len(counts := condition.first.info.get("number_counts") or ()) >= MIN_ROWS:
            labels.setdefault(tuple(counts), []).append(condition.label)
    for counts, sharing in labels.items():
        kappas = [fixed(frequency_alone(counts, period, 0)["frequency_kappa"]) for period in PUBLISHED_PERIODS]
        where = f" for {formatting.listed(sharing, most=1)}" if len(labels) > 1 else ""
        yield f"The numbers' frequency in the text alone gives κ {' / '.join(kappas)}{where}."


HEADER = ["branch", "κ at start", "at end", "steps", "to halve", "to lose", "lost in"]
NOTE = (
    "Steps count from the branch's start to its end, to its first probe with under half of the κ that it began with, "
    f"and to its first with under {GEOMETRIC_KAPPA}. The last two give the range over the seeds that began with "
    f"{GEOMETRIC_KAPPA} or more, and are only as fine as log.probe_every_steps."
)


def survival_sheet(comparison: Comparison) -> Sheet | None:
    """Return the table, or None if no branch has a κ."""
    branches = [each for each in comparison.conditions if each.first.state is State.FINISHED and survival(each.first)]
    lines = [Line([condition.label, *_cells(condition)]) for condition in branches]
    changes = [f"{each.label}: {each.first.branch.changes_in_words}." for each in branches if each.first.branch]
    return Sheet(HEADER, lines, [f"κ is the seeds' mean, at {comparison.base}. {NOTE}", *changes]) if lines else None


def _cells(condition: Condition) -> Iterator[str]:
    run, by_seed = condition.first, [survival(final.run) for final in condition.finals]
    at_start, at_end = [seed.get("branch/kappa") for seed in by_seed], metric_key("kappa", condition.period)
    yield fixed(fmean(kappa for kappa in at_start if kappa is not None))
    yield fixed(condition.means[at_end].mean) if at_end in condition.means else MISSING
    yield f"{run.step - run.branch.step:,}" if run.step and run.branch else MISSING
    emerged = [seed for seed, kappa in zip(by_seed, at_start, strict=True) if (kappa or 0) >= GEOMETRIC_KAPPA]
    yield _range([seed["branch/steps_to_half"] for seed in emerged])
    yield _range(lost := [seed["branch/steps_to_lose"] for seed in emerged])
    yield f"{len(lost) - lost.count(None)} of {len(lost)}" if lost else MISSING


def _range(by_seed: Sequence[float | None]) -> str:
    """Return the range of some steps, in which None stands for a fall that did not come before the branch ended."""
    ordered = [f"{steps:,}" for steps in sorted(filter(None, by_seed))] + ["not yet"] * by_seed.count(None)
    return " to ".join(dict.fromkeys([ordered[0], ordered[-1]])) if ordered else MISSING


SPEED_NOTE = (
    "The tokens trained on at the first probe with that held-out exact match: the median seed's, "
    f"and below it the range. {MISSING} means that half of the seeds or more never got there."
)


def learning_speed_sheet(comparison: Comparison) -> Sheet | None:
    """Return the table, or None if no run reached the lowest accuracy."""
    lines, any_reached = [], False
    for condition in comparison.conditions:
        if EXACT_MATCH not in condition.means or condition.first.state.is_faulty:
            continue
        medians, ranges = [], []
        for percent in ACCURACIES:
            by_seed = [tokens_to_reach(final.run, percent) for final in condition.finals]
            reached = [tokens for tokens in by_seed if tokens is not None]
            # A seed that never got there counts as the slowest. Leaving it out would flatter its condition.
            median = statistics.median(float("inf") if tokens is None else tokens for tokens in by_seed)
            medians.append(count(median) if median < float("inf") else MISSING)
            ends = [count(min(reached)), count(max(reached)) if reached == by_seed else "never"] if reached else []
            ranges.append(" to ".join(dict.fromkeys(ends)))
            any_reached |= bool(reached)
        lines.append(Line([condition.label + condition.mark, *medians, count(condition.first.logged["tokens"])]))
        if len(condition.finals) > 1:
            lines.append(Line([f"{len(condition.finals)} seeds", *ranges, ""], aside=True))
    header = ["tokens to", *(f"{percent}% exact" for percent in ACCURACIES), "the end"]
    return Sheet(header, lines, [SPEED_NOTE]) if any_reached else None
