"""Which runs are seeds of one experiment, what to call each experiment, and how else the runs differ.

A difference that nobody planned could be the real cause of a difference in κ, so a report names it.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...core.formatting import listed, printable
from ...experiment.config import BUDGET_KEYS, DEFAULTS
from ...experiment.discovery import FoundRuns
from ...experiment.identity import EMBEDDINGS, PARENT, STORE, condition_of, short_checksums
from ...experiment.rates import RATE_KEYS
from ...experiment.run import Run, State
from ...experiment.traits import describe

MOST_DETAILS = 2
TRAIT_KEYS = {
    "data.task",
    "data.modular.n",
    "data.perturbation",
    "model.arch",
    "model.attention_rate",
    "model.number_embedding",
    "model.layers",
    "model.window",
    "model.lstm.init",
    "model.lstm.residual",
    "optim.name",
    "baseline.method",
}
# Any other key is called by its last part, such as "weight decay".
KEY_NAMES = {
    "optim.lr": "learning rate",
    "optim.muon_lr": "Muon's learning rate",
    "optim.decay": "decay phase",
    "optim.clip": "gradient clip",
    "train.batch": "batch size",
    "data.context": "row length",
    "data.perturbation": "control",
    "model.init_std": "initial std",
    "model.mlp_ratio": "MLP ratio",
    "model.kv_heads": "KV heads",
    "model.state": "state size",
    "init.embeddings": "embeddings from",
    "init.run": "branch of",
    "optim.embedding_lr": "embeddings' learning rate",
}
# The settings that the rules of `_phrase` would word badly.
PHRASES = {
    ("model.tie_embeddings", "true"): "tied head",
    ("model.tie_embeddings", "false"): "untied head",
    ("init.embeddings", "null"): "random embeddings",
    ("init.frozen", "false"): "not frozen",
    ("data.perturbation", "none"): "no control",
}
# Matched models have non-embedding parameters within this share of each other.
MATCHED_WITHIN = 0.02

SIZE_KEYS = ("model.width", "model.depth", "model.mlp_ratio")
# The groups of a table in their order, each with the trait that its lines are about.
GROUPS = {"Architectures": "model", "Models": "model", "Controls": "corpus", "Baselines": "model", "Addition": "task"}


@dataclass(frozen=True)
class Label:
    """What an experiment is called: some words, and then the settings that tell it from the others."""

    words: tuple[str, ...]
    settings: tuple[tuple[str, str], ...] = ()

    @property
    def text(self) -> str:
        """The label in the CSV and the JSON, such as "Muon, optim.lr=0.01"."""
        return ", ".join([*self.words, *(f"{key}={value}" for key, value in self.settings)])

    @property
    def caption(self) -> str:
        """The label for a reader, such as "Muon, learning rate 0.01". An idle switch is named only for want of more."""
        telling = [_phrase(key, value) for key, value in self.settings if not _is_idle(key, value)]
        return ", ".join([*self.words, *telling] or [_phrase(key, value) for key, value in self.settings])


def _is_idle(key: str, value: str) -> bool:
    """Return True for a switch or an optional setting that is at its default."""
    return value in ("true", "false", "null") and value == in_words(DEFAULTS.get(key))


def _phrase(key: str, value: str) -> str:
    """Return a setting as a paper would write it: "depth 12", "4,800 steps", "balanced sampling" or "untied head"."""
    name = KEY_NAMES.get(key, key.rpartition(".")[2].replace("_", " "))
    switches = {"true": name, "false": f"no {name}", "null": f"{'default' if _is_idle(key, value) else 'no'} {name}"}
    if phrase := PHRASES.get((key, value), switches.get(value)):
        return phrase
    if value.isdecimal() and name.endswith("s"):
        return f"1 {name[:-1]}" if value == "1" else f"{int(value):,} {name}"
    is_choice = isinstance(DEFAULTS.get(key), str)
    return f"{value} {name}" if is_choice else f"{name} {value}"


def is_on_text(run: Run) -> bool:
    return run.config.get("data.task", "text") == "text"


def experiment_of(run: Run) -> object:
    """Return a key that is equal for sound, finished runs that differ in nothing but their seed."""
    return (*sorted(_identity(run).items()), run.info.get("method")) if run.state is State.FINISHED else run.name


def _identity(run: Run) -> dict[str, str]:
    return {"store" if key == STORE else key: in_words(value) for key, value in condition_of(run).items()}


class Group(NamedTuple):
    """A part of a table. Synthetic text never shares one with real text."""

    title: str
    is_planted: bool


def groups_of(runs: Sequence[Run]) -> list[Group]:
    """Return each run's group. If only one model read the original text, it stands among its controls."""
    models = [run for run in runs if is_on_text(run) and not run.is_baseline]
    plain = {(run.traits["model"], run.traits["optimizer"]) for run in models if run.traits["corpus"] == "original"}
    has_controls = any(run.traits["corpus"] != "original" for run in models)

    def title(run: Run) -> str:
        if run not in models:
            return "Baselines" if run.is_baseline else "Addition"
        if run.traits["corpus"] != "original" or (has_controls and len(plain) == 1):
            return "Controls"
        return "Architectures" if len({model for model, _ in plain}) > 1 else "Models"

    return [Group(title(run), bool(run.info.get("planted"))) for run in runs]


