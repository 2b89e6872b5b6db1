"""What every analysis returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..reports.page import Section


@dataclass(frozen=True)
class Result:
    figures: Mapping[str, Any]
    """Every number that was measured. It is saved as JSON."""
    tables: Sequence[Section]
    """The sections that both the terminal and the page show."""
    draw: Callable[[], Sequence[Section]] = tuple
    """Returns the sections with pictures. It is called only for a page, since drawing can be slow."""
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    """The few numbers that are worth a curve over training. A run logs them as `analysis/NAME/KEY`."""
    rows: Sequence[Mapping[str, Any]] = ()
    """The rows of `to_frame()` in Python. Without them, the frame is made from `figures`."""
    index: Sequence[str] = ()
    """The keys that identify a row, such as `layer`."""
