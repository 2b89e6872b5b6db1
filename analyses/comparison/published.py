"""The paper's results, which tables show beside ours."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ...data.vocabulary import OWN
from ...experiment.run import Run

PUBLISHED_PERIODS = (2, 5, 10)
PARAMETERS = 300_000_000
TEXT_TOKENS = 10_000_000_000
# The paper says "about 300M", and gives the shape of one model only.
SCALE_TOLERANCE = 0.25


@dataclass(frozen=True)
class Published:
    kappa: dict[int, float]
    kappa_range: tuple[float, float] | None
    """The range of κ over periods and seeds, where the paper gives only that."""
    scatter: tuple[float, float, float] | None
    """At T = 10: the Fisher ratio, Φ and cond(S_W)."""
    same_scale: bool


def published_for(run: Run) -> Published | None:
    entry = _entry(run)
    if not entry or run.config.get("init.embeddings") or run.config.get("init.run"):
        return None
    same_size = run.is_baseline or _is_near(run.parameters.get("total"), PARAMETERS)
    return Published(
        kappa=dict(zip(PUBLISHED_PERIODS, entry.get("kappa", ()), strict=False)),
        kappa_range=tuple(entry["range"]) if "range" in entry else None,
        scatter=tuple(entry["scatter"]) if "scatter" in entry else None,
        same_scale=same_size and _is_near(run.info.get("tokens"), published_tokens(run)),
    )


def published_tokens(run: Run) -> int:
    """Return the tokens on which the paper trained its counterpart of this run."""
    return _entry(run).get("tokens", TEXT_TOKENS)


def published_kappas() -> dict[tuple[str, ...], list[str]]:
    """Return the cells of the paper's table of κ, one for each of `PUBLISHED_PERIODS`, by the traits of each row."""
    return {
        traits: [*map(str, entry.get("kappa", ()))] or ["{} to {}".format(*entry["range"])] * len(PUBLISHED_PERIODS)
        for traits, entry in _entries().items()
    }


def _entry(run: Run) -> dict[str, Any]:
    """Return the paper's entry with the run's traits. Regrouped digits show in the task, and so match none."""
    traits = run.traits | ({"task": "text"} if run.digits == OWN else {})
    return _entries().get(tuple(filter(None, traits.values())), {})


def _is_near(ours: int | None, theirs: int) -> bool:
    return ours is not None and abs(ours / theirs - 1) <= SCALE_TOLERANCE


@cache
def _entries() -> dict[tuple[str, ...], dict[str, Any]]:
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    return {tuple(entry["when"]): entry for entry in entries}
