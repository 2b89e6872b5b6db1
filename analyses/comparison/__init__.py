"""Comparing runs: tables, figures and a page."""
