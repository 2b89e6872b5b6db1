"""Measuring number embeddings: those of any source, at one step or at all, and the last ones of a run that is compared.

`probe_sources` computes everything with `probes.probe_embeddings`. `FinalMetrics` reads what a run logged, and computes
only what is missing there.
"""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import TypeAdapter

from ...core.formatting import listed, printable
from ...core.terminal import progress
from ...errors import UserError
from ...experiment.emergence import NO_CONTEXT, is_undecided, learned_no_context
from ...experiment.run import NO_EVIDENCE, Run, State, divergence_of, matches_log
from ...experiment.traits import headline_periods, numbers_in_addition
from ...probes import EmbeddingProbe, fourier, notes, probe_embeddings
from ...probes.embeddings import PERIODS, kappa_trained, one_blas_thread, table_notes, with_trained_kappa
from ...probes.fisher import fisher, principal_components, shuffled_fisher
from ...probes.linear import has_kappa
from ...probes.projections import ClassPlane, best_plane
from ...probes.results import Verdict, metric_key
from ...probes.significance import significance
from ...probes.table import Table
from ...sources.loading import Source, read_revision
from ...sources.revisions import Revision
from ..cache import cached
from . import Options
from .verdicts import ExplainedVerdict, Withheld, plain_verdict

MOST_HEADLINES = 4
PROBE_SETTINGS = ("seed", "shuffles", "logistic_shuffles", "blocks", "mlp")
SCORES = ("held_out/", "held_out_original/", "train/exact_match", "probe/", "head/")
CHANGED = "The saved embeddings are not those that were probed. The figures are the logged ones."
ADVICE = {
    State.DIVERGED: f"{NO_EVIDENCE} Try a lower optim.lr.",
    State.INCOMPLETE: "Whether it diverged, or was still learning, may not show. Restore the file from a copy.",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProbedStep:
    """The probe of one table of embeddings. Its step and its tokens of training are None if they are unknown."""

    result: EmbeddingProbe
    plane: ClassPlane | None
    step: int | None = None
    tokens: int | None = None
    divergence: str = ""
    """How training had diverged by this step, if it had. The result then has no verdicts."""
    undecided_period: int | None = None
    """At a run's latest step, its base, if the run was still learning and is not geometric there."""
    by_construction: bool = False
    """Whether the table is a built-in code, or was given and frozen. The result then has no verdicts."""
    revision: str | None = None
    commit: str | None = None
    """That of a revision on the hub."""
    no_context: bool = False
    """At a run's last step, whether it learned no context."""

    @property
    def place(self) -> dict[str, Any]:
        """Where in training this is, by the keys of the JSON document."""
        revision = {"revision": self.revision, "commit": self.commit} if self.revision else {}
        return {"step": self.step, "tokens": self.tokens, **revision}

    def verdict(self, period: int) -> ExplainedVerdict:
        withheld = Withheld.DIVERGED if self.divergence else Withheld.BY_CONSTRUCTION if self.by_construction else None
        found = ExplainedVerdict.of(self.result.periods[period])
        return replace(found, withheld=withheld, undecided=period == self.undecided_period, no_context=self.no_context)

    def row(self, period: int) -> dict[str, Any]:
        """Return the measures at a period. The tables, the CSV and the frame are all made of these rows."""
        at = self.result.periods[period]
        return {
            "period": period,
            **{name: value for name, value in vars(at).items() if not isinstance(value, tuple)},
            "notes": " ".join((*self.result.notes, *at.notes)),
            "explained_by": self.verdict(period).explained_by,
            "by_construction": self.by_construction,
            "learned_no_context": self.no_context,
        }


@dataclass(frozen=True)
class ProbedSource:
    """A source, with all that was measured in it."""

    source: Source
    focus: int
    """The period of the pictures, and of the one verdict that a summary gives."""
    latest: ProbedStep
    steps: Sequence[ProbedStep] = ()
    """The probe of each revision, or with `every_step` of each saved step, the latest included."""
    common: EmbeddingProbe | None = None
    """The probe of the numbers that all sources have, if this one has more. κ depends on the count of numbers."""

    @property
    def result(self) -> EmbeddingProbe:
        return self.latest.result

    @property
    def headlines(self) -> tuple[int, ...]:
        """The few periods whose κ a summary gives."""
        periods = self.result.periods
        if len(periods) <= MOST_HEADLINES:
            return tuple(periods)
        return tuple(sorted({*headline_periods(self.source.base), self.focus}.intersection(periods)))

    @property
    def common_kappas(self) -> dict[str, float | None]:
        """κ on the numbers that all sources have, by period."""
        return {str(period): at.kappa for period, at in self.common.periods.items()} if self.common else {}

    @property
    def warnings(self) -> list[str]:
        """Why the verdicts may not hold."""
        name = self.source.name
        if self.source.run:
            return run_warnings(self.source.run, undecided=self.latest.undecided_period is not None)
        if self.latest.divergence:
            return [f"{name} is diverged: {self.latest.divergence}. {NO_EVIDENCE}"]
        # A branch on the hub may hold a copy of another's weights by mistake.
        alike: dict[tuple[float, ...], list[str]] = {}
        for state in self.steps:
            if state.revision:
                alike.setdefault(state.result.spectrum, []).append(state.revision)
        return [f"{name} has the same number embeddings in {listed(same)}." for same in alike.values() if len(same) > 1]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document that docs/formats.md describes."""
        source = self.source
        steps = [{**state.place, **state.result.to_dict()} for state in self.steps]
        return {
            "source": source.location,
            "kind": source.kind,
            "step": source.step,
            "finished": source.run.finished if source.run else None,
            "state": source.run.state_in_words if source.run else None,
            "diverged": bool(self.latest.divergence),
            "undecided": self.latest.undecided_period is not None,
            "by_construction": self.latest.by_construction,
            "learned_no_context": self.latest.no_context,
            "facts": dict(source.facts),
            **self.result.to_dict(),
            **({"steps": steps} if steps else {}),
            **({"common": {"n": self.common.n, "kappa": self.common_kappas}} if self.common else {}),
        }


def probe_sources(sources: Sequence[Source], options: Options) -> list[ProbedSource]:
    """Probe each source under one progress bar, and log the warnings about them."""
    if any(source.revisions for source in sources):  # so that the runs beside them get curves too
        options = replace(options, every_step=True)
    elif options.every_step and not any(source.history for source in sources):
        raise UserError(
            "--every-step reads the embeddings that a run saved. Name a run's folder, "
            "without --step or --embedding. For another model, give --revisions."
        )

    def work(source: Source) -> int:
        states = source.history.steps if options.every_step and source.history else source.revisions
        return (len(states) or 1) * (len(_periods(source, options)) + options.logistic_shuffles)

    with progress("Probing", sum(map(work, sources))) as advance:
        probed = [probe_source(source, options, partial(advance, 1, source.name)) for source in sources]
        fewest = min(one.result.n for one in probed)
        probed = [_with_common(one, fewest, options.seed) if one.result.n > fewest else one for one in probed]
    for warning in (warning for one in probed for warning in one.warnings):
        logger.warning("%s", printable(warning))
    return probed


def _with_common(probed: ProbedSource, n: int, seed: int) -> ProbedSource:
    return replace(probed, common=probe_embeddings(probed.source.embeddings[:n], periods=probed.headlines, seed=seed))


def probe_source(
    source: Source,
    options: Options = Options(),  # noqa: B008  (it is frozen)
    advance: Callable[[], object] = lambda: None,
    known: EmbeddingProbe | None = None,
) -> ProbedSource:
    """Probe a source. The default options give what training logs.

    `advance` is called after each period and each logistic shuffle. `known` is the result for the source's own
    embeddings, if the caller has it already.
    """
    periods, history = _periods(source, options), source.history
    focus = options.focus or _default_focus(source, periods)
    tokens = {row["step"]: row["tokens"] for row in history.rows if "tokens" in row} if history else {}
    settings = {"periods": periods, **{name: getattr(options, name) for name in PROBE_SETTINGS}}

    def measure(embeddings: ArrayLike, step: int | None, known: EmbeddingProbe | None = None) -> ProbedStep:
        result = known or probe_embeddings(
            embeddings, counts=source.counts, on_period=advance, on_shuffle=advance, **settings
        )
        if (diverged := divergence_of(source.path, step)) or source.by_construction:
            result = replace(result, periods={t: replace(at, verdict=None) for t, at in result.periods.items()})
        table = Table.of(embeddings)
        if not source.counts:  # an arithmetic task has no counts, but may not reach every number
            result = with_trained_kappa(result, table, numbers_in_addition(source.config, len(table)))
        with one_blas_thread():
            plane = best_plane(table, focus, options.seed)
        return ProbedStep(result, plane, step, tokens.get(step), diverged, by_construction=source.by_construction)

    def measure_revision(revision: Revision) -> ProbedStep:
        read = read_revision(source, revision)
        state = measure(read.embeddings, revision.step, cached_probe(read.embeddings, settings))
        for _ in range(len(periods) + options.logistic_shuffles):
            advance()
        return replace(state, tokens=revision.tokens, revision=revision.name, commit=read.facts.get("commit"))

    if source.revisions:
        steps = [measure_revision(revision) for revision in source.revisions]
        return ProbedSource(source, focus, steps[-1], steps)
    latest, run = measure(source.embeddings, source.step, known), source.run
    if run and (at_base := latest.result.periods.get(run.period)) and is_undecided(run, at_base.verdict):
        latest = replace(latest, undecided_period=run.period)
    if run and learned_no_context(run):
        latest = replace(latest, no_context=True)
    if not (options.every_step and history):
        return ProbedSource(source, focus, latest)
    earlier = [measure(history.embeddings(step)[: len(source.embeddings)], step) for step in history.steps[:-1]]
    return ProbedSource(source, focus, latest, [*earlier, latest])


def _periods(source: Source, options: Options) -> list[int]:
    periods = options.periods or (source.run and source.run.periods) or range(2, max(*PERIODS, source.base) + 1)
    return sorted({*periods, *([options.focus] if options.focus else [])})


def _default_focus(source: Source, periods: Sequence[int]) -> int:
    if source.base in periods:
        return source.base
    return max((period for period in periods if has_kappa(len(source.embeddings), period)), default=periods[0])


def cached_probe(rows: NDArray[Any], settings: Mapping[str, Any]) -> EmbeddingProbe:
    """Return `probe_embeddings(rows, **settings)`, from the cache if it has these very rows and settings."""
    key = settings, rows.shape, rows.dtype.str, hashlib.sha256(np.ascontiguousarray(rows).data).hexdigest()
    saved = cached(key, lambda: asdict(probe_embeddings(rows, **settings)))
    return TypeAdapter(EmbeddingProbe).validate_python(saved)


def run_warnings(run: Run, *, undecided: bool = False) -> list[str]:
    """Return why a run's verdict may not hold: its state, or that it learned no context or was still learning."""
    if run.state is not State.FINISHED:
        advice = ADVICE.get(run.state, "") if run.finished else ""
        return [f"{run.name} is {run.state_in_words}. {advice}".rstrip()]
    if learned_no_context(run):
        return [f"{run.name} {NO_CONTEXT}. {NO_EVIDENCE} Try another optim.lr, or more tokens."]
    if undecided:
        return [f"{run.name} was still learning when it ended, so n mod {run.period} is undecided: κ can jump late."]
    return []


@dataclass(frozen=True)
class FinalMetrics:
    """A run's metrics at its latest step."""

    run: Run
    metrics: dict[str, float]
    """Held-out scores and probes, by their keys in metrics.jsonl."""
    shown: dict[int, ExplainedVerdict]
    """The verdict at each headline period, as a table shows it."""
    n: int = 0
    spectrum: tuple[float, ...] = ()
    """‖F(k/n)‖ for k = 1..n/2. It is empty if there are no embeddings to probe."""
    notes: tuple[str, ...] = ()
    """Caveats about the embeddings, as sentences."""

    @classmethod
    def of(cls, run: Run) -> Self:
        metrics = {key: value for key, value in run.logged.items() if key.startswith(SCORES)}
        if "held_out/loss" in metrics and run.config.get("data.perturbation", "none") == "none":
            metrics["held_out_original/loss"] = metrics["held_out/loss"]
        if not (run.periods and run.steps) or run.has_too_few_numbers:
            return cls(run, metrics, _shown_verdicts(run, metrics))
        table = Table.of(embeddings := run.embeddings())
        with one_blas_thread():
            caveats = [*table_notes(embeddings, table)]
            if not matches_log(table, run.logged, run.period):
                return cls(run, metrics, _shown_verdicts(run, metrics), notes=(CHANGED, *caveats))
            # The first release let copies stand on both sides of a fold, so what a run logged of them may be too high.
            if table.copies.held_together(run.period) is not None or not any(k.startswith("probe/") for k in metrics):
                metrics |= probe_embeddings(embeddings, periods=run.periods).metrics()
            if not any(metric_key("prominence_p", period) in metrics for period in run.periods):  # as in that release
                metrics |= _p_values(table, run.periods)
            if (trained := run.trained_numbers(len(table))) is not None:
                key = metric_key("kappa_trained", run.period)
                if key not in metrics and (kappa := kappa_trained(table, trained, run.period, seed=0)) is not None:
                    metrics[key] = kappa
                caveats.append(notes.untrained(len(trained), len(table)))
        spectrum = tuple(fourier.spectrum(table).tolist())
        return cls(run, metrics, _shown_verdicts(run, metrics, table), len(table), spectrum, tuple(caveats))

    def verdict(self, period: int) -> Verdict | None:
        return None if self.run.state.is_faulty or self.run.by_construction else plain_verdict(self.metrics, period)

    def fisher(self) -> tuple[tuple[float, ...], float | None]:
        """Compute the Fisher eigenvalues at the run's base, and the ratio under shuffled labels. No run logs them."""
        period = self.run.period
        if self.n // period < fourier.MIN_CYCLES:
            return (), None
        table = Table.of(self.run.embeddings())
        with one_blas_thread():
            components = principal_components(table.whole_cycles(period))
            real = fisher(components, period, table.row_rounding)
            return real.eigenvalues if real else (), shuffled_fisher(components, period, table.row_rounding, seed=0)


def _shown_verdicts(run: Run, metrics: Mapping[str, float], table: Table | None = None) -> dict[int, ExplainedVerdict]:
    withheld = Withheld(run.state) if run.state.is_faulty else Withheld.BY_CONSTRUCTION if run.by_construction else None
    found = {period: ExplainedVerdict.from_metrics(metrics, period, table) for period in run.headline_periods}
    undecided = is_undecided(run, plain_verdict(metrics, run.period))
    return {
        t: replace(each, withheld=withheld, undecided=undecided and t == run.period, no_context=learned_no_context(run))
        for t, each in found.items()
    }


def _p_values(table: Table, periods: Sequence[int]) -> dict[str, float]:
    """Compute the p-values as training does, by their keys in metrics.jsonl."""
    return {
        metric_key(name, period): p
        for period, tests in significance(table, periods).items()
        for name, p in (("kappa_p", tests.kappa_p), ("prominence_p", tests.prominence_p))
        if p is not None
    }
