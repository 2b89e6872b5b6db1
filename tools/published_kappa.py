"""Set our probe's κ on the paper's own checkpoints beside the κ that it publishes for them.

  python -m numscope.tools.published_kappa
  python -m numscope.tools.published_kappa my-copy/=context-4 OWNER/MODEL=Transformer,AdamW,original

The weights are the same, so a difference lies in the probe. Without arguments, the checkpoints of known name are read.
"""

import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator, Sequence

from ..analyses.comparison.published import PUBLISHED_PERIODS, published_kappas
from ..analyses.embeddings import Options
from ..analyses.embeddings.measuring import ProbedSource, probe_sources
from ..analyses.embeddings.tables import interval
from ..core.formatting import MISSING, fixed
from ..core.terminal import show_notes
from ..data.vocabulary import USUAL_NUMBERS
from ..errors import NumscopeError, UserError
from ..reports.sheets import Line, Sheet, print_sheet
from ..sources.loading import open_sources
from ..sources.options import SourceOptions

# Which row of the paper a checkpoint belongs to is our reading of its name.
CHECKPOINTS = ("deqing/llama-300M-v5-window_4=context-4", "deqing/llama-300M-v5-addition_3digit=3-digit addition")

Rows = dict[tuple[str, ...], list[str]]


def beside_the_paper(pairs: Sequence[str] = CHECKPOINTS) -> Sheet:
    """Probe the source of each SOURCE=TRAITS, and return its κ above the paper's rows that have those traits."""
    names, rows = zip(*map(_parsed, pairs), strict=True)
    probed = probe_sources(open_sources(names, SourceOptions()), Options(periods=PUBLISHED_PERIODS))
    lines = [line for one, theirs in zip(probed, rows, strict=True) for line in _lines(one, theirs)]
    notes = ["Published: Fu et al., Convergent Evolution, arXiv 2604.20817.", *(n for p in probed for n in _notes(p))]
    return Sheet(["", *(f"κ mod {period}" for period in PUBLISHED_PERIODS)], lines, notes)


def _parsed(pair: str) -> tuple[str, Rows]:
    name, _, words = pair.rpartition("=")
    table, wanted = published_kappas(), {word.strip() for word in words.split(",")}
    if not name or not (rows := {traits: cells for traits, cells in table.items() if wanted <= set(traits)}):
        known = ", ".join(dict.fromkeys(trait for traits in table for trait in traits))
        raise UserError(f"{pair} names no row of the paper's table. Write SOURCE=TRAIT,TRAIT with any of: {known}.")
    return name, rows


def _lines(probed: ProbedSource, published: Rows) -> Iterator[Line]:
    ours = [probed.latest.row(period) for period in PUBLISHED_PERIODS]
    yield Line([probed.source.name, *(fixed(row["kappa"]) for row in ours)])
    yield Line(["95% interval", *(interval(row) or MISSING for row in ours)], aside=True)
    for traits, cells in published.items():
        yield Line([f"published: {', '.join(traits)}", *cells], aside=True)


def _notes(probed: ProbedSource) -> Iterator[str]:
    name, result = probed.source.name, probed.result
    if commit := probed.source.facts.get("commit"):
        yield f"{name}: commit {commit}."
    if result.n != USUAL_NUMBERS:
        yield f"{name} has {result.n:,} numbers and the paper {USUAL_NUMBERS:,}, so their κ do not compare."
    yield from (f"{name}: {note}" for note in result.notes)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(f"python -m {__spec__.name}", None, __doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("pairs", nargs="*", metavar="SOURCE=TRAITS", help="a model, and its row in the paper's table")
    show_notes()
    try:
        print_sheet(beside_the_paper(parser.parse_args(arguments).pairs or CHECKPOINTS))
    except NumscopeError as error:
        print(f"numscope: {error}", file=sys.stderr)
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
