"""What a rate search adds to a report: the table of the best rates, its warnings, and the file for another sweep."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...core.formatting import MISSING, fixed, significant
from ...experiment.rates import RATE_KEYS, RATES_FILE, to_yaml
from ...reports.output import Report
from ...reports.page import Page, Section
from ...reports.sheets import Line, Sheet, to_markdown, with_notes
from .rate_search import Combination

RULE = (
    "The lowest held-out loss at the last step wins, as a mean over seeds. Rates with a diverged, incomplete or "
    "unfinished run cannot win. The lead is over the second best, in nats."
)


def with_best_rates(report: Report, combinations: Sequence[Combination]) -> Report:
    """Return the report with the result of its rate search, if it has one."""
    if not combinations:
        return report
    warnings = [warning for combination in combinations for warning in combination.warnings]
    sheet = _sheet(combinations)
    files = {"rates.md": to_markdown(with_notes(sheet, warnings))}
    if entries := [entry for combination in combinations if (entry := combination.entry)]:
        files[RATES_FILE] = to_yaml(entries)
        sheet = with_notes(sheet, [f"Another sweep takes these with --rates and this report's {RATES_FILE}."])
    section = Section("The best learning rates", sheet=sheet)

    def page() -> Page:
        plain = report.page()
        sections, every_warning = [section, *plain.sections], [*plain.warnings, *warnings]
        return replace(plain, warnings=every_warning, sections=sections, files={**plain.files, **files})

    added = {"rates": list(map(_document, combinations)), "warnings": [*report.document["warnings"], *warnings]}
    return replace(
        report,
        document={**report.document, **added},
        summary=[*report.summary, section],
        page=page,
        warnings=[*report.warnings, *warnings],
    )


def _sheet(combinations: Sequence[Combination]) -> Sheet:
    keys = [key for key in RATE_KEYS if any(trial.rates.get(key) for c in combinations for trial in c.trials)]
    lines = []
    for combination in combinations:
        best, losses = combination.best, [loss for loss, _ in combination.ranking]
        rates = [f"{best.rate(key):g}" if best and key in best.rates else MISSING for key in keys]
        scores = [fixed(losses[0] if losses else None, 3), significant(losses[1] - losses[0] if losses[1:] else None)]
        edge = ", ".join(dict.fromkeys(combination.edges.values()))
        lines.append(Line([combination.label, *rates, *scores, f"{len(losses)} of {len(combination.trials)}", edge]))
    header = ["", *(key.removeprefix("optim.") for key in keys), "loss", "lead", "ranked", "edge"]
    return Sheet(header, lines, [RULE], wordy=frozenset({"edge"}))


def _document(combination: Combination) -> dict[str, Any]:
    return {
        "when": combination.when,
        "best": combination.best and combination.best.rates,
        "edges": combination.edges,
        "ranking": [{"rates": trial.rates, "loss": loss} for loss, trial in combination.ranking],
    }
