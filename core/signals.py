"""Signals that ask a run to stop. The handler only sets a flag, so that all ranks finish the step and save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from ..errors import NumscopeError

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class Stopped(NumscopeError):
    """A signal stopped the run, which was saved. The exit status is the shell's for that signal."""

    def __init__(self, by: signal.Signals, step: int, steps: int) -> None:
        super().__init__(f"Stopped by {by.name} at step {step:,} of {steps:,}, and saved. The same command resumes.")
        self.by = by
        self.exit_status = 128 + by


@dataclass
class StopRequest:
    """The last stop signal that this process received, or 0."""

    signal_number: int = 0

    def note(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal_number = number


@contextmanager
def catching_signals() -> Iterator[StopRequest]:
    """Record stop signals during the block. Outside the main thread, Python allows no handlers."""
    request = StopRequest()
    allowed = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request.note) for number in allowed}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
