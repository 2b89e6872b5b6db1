"""The sections of a page about a run's training: its curves, its analyses, its config and where it ran."""

from collections.abc import Iterator
from functools import partial

from ...core import formatting
from ...experiment import saved_analyses
from ...experiment.run import SavedRun
from ...probes.results import metric_key
from ...reports.curves import Panel, curves_figure, curves_of
from ...reports.page import Section
from ...reports.sheets import Line, Sheet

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


def history(run: SavedRun) -> Iterator[Section]:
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
    yield from saved_analyses.sections_in(run.folder.analyses().values())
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


def _latest_tables(run: SavedRun) -> Iterator[Section]:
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
