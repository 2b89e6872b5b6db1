"""Standing in for the work of an analysis."""

from functools import wraps

from numscope.analyses.catalogue import find_analysis
from numscope.core.plugins import ANALYSES


def replace_analysis(monkeypatch, name, analyse):
    """Have `analyse` called in place of one of our analyses, which keeps its options."""
    monkeypatch.setitem(ANALYSES, name, wraps(find_analysis(name).analyse)(lambda *given: analyse(*given)))
