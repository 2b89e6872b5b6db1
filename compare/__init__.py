"""Comparing many runs: `numscope report`."""
