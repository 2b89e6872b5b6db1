"""Which runs are seeds of one experiment, and what to call each experiment."""

import re
from collections.abc import Collection, Sequence

from ..experiment.run import SavedRun, describe
from ..formatting import printable
from .confounds import settings

MOST_DETAILS = 2
TRAIT_KEYS = {
    "data.task",
    "data.modular.n",
    "data.perturbation",
    "model.arch",
    "model.attention_rate",
    "optim.name",
    "baseline.method",
}


def experiment_of(run: SavedRun) -> object:
    """Equal for finished runs that differ in nothing but their seed."""
    return (*sorted(_identity(run).items()), run.info.get("method")) if run.finished else run.name


def _identity(run: SavedRun) -> dict[str, str]:
    own = settings(run)
    own.pop("seed", None)
    if run.config.get("data.task", "text") == "text":
        own["store"] = printable(run.info.get("fingerprint"))
    return own


def labels(runs: Sequence[SavedRun]) -> list[str]:
    """The traits that vary, then the settings, and then the name, as far as they are needed to tell apart."""
    varying = [trait for trait in runs[0].traits if len({run.traits[trait] for run in runs} - {""}) > 1]

    def shown(run: SavedRun) -> list[str]:
        return [run.traits[trait] for trait in varying if run.traits[trait]]

    found = []
    for run in runs:
        alike = [other for other in runs if shown(other) == shown(run)]
        details = _details(run, alike)
        if len(details) > MOST_DETAILS and (variant := re.fullmatch(r"(.+)_seed\d+", run.name)):
            found.append(variant[1])  # a sweep's own word for them all
        else:
            found.append(", ".join([*shown(run), *details]) or describe(run.traits))
    finished = [label for run, label in zip(runs, found, strict=True) if run.finished]
    return [
        label if run.finished and finished.count(label) == 1 else run.name
        for run, label in zip(runs, found, strict=True)
    ]


def _details(run: SavedRun, alike: Collection[SavedRun]) -> list[str]:
    """Such as "optim.lr=0.01", for each setting in which the runs that are otherwise `alike` differ."""
    others = [_identity(other) for other in alike]
    return [
        f"{printable(key)}={value}"
        for key, value in _identity(run).items()
        if not _is_trait(key) and any(other.get(key, value) != value for other in others)
    ]


def _is_trait(key: str) -> bool:
    """Whether it shows in a run's traits, so that a label need not spell it out."""
    return key in TRAIT_KEYS or (key.startswith("data.addition.") and key != "data.addition.vocabulary")
