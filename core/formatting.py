"""Formatting numbers and a user's text for tables, messages and JSON."""

import json
import math
from collections.abc import Iterable
from typing import Any

MISSING = "–"


def fixed(value: float | None, decimals: int = 1) -> str:
    """Format a number with this many decimals. None, NaN and infinity become a dash."""
    if value is None or not math.isfinite(value):
        return MISSING
    if abs(value) >= 1e5:
        return significant(value)
    return f"{round(value, decimals) + 0.0:.{decimals}f}"  # adding 0.0 turns -0.0 into 0.0


def significant(value: float | None) -> str:
    """Format a number with three significant digits, or its whole part, in at most seven characters."""
    if value is None or not math.isfinite(value):
        return MISSING
    if value == 0:
        return "0"
    if 0.01 <= abs(value) < 1e5:
        return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def count(value: float) -> str:
    """Abbreviate a large number: 1,500,000 is "1.5M"."""
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 0.9995 * size:
            return f"{value / size:.3g}{unit}"
    return f"{value:.3g}"


def printable(value: object) -> str:
    """Return the value as one line, with line breaks, terminal escapes and undecodable bytes spelt out."""
    text = str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listed(names: Iterable[str], most: int = 3) -> str:
    """Join names with commas, and cut a long list short: "a, b, c and 4 more"."""
    every = list(names)
    if len(every) > most + 1:
        return f"{', '.join(every[:most])} and {len(every) - most} more"
    return ", ".join(every)


def strict_json(document: Any) -> str:
    """Return JSON in which NaN and infinity are null. Arrays and tensors become lists."""
    return json.dumps(_finite(document), allow_nan=False)


def _finite(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