def short_labels(runs: Sequence[Run], groups: Sequence[Group]) -> list[Label]:
    """Return labels that leave out what a run shares with its group, as long as they still tell all runs apart."""
    found: dict[Run, Label] = {}
    for group in set(groups):
        own = [run for run, other in zip(runs, groups, strict=True) if other == group]
        always = GROUPS[group.title] if len(own) < len(runs) or len(own) == 1 else ""
        found |= zip(own, labels(own, always=always, is_brief=True), strict=True)
    return [found[run] for run in runs] if len(set(found.values())) == len(runs) else labels(runs)


def labels(runs: Sequence[Run], *, always: str = "", is_brief: bool = False) -> list[Label]:
    """Return a distinct label for each run: the traits that vary, plus settings if needed, or else the run's name.

    The trait `always` is named even if it does not vary. A brief label has no learning rate that merely goes with
    another setting, as a tuned one does. It does have the model's size, if that is not the size of most others.
    """
    varying = [t for t in runs[0].traits if t == always or len({run.traits[t] for run in runs} - {""}) > 1]

    def shown(run: Run) -> tuple[str, ...]:
        start = [f"from step {run.branch.step:,}"] if run.branch else []
        return *(run.traits[trait] for trait in varying if run.traits[trait]), *start

    identities = list(map(_identity, runs))
    without_rates = [{key: value for key, value in each.items() if key not in RATE_KEYS} for each in identities]
    if is_brief and len(set(map(repr, without_rates))) == len(set(map(repr, identities))):
        identities = without_rates
    names = _names_of_origins(runs)
    recipes = {run.info.get("fingerprint"): run.prepared for run in runs if run.prepared}
    values: dict[object, set[str]] = defaultdict(set)  # of each setting, among the runs that have the same traits
    for run, identity in zip(runs, identities, strict=True):
        for key, value in identity.items():
            values[shown(run), key].add(value)

    def is_unusual(key: str, value: str) -> bool:
        return 2 * sum(other.get(key, value) == value for other in identities) <= len(identities)

    found = []
    for run, identity in zip(runs, identities, strict=True):
        differing = [key for key in identity if not is_trait(key) and len(values[shown(run), key]) > 1]
        sizes = [key for key in SIZE_KEYS if is_brief and key in identity and is_unusual(key, identity[key])]
        details = {key: names.get(value, value) for key, value in identity.items() if key in differing + sizes}
        if recipe := recipes.get(details.get("store")):  # a sweep's axis prepared the store, and names it better
            del details["store"]
            details |= {key: in_words(value) for key, value in recipe.items()}
        if len(differing) > MOST_DETAILS and (variant := re.fullmatch(r"(.+)_seed\d+", run.name)):
            found.append(Label((variant[1],)))  # the sweep's name for this variant
        else:
            found.append(Label(shown(run) if shown(run) or details else (describe(run.traits),), (*details.items(),)))
    uses = Counter(label.text for run, label in zip(runs, found, strict=True) if run.state is State.FINISHED)
    return [
        label if run.state is State.FINISHED and uses[label.text] == 1 else Label((run.name,))
        for run, label in zip(runs, found, strict=True)
    ]


def _names_of_origins(runs: Sequence[Run]) -> dict[str, str]:
    """Name each parent and each table of initial embeddings, by its checksum.

    A parent goes by its folder, without the seed. A table goes by its path, and its checksum if the path held several.
    """
    checksums = {run: short_checksums(run) for run in runs}
    parents = {checksums[run][PARENT]: Path(without_seed(run.config[PARENT])).name for run in runs if run.branch}
    paths = {own[EMBEDDINGS]: run.config[EMBEDDINGS] for run, own in checksums.items() if EMBEDDINGS in own}
    uses = Counter(paths.values())
    tables = {table: path if uses[path] == 1 else f"{path} ({table})" for table, path in paths.items()}
    return {checksum: printable(name) for checksum, name in (parents | tables).items()}


def without_seed(path: str) -> str:
    """Return the path of a sweep's run without the seed that ends its name."""
    return re.sub(r"_?seed\d+$", "", path)


def swept_keys(found: FoundRuns) -> list[str]:
    """Return the keys, other than the seed, that a sweep among these runs varies."""
    keys = dict.fromkeys(key for run in found.runs for key in run.config | run.prepared)
    return [key for key in keys if found.sweeps and key != "seed" and is_planned(key, found.axes)]


