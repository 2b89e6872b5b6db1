"""Probing the embeddings of one source, at its latest step or at every saved step or revision."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...experiment.emergence import is_undecided
from ...experiment.run import divergence_of
from ...experiment.traits import headline_periods, numbers_in_addition
from ...probes import EmbeddingProbe, PeriodProbe, probe_embeddings
from ...probes.embeddings import PERIODS, one_blas_thread, with_trained_kappa
from ...probes.fourier import Frequency
from ...probes.linear import has_kappa
from ...probes.projections import ClassPlane, best_plane
from ...probes.table import Table
from ...sources.loading import Source, read_revision
from ...sources.revisions import Revision
from ..cache import cached
from .options import Options
from .verdicts import ExplainedVerdict, Withheld

MOST_HEADLINES = 4
PROBE_SETTINGS = ("seed", "shuffles", "logistic_shuffles", "blocks", "mlp")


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
    """Whether the table is a built-in code."""
    revision: str | None = None
    commit: str | None = None
    """That of a revision on the hub."""

    @property
    def place(self) -> dict[str, Any]:
        """Where in training this is, by the keys of the JSON document."""
        revision = {"revision": self.revision, "commit": self.commit} if self.revision else {}
        return {"step": self.step, "tokens": self.tokens, **revision}

    def verdict(self, period: int) -> ExplainedVerdict:
        withheld = Withheld.DIVERGED if self.divergence else Withheld.BY_CONSTRUCTION if self.by_construction else None
        found = ExplainedVerdict.of(self.result.periods[period])
        return replace(found, withheld=withheld, undecided=period == self.undecided_period)


@dataclass(frozen=True)
class ProbedSource:
    """A source, with all that was measured in it."""

    source: Source
    focus: int
    """The period of the pictures, and of the one verdict that a summary gives."""
    headlines: tuple[int, ...]
    """The few periods whose κ a summary gives."""
    latest: ProbedStep
    steps: Sequence[ProbedStep] = ()
    """The probe of each revision, or with `every_step` of each saved step, the latest included."""

    @property
    def result(self) -> EmbeddingProbe:
        return self.latest.result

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
            "facts": dict(source.facts),
            **self.result.to_dict(),
            **({"steps": steps} if steps else {}),
        }


def probe_source(
    source: Source,
    options: Options | None = None,
    advance: Callable[[], object] | None = None,
    known: EmbeddingProbe | None = None,
) -> ProbedSource:
    """Probe a source. The default options give what training logs. `advance` is called `progress_steps` times.

    `known` is the result for the source's own embeddings, if the caller has it already.
    """
    options = options or Options()
    periods = _periods(source, options)
    focus = options.focus or _default_focus(source, periods)
    history = source.history
    tokens = {row["step"]: row["tokens"] for row in history.rows if "tokens" in row} if history else {}
    settings = {"periods": periods, **{name: getattr(options, name) for name in PROBE_SETTINGS}}

    def measure(embeddings: ArrayLike, step: int | None, known: EmbeddingProbe | None = None) -> ProbedStep:
        result = known or probe_embeddings(
            embeddings, counts=source.counts, on_period=advance, on_shuffle=advance, **settings
        )
        if diverged := divergence_of(source.path, step):
            result = replace(result, periods={t: replace(at, verdict=None) for t, at in result.periods.items()})
        table = Table.of(embeddings)
        if not source.counts:  # an arithmetic task has no counts, but may not reach every number
            result = with_trained_kappa(result, table, numbers_in_addition(source.config, len(table)))
        with one_blas_thread():
            plane = best_plane(table, focus, options.seed)
        return ProbedStep(result, plane, step, tokens.get(step), diverged, by_construction=source.is_number_code)

    def measure_revision(revision: Revision) -> ProbedStep:
        read = read_revision(source, revision)
        state = measure(read.embeddings, revision.step, cached_probe(read.embeddings, settings))
        for _ in range(len(periods) + options.logistic_shuffles):
            if advance:
                advance()
        return replace(state, tokens=revision.tokens, revision=revision.name, commit=read.facts.get("commit"))

    if source.revisions:
        steps = [measure_revision(revision) for revision in source.revisions]
        return ProbedSource(source, focus, _headlines(source, periods, focus), steps[-1], steps)
    latest, run = measure(source.embeddings, source.step, known), source.run
    if run and (at_base := latest.result.periods.get(run.period)) and is_undecided(run, at_base.verdict):
        latest = replace(latest, undecided_period=run.period)
    probed = ProbedSource(source, focus, _headlines(source, periods, focus), latest)
    if not (options.every_step and history):
        return probed
    n = len(source.embeddings)
    earlier = [measure(history.embeddings(step)[:n], step) for step in history.steps[:-1]]
    return replace(probed, steps=[*earlier, probed.latest])


def progress_steps(source: Source, options: Options) -> int:
    history = source.history if options.every_step else None
    states = len(history.steps if history else source.revisions) or 1
    return states * (len(_periods(source, options)) + options.logistic_shuffles)


def _periods(source: Source, options: Options) -> list[int]:
    periods = options.periods or (source.run and source.run.periods) or range(2, max(*PERIODS, source.base) + 1)
    return sorted({*periods, *([options.focus] if options.focus else [])})


def _default_focus(source: Source, periods: Sequence[int]) -> int:
    if source.base in periods:
        return source.base
    return max((period for period in periods if has_kappa(len(source.embeddings), period)), default=periods[0])


def _headlines(source: Source, periods: Sequence[int], focus: int) -> tuple[int, ...]:
    if len(periods) <= MOST_HEADLINES:
        return tuple(periods)
    return tuple(sorted({*headline_periods(source.base), focus}.intersection(periods)))


def cached_probe(rows: NDArray[Any], settings: Mapping[str, Any]) -> EmbeddingProbe:
    """Return `probe_embeddings(rows, **settings)`, from the cache if it has these very rows and settings."""
    key = settings, rows.shape, rows.dtype.str, hashlib.sha256(np.ascontiguousarray(rows).data).hexdigest()
    return _from_dict(cached(key, lambda: asdict(probe_embeddings(rows, **settings))))


def _from_dict(fields: dict[str, Any]) -> EmbeddingProbe:
    periods = {int(period): PeriodProbe(**_with_tuples(at)) for period, at in fields["periods"].items()}
    strongest = [Frequency(**at) for at in fields["strongest"]]
    return EmbeddingProbe(**_with_tuples(fields | {"periods": periods, "strongest": strongest}))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
