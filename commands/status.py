"""Show each run of a sweep: its state, its progress, its latest κ and exact match and, if it has failed, the cause."""

from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.text import Text

from ..core.flags import Parser
from ..core.formatting import printable
from ..core.terminal import print_json, stdout
from ..errors import UserError

if TYPE_CHECKING:
    from ..experiment.run_folder import RunFolder
    from ..sweeps.status import RunStatus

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
    from ..experiment.run import headline_periods
    from ..sweeps.status import SweepStatus, wandb_note

    sweep = SweepStatus.of(options.folder)
    runs = list(map(_judged, sweep.runs(), map(sweep.folder.run, sweep.record.runs)))
    jobs = sweep.side_jobs()
    counts = Counter(run.state for run in runs)
    if options.json:
        statuses = {"runs": [asdict(run) for run in runs], "jobs": [asdict(job) for job in jobs]}
        print_json({"name": sweep.record.name, "counts": counts, **statuses})
        return
    bases = {base_of(entry.config) for entry in sweep.record.runs}
    periods = sorted({period for base in bases for period in headline_periods(base)})
    _print_table([*runs, *jobs], [*map(str, periods)])
    print(f"\n{printable(sweep.record.name)}: {', '.join(f'{count} {state}' for state, count in counts.items())}.")
    if any(run.state in ("failed", "stopped", "cancelled", "not started") for run in runs):
        print("The same `numscope sweep` command starts what is neither finished nor under way.")
    if note := wandb_note(runs, options.folder):
        print(note)


def _judged(status: "RunStatus", folder: "RunFolder") -> "RunStatus":
    """Return the status as a report would see it: a run that has finished may be diverged, incomplete or unreadable."""
    from ..experiment.run import SavedRun

    if status.state != "finished":
        return status
    try:
        run = SavedRun.read(folder)
    except (UserError, OSError) as error:
        return replace(status, state="unreadable", cause=str(error))
    if run.is_sound:
        return status
    state, _, cause = (run.flaw or "incomplete: its last embeddings are lost").partition(": ")
    return replace(status, state=state, cause=f"{cause[0].upper()}{cause[1:]}.", kappa={})


def _print_table(statuses: "list[RunStatus]", periods: list[str]) -> None:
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
        if status.cause and not status.is_active:
            log = f" Log: {status.log}" if status.log and status.state == "failed" else ""
            stdout.print(printable(f"    {status.cause}{log}"), style="dim", soft_wrap=True)


def _cells(status: "RunStatus", periods: list[str]) -> list[str]:
    waiting_for = f" ({status.cause})" if status.is_active and status.cause else ""
    return [
        printable(status.name),
        printable(status.state + waiting_for),
        f"{status.step:,} of {status.steps:,}" if status.steps else "",
        *(str(round(status.kappa[period])) if period in status.kappa else "" for period in periods),
        "" if status.exact_match is None else f"{status.exact_match:.1%}",
        "" if status.wandb == "none" else status.wandb,
        status.job or "",
    ]