def swept_values(runs: Sequence[Run], keys: Sequence[str]) -> dict[str, Any]:
    """Return the CSV's cells for these config keys. A key in which the runs differ gets None."""
    first, *others = (run.config | run.prepared for run in runs)
    return {key: first.get(key) if all(other.get(key) == first.get(key) for other in others) else None for key in keys}


def is_trait(key: str) -> bool:
    """Return True if the run's traits already include this config key."""
    return key in TRAIT_KEYS or (key.startswith("data.addition.") and key != "data.addition.vocabulary")


@dataclass(frozen=True)
class Difference:
    """One thing in which the runs differ."""

    what: str
    """A dotted key, or `store`, `budget`, `size`, `precision` or `code`; with baselines also `width`,
    `text read` or `window`."""
    runs: dict[str, list[str]]
    """The names of the runs, by the value they have."""

    def __str__(self) -> str:
        """Name the runs that have each rare value, and count those that have the most common one."""
        *few, (usual, majority) = sorted(self.runs.items(), key=lambda item: len(item[1]))
        values = [f"{value} ({listed(names, most=2)})" for value, names in few]
        values.append(f"{usual} ({listed(majority) if len(majority) <= 2 else f'{len(majority)} other runs'})")
        return f"Unplanned difference in {self.what}: {'; '.join(values)}."


def settings(run: Run) -> dict[str, str]:
    """Return the config keys that can change this run's result, with their values as text. A file is its checksum."""
    own = {"seed": run.seed} | condition_of(run)
    return {key: in_words(value) for key, value in own.items() if key != STORE}


def is_planned(key: str, axes: Collection[str]) -> bool:
    if key == "model.arch" and "model.layers" in axes:  # which sets it
        return True
    return any(key == axis or key.startswith(axis.rstrip(".") + ".") for axis in axes)


def unplanned_differences(runs: Sequence[Run], axes: Collection[str]) -> list[Difference]:
    found = [*_recorded_differences(runs, axes), *_config_differences(runs, axes)]
    return [difference for difference in found if len(difference.runs) > 1]


def _recorded_differences(runs: Sequence[Run], axes: Collection[str]) -> Iterator[Difference]:
    """Compare what run.json records: a config can stay the same while its store, or the machine, changes."""
    models = [run for run in runs if not run.is_baseline]
    sizes = [size for run in models if (size := run.parameters.get("non_embedding"))]
    unmatched = models if sizes and max(sizes) > (1 + MATCHED_WITHIN) * min(sizes) else []
    # Only beside a baseline. That of frequency has one column, and counts all of the text.
    learnt = [run for run in runs if run.info.get("method") != "frequency"] if len(models) < len(runs) else []

    def varied(what: str, among: Iterable[Run], read: Callable[[Run], Any], *keys: str, unit: str = "") -> Difference:
        """Group the runs by a value, unless one of the keys that set it is planned."""
        groups: dict[str, list[str]] = {}
        for run in () if any(is_planned(key, axes) for key in keys) else among:
            if (value := read(run)) is not None:
                groups.setdefault(f"{value:,} {unit}" if unit else printable(value), []).append(run.name)
        return Difference(what, groups)

    yield varied("store", filter(is_on_text, runs), lambda run: run.info.get("fingerprint"), "data.store")
    yield varied("budget", models, lambda run: run.info.get("tokens"), *BUDGET_KEYS, unit="tokens")
    unit = "non-embedding parameters"
    yield varied("size", unmatched, lambda run: run.parameters.get("non_embedding"), *SIZE_KEYS, unit=unit)
    yield varied("width", learnt, _width, "model.width", "baseline.width", unit="dimensions")
    yield varied(
        "text read", learnt, lambda run: run.info.get("tokens"), *BUDGET_KEYS, "baseline.tokens", unit="tokens"
    )
    yield varied("window", learnt, lambda run: run.config.get("baseline.window"), "baseline.window", unit="tokens")
    yield varied("precision", models, lambda run: (run.info.get("hardware") or {}).get("precision"), "train.precision")


def _config_differences(runs: Sequence[Run], axes: Collection[str]) -> Iterator[Difference]:
    """Compare each config key among the runs that have it, and a baseline's own keys within its method."""
    found: dict[tuple[str, str | None], Difference] = {}
    budget_is_planned = any(is_planned(key, axes) for key in BUDGET_KEYS)
    for run in runs:
        for key, value in settings(run).items():
            if is_planned(key, axes) or (key in BUDGET_KEYS and budget_is_planned):
                continue
            method = run.info.get("method") if key.startswith("baseline.") else None
            difference = found.setdefault((key, method), Difference(printable(key), {}))
            difference.runs.setdefault(value, []).append(run.name)
    yield from found.values()


def _width(run: Run) -> int | None:
    return run.config.get("baseline.width" if run.is_baseline else "model.width")


def in_words(value: Any) -> str:
    """Return a setting's value as a label shows it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return printable(value if isinstance(value, str) else json.dumps(value, default=str))
