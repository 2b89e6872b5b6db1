"""Set our probe's κ on the paper's own checkpoints beside the κ that it publishes for them.

  python -m numscope.tools.published_kappa

The weights are the same, so a difference lies in the probe.
"""

import sys
from collections.abc import Iterator, Mapping

from ..analyses.comparison.published import PUBLISHED_PERIODS, published_kappas
from ..analyses.embeddings import Options
from ..analyses.embeddings.measuring import ProbedSource, probe_sources
from ..analyses.embeddings.tables import interval
from ..core.formatting import MISSING, fixed
from ..core.terminal import show_notes
from ..data.vocabulary import USUAL_NUMBERS
from ..errors import NumscopeError
from ..reports.sheets import Line, Sheet, print_sheet
from ..sources.loading import open_sources
from ..sources.options import SourceOptions

# Which row of the paper a checkpoint belongs to is our reading of its name.
CHECKPOINTS = {
    "deqing/llama-300M-v5-window_4": {"context-4"},
    "deqing/llama-300M-v5-addition_3digit": {"3-digit addition"},
}


def beside_the_paper(checkpoints: Mapping[str, set[str]]) -> Sheet:
    """Probe each source, and return its κ above the paper's rows that have the traits given for it."""
    probed = probe_sources(open_sources(list(checkpoints), SourceOptions()), Options(periods=PUBLISHED_PERIODS))
    lines = [line for one, traits in zip(probed, checkpoints.values(), strict=True) for line in _lines(one, traits)]
    notes = ["Published: Fu et al., Convergent Evolution, arXiv 2604.20817.", *(n for p in probed for n in _notes(p))]
    return Sheet(["", *(f"κ mod {period}" for period in PUBLISHED_PERIODS)], lines, notes)


def _lines(probed: ProbedSource, wanted: set[str]) -> Iterator[Line]:
    ours = [probed.latest.row(period) for period in PUBLISHED_PERIODS]
    yield Line([probed.source.name, *(fixed(row["kappa"]) for row in ours)])
    yield Line(["95% interval", *(interval(row) or MISSING for row in ours)], aside=True)
    for traits, cells in published_kappas().items():
        if wanted <= set(traits):
            yield Line([f"published: {', '.join(traits)}", *cells], aside=True)


def _notes(probed: ProbedSource) -> Iterator[str]:
    name, result = probed.source.name, probed.result
    if commit := probed.source.facts.get("commit"):
        yield f"{name}: commit {commit}."
    if result.n != USUAL_NUMBERS:
        yield f"{name} has {result.n:,} numbers and the paper {USUAL_NUMBERS:,}, so their κ do not compare."
    yield from (f"{name}: {note}" for note in result.notes)


if __name__ == "__main__":
    show_notes()
    try:
        print_sheet(beside_the_paper(CHECKPOINTS))
    except NumscopeError as error:
        sys.exit(f"numscope: {error}")
