"""Show each run of a sweep: its state, its progress, its latest κ and exact match and, if it has failed, the cause."""

from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from ..core.flags import Parser
from ..core.formatting import printable
from ..core.terminal import print_json, stdout

STYLES = {
    "finished": "green",
    "running": "cyan",
    **dict.fromkeys(("failed", "diverged", "unreadable"), "red"),
    **dict.fromkeys(("stopped", "cancelled", "incomplete"), "yellow"),
}


def main(arguments: list[str]) -> None:
    parser = Parser("status", __doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the sweep's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args(arguments)

    from ..experiment.config import base_of
    from ..experiment.run import State
    from ..experiment.traits import headline_periods
    from ..sweeps.status import SweepStatus, wandb_note

    sweep = SweepStatus.of(options.folder)
    status = sweep.to_dict()
    if options.json:
        print_json(status)
        return
    bases = {base_of(entry.config) for entry in sweep.record.runs}
    periods = sorted({period for base in bases for period in headline_periods(base)})
    _print_table([*status["runs"], *status["jobs"]], [*map(str, periods)])
    counts = status["counts"]
    print(f"\n{printable(status['name'])}: {', '.join(f'{count} {state}' for state, count in counts.items())}.")
    if counts.keys() & {State.FAILED, State.STOPPED, State.CANCELLED, State.NOT_STARTED}:
        print("The same `numscope sweep` command starts what is neither finished nor under way.")
    if note := wandb_note([row["wandb"] for row in status["runs"]], options.folder):
        print(note)


def _print_table(statuses: list[dict[str, Any]], periods: list[str]) -> None:
    """Print a row for each run. A failure's cause gets a line of its own, so that the columns stay narrow."""
    header = ["run", "state", "step", *(f"κ {period}" for period in periods), "exact match", "W&B", "job"]
    lines = [_cells(status, periods) for status in statuses]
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
    for status, cells in zip(statuses, rows[1:], strict=True):
        show(cells)
        if status["cause"] and not status["state"].is_active:
            log = f" Log: {status['log']}" if status["log"] and status["state"] == "failed" else ""
            stdout.print(printable(f"    {status['cause']}{log}"), style="dim", soft_wrap=True)


def _cells(status: dict[str, Any], periods: list[str]) -> list[str]:
    state, kappa, exact_match = status["state"], status["kappa"], status["exact_match"]
    return [
        printable(status["name"]),
        printable(f"{state} ({status['cause']})" if state.is_active and status["cause"] else state),
        f"{status['step']:,} of {status['steps']:,}" if status["steps"] else "",
        *(str(round(kappa[period])) if period in kappa else "" for period in periods),
        "" if exact_match is None else f"{exact_match:.1%}",
        "" if status["wandb"] == "none" else status["wandb"],
        status["job"] or "",
    ]
