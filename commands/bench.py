"""Time whole training steps beside other libraries': at paper size on a GPU, else at laptop size.

Rows: step/ARCH against transformers or nn.LSTM; library/ARCH, on a GPU, against the architecture's own
library, if that is installed; and against our plain AdamW step, muon/ARCH, control/NAME/ARCH and length/ARCH (10
times the context). On a GPU it also counts each update's launches, synchronisations, memory traffic and FLOPs.
"""

import contextlib
import statistics
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich.table import Table

from ..core.flags import Parser
from ..core.terminal import print_json, stdout
from ..errors import NumscopeError, check_limit

if TYPE_CHECKING:
    from ..tools.bench import BenchmarkRow

AGAINST_OTHERS = ("step/", "library/")  # the peer of every other row is our own model


def main(arguments: list[str]) -> None:
    parser = Parser("bench", __doc__)
    parser.add_argument("--only", nargs="+", default=[], metavar="ROW", help="run only the rows with these prefixes")
    parser.add_argument("--no-compile", action="store_true", help="compile neither side, which is quicker")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="how often each side is timed (default: 5)")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="save a trace and a table of our step in each row")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args(arguments)
    if options.rounds < 2:
        parser.error("--rounds must be at least 2, to give a spread")
    check_limit("--rounds", options.rounds, 1000)

    from ..tools.bench import run_suite

    with contextlib.redirect_stdout(sys.stderr):  # some peers print
        results, failed = run_suite(
            options.only, compile_=not options.no_compile, rounds=options.rounds, profiles=options.profile
        )
    if options.json:
        print_json({"results": [asdict(result) for result in results]})
    elif results:
        stdout.print(_table(results))
        if results[0].counted:
            stdout.print(_counts_table(results))
    if failed:
        raise NumscopeError(f"These rows failed: {', '.join(failed)}. The warnings above say why.")


def _table(results: list["BenchmarkRow"]) -> Table:
    peers = [f"{r.name}: {r.ours_is} / {r.peer_is}" for r in results if r.name.startswith(AGAINST_OTHERS)]
    rate = _rate(statistics.median(r.matmul_flops for r in results))
    caption = "\n".join(
        [f"Share: of the rate of a large matrix product, timed in turn with each row (about {rate}).", *peers]
    )
    table = Table("", title=results[0].device, caption=caption, caption_justify="left", box=None, padding=0)
    for heading in ("tokens/s", "peer's", "ratio", "MB", "peer's", "FLOP/s", "share", "h/10B"):
        table.add_column(f" {heading}", justify="right", no_wrap=True)
    for r in results:
        table.add_row(
            r.name.removeprefix("control/"),
            f" {r.ours:,.0f}±{r.ours_spread:.0%}",
            f" {r.peer:,.0f}±{r.peer_spread:.0%}",
            f"{r.ratio:.2f}",
            f" {r.ours_peak_bytes / 1e6:,.0f}",
            f"{r.peer_peak_bytes / 1e6:,.0f}",
            _rate(r.flops),
            f"{r.share_of_matmul:.0%}",
            f"{r.hours_for_10b_tokens:,.1f}",
        )
    return table


def _rate(flops: float) -> str:
    return f"{flops / 1e12:,.0f}T" if flops >= 1e13 else f"{flops / 1e9:,.0f}G"


def _counts_table(results: list["BenchmarkRow"]) -> Table:
    caption = "Rows: at a time/in all. At most: tokens a second at the card's peak rates, and no timing."
    table = Table("", title="One update, counted", caption=caption, caption_justify="left", box=None, padding=0)
    for heading in ("rows", "launches", "waits", "GB moved", "TFLOP", "GiB", "at most"):
        table.add_column(f" {heading}", justify="right", no_wrap=True)
    for result in results:
        table.add_row(result.name.removeprefix("control/"))
        for each in result.counted:
            counts, speed = each.counts, each.estimated_tokens_per_second
            table.add_row(
                f" {each.label}",
                f" {each.micro_batch}/{each.rows}",
                f"{counts.launches:,}",
                f"{counts.synchronisations}",
                f"{counts.bytes_moved / 1e9:,.0f}",
                f"{counts.flops / 1e12:,.0f}",
                f" {each.peak_bytes / 2**30:.1f}",
                f"{speed:,.0f}" if speed else "unknown",
            )
    return table
