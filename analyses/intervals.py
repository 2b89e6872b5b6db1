"""Showing an estimate with its interval: in a table's cell, and as a curve with a band."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..core.formatting import MISSING, fixed
from ..probes.estimates import Estimate


def value_of(estimate: Estimate | None) -> float | None:
    return estimate.value if estimate else None


def with_interval(estimate: Estimate | None, decimals: int = 2, scale: float = 1) -> str:
    """Format an estimate like "0.52 [0.41, 0.60]"."""
    if estimate is None:
        return MISSING
    value, *ends = (fixed(scale * x, decimals) for x in (estimate.value, estimate.low, estimate.high) if x is not None)
    return f"{value} [{', '.join(ends)}]" if ends else value


def draw_band(axes: Axes, x: Sequence[float], estimates: Sequence[Estimate | None], colour: str, label: str) -> None:
    """Plot estimates as a curve, with their intervals as a band. An undefined one leaves a gap."""
    value, low, high = np.array([(e.value, e.low, e.high) if e else (None,) * 3 for e in estimates], dtype=float).T
    axes.plot(x, value, "o-", color=colour, label=label, linewidth=1.1, markersize=2.5)
    if len(x) > 1:
        axes.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
    else:
        axes.vlines(x, low, high, color=colour, alpha=0.4)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
