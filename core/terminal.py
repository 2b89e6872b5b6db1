"""Progress bars and log messages. They go to standard error, so that standard output holds only results."""

import logging
import os
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Protocol, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from .formatting import strict_json

# Markup is off, so that brackets in a user's text stay text.
stdout = Console(markup=False, highlight=False, emoji=False)
if not (sys.stdout.isatty() or "COLUMNS" in os.environ):
    stdout.width = 100  # a log file has no width of its own, and a report's table needs this much
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

SECONDS_BETWEEN_LINES = 15

T = TypeVar("T")


class Advance(Protocol):
    """Moves a progress bar on by `amount`, and shows `note` beside it."""

    def __call__(self, amount: float = 1, note: str = "") -> None: ...


@contextmanager
def progress(title: str, total: float, done: int = 0) -> Iterator[Advance]:
    """Yield `advance(amount, note)`. A terminal gets a bar; a log file or a notebook gets a line now and then."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    bar = Progress(*columns, console=stderr, transient=True, redirect_stdout=False, refresh_per_second=2)
    task = bar.add_task(title, total=total, completed=done, note="")
    last_line = time.monotonic()

    def advance(amount: float = 1, note: str = "") -> None:
        nonlocal last_line
        bar.update(task, advance=amount, note=note)
        if not stderr.is_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line, state = time.monotonic(), bar.tasks[0]
            left = "?" if state.time_remaining is None else timedelta(seconds=round(state.time_remaining))
            stderr.print(f"{title}: {state.percentage:.0f}%, {left} left  {note}".rstrip(), soft_wrap=True)

    if stderr.is_terminal:
        with bar:
            yield advance
    else:
        yield advance


def tracked(title: str, items: Collection[T]) -> Iterator[T]:
    """Yield the items, and move a progress bar on after each."""
    with progress(title, len(items)) as advance:
        for item in items:
            yield item
            advance()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            stderr.print(f"WARNING: {record.getMessage()}", style="bold yellow", soft_wrap=True)
        else:
            stderr.print(record.getMessage(), soft_wrap=True)


def show_notes(unless_configured: bool = False) -> None:
    """Print the package's log messages. With `unless_configured`, a handler or level of the user's is left alone."""
    logger = logging.getLogger("numscope")
    if unless_configured and (logger.handlers or logger.level != logging.NOTSET):
        return
    logger.handlers, logger.propagate = [_Notes()], False
    logger.setLevel(logging.INFO)


def print_json(document: Any) -> None:
    print(strict_json(document))
