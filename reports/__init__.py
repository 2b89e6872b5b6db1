"""Rendering: tables, figures and pages, from plain values."""
