"""What a comparison adds for runs whose text groups its digits differently (`numscope prepare --digits`).

left-2 has tokens for 100 numbers, and a probe with a tenth of the examples scores lower. So beside it, the other runs
are probed on those 100 too. Single digits leave no table to probe, so the hidden states are read instead. None of
these figures is stored under `probe/`, where a figure or a ranking would take it for the embeddings' κ.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...core.formatting import listed, printable
from ...data.grouping import OWN, SINGLE
from ...errors import NumscopeError
from ...experiment import saved_analyses
from ...experiment.run import SavedRun
from ...probes import probe_embeddings
from ...sources.loading import read_array
from ..catalogue import Request
from ..embeddings.final_metrics import FinalMetrics
from ..running import analyse_latest_checkpoint

PAIRS, NUMBERS_OF_PAIRS = "left-2", 100
FIRST_100, HIDDEN, SPELLING = "first_100", "hidden", "spelling"
FURTHER_KAPPAS = {FIRST_100: "0 to 99", HIDDEN: "hidden states", SPELLING: "spelling alone"}
"""The name of each further line of the table, by the prefix of its metrics."""
# The number alone: every vocabulary can spell that, and it fits a row of four tokens.
LAYERS = "layers --template {n}"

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
    "are shorter. A loss is per token, and is left out here since it does not compare."
)
OTHER_ROWS = (
    "Balanced sampling shares the rows among a grouping's own number tokens, so the groupings train on different "
    "places in the text. Each of left-2's gets ten times the rows, and single digits balance only 0 to 9."
)


def kappa_key(prefix: str, period: int) -> str:
    return f"{prefix}/kappa/mod{period}"


def with_further_kappas(final: FinalMetrics, runs: Sequence[SavedRun]) -> FinalMetrics:
    """Return a run's metrics, with the κ that it needs to stand in one table with all the `runs`."""
    run = final.run
    if run.digits == SINGLE and run.is_sound:
        try:
            return _with_hidden_states(final)
        except NumscopeError as error:  # its store or its checkpoint is gone
            return replace(final, notes=(f"Its hidden states could not be read. {printable(str(error))}",))
    if final.n > NUMBERS_OF_PAIRS and _is_on_text(run) and any(other.digits == PAIRS for other in runs):
        probe = probe_embeddings(read_array(run.embeddings_file())[:NUMBERS_OF_PAIRS], periods=run.headline_periods)
        return _with_kappas(final, FIRST_100, {period: at.kappa for period, at in probe.periods.items()})
    return final


def groupings_differ(runs: Sequence[SavedRun]) -> bool:
    """Return True if the models on text among these runs do not all group their digits alike."""
    return len({run.digits or OWN for run in _models_on_text(runs)}) > 1


def grouping_notes(finals: Sequence[FinalMetrics]) -> Iterator[str]:
    """Yield the table's notes on what the groupings among these runs do to its figures."""
    runs = [final.run for final in finals]
    if any(run.digits == PAIRS for run in runs):
        yield FEWER_NUMBERS
    if any(kappa_key(HIDDEN, final.run.period) in final.metrics for final in finals):
        yield BY_SPELLING
    if groupings_differ(runs):
        yield OTHER_TOKENS
        if any(run.config.get("data.sampling") == "balanced" for run in runs):
            yield OTHER_ROWS
        yield from _row_lengths(_models_on_text(runs))


def _row_lengths(runs: Sequence[SavedRun]) -> Iterator[str]:
    """Yield a note if the length of a row goes with the grouping, since the labels then do not show it."""
    pairs = dict.fromkeys((run.digits or OWN, run.config.get("data.context")) for run in runs)
    groupings, lengths = map(set, zip(*pairs, strict=True))
    if len(pairs) == len(groupings) and len(lengths) > 1:
        yield f"Tokens in a row: {listed(f'{length} for {digits}' for digits, length in pairs)}."


def _with_hidden_states(final: FinalMetrics) -> FinalMetrics:
    """Add κ of the last layer and of the spelling. The analysis is kept in the run, so it is made only once."""
    run = final.run
    figures = saved_analyses.load(run.folder, Request.parse(LAYERS).stem, run.step)
    figures = figures or analyse_latest_checkpoint(run.folder, LAYERS)
    last_layer, spelling = figures["layers"][-1]["periods"], figures["baselines"]["last_token"]
    final = _with_kappas(final, HIDDEN, {int(period): at["kappa"] for period, at in last_layer.items()})
    return _with_kappas(final, SPELLING, {int(period): kappa for period, kappa in spelling.items()})


def _with_kappas(final: FinalMetrics, prefix: str, kappas: Mapping[int, float | None]) -> FinalMetrics:
    further = {kappa_key(prefix, period): kappa for period, kappa in kappas.items() if kappa is not None}
    return replace(final, metrics=final.metrics | further)


def _models_on_text(runs: Sequence[SavedRun]) -> list[SavedRun]:
    return [run for run in runs if _is_on_text(run) and not run.is_baseline]


def _is_on_text(run: SavedRun) -> bool:
    return run.config.get("data.task", "text") == "text"
