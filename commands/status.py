"""Show each run of a sweep: its state, its progress, its latest κ and exact match and, if it has failed, the cause."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.text import Text

from ..flags import Parser
from ..formatting import printable
from ..terminal import print_json, stdout

if TYPE_CHECKING:
    from ..slurm.status import RunStatus

STYLES = {"finished": "green", "running": "cyan", "failed": "red", "stopped": "yellow", "cancelled": "yellow"}


def main(arguments: list[str]) -> None:
    parser = Parser("status", __doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the sweep's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args(arguments)

    from ..experiment.config import base_of
    from ..experiment.run import headline_periods
    from ..slurm.status import SweepStatus

    survey = SweepStatus.of(options.folder)
    runs, jobs = survey.runs(), survey.side_jobs()
    counts = Counter(run.state for run in runs)
    if options.json:
        standings = {"runs": [asdict(run) for run in runs], "jobs": [asdict(job) for job in jobs]}
        print_json({"name": survey.record.name, "counts": counts, **standings})
        return
    bases = {base_of(entry.config) for entry in survey.record.runs}
    periods = sorted({period for base in bases for period in headline_periods(base)})
    _print_table([*runs, *jobs], [*map(str, periods)])
    print(f"\n{printable(survey.record.name)}: {', '.join(f'{count} {state}' for state, count in counts.items())}.")
    if any(run.state in ("failed", "stopped", "cancelled", "not started") for run in runs):
        print("The same `numscope sweep` command starts what is neither finished nor under way.")


def _print_table(standings: "list[RunStatus]", periods: list[str]) -> None:
    """A cause gets a line of its own, so that it is whole and the columns stay narrow."""
    header = ["run", "state", "step", *(f"κ {period}" for period in periods), "exact match", "job"]
    lines = [_cells(standing, periods) for standing in standings]
    filled = [column for column in range(len(header)) if column < 3 or any(line[column] for line in lines)]
    rows = [[line[column] for column in filled] for line in (header, *lines)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def show(cells: list[str], style: str = "") -> None:
        line = Text(style=style)
        for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            line.append(cell + padding if column < 2 else padding + cell, STYLES.get(cell) if column == 1 else None)
            line.append("  ")
        line.rstrip()
        stdout.print(line, soft_wrap=True)

    show(rows[0], "bold")
    for standing, cells in zip(standings, rows[1:], strict=True):
        show(cells)
        if standing.cause and not standing.is_under_way:
            log = f" Log: {standing.log}" if standing.log and standing.state == "failed" else ""
            stdout.print(printable(f"    {standing.cause}{log}"), style="dim", soft_wrap=True)


def _cells(standing: "RunStatus", periods: list[str]) -> list[str]:
    waiting_for = f" ({standing.cause})" if standing.is_under_way and standing.cause else ""
    return [
        printable(standing.name),
        printable(standing.state + waiting_for),
        f"{standing.step:,} of {standing.steps:,}" if standing.steps else "",
        *(str(round(standing.kappa[period])) if period in standing.kappa else "" for period in periods),
        "" if standing.exact_match is None else f"{standing.exact_match:.1%}",
        standing.job or "",
    ]
