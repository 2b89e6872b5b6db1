"""Which runs are seeds of one experiment, and what to call each experiment in tables and figures."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...core.formatting import printable
from ...experiment.discovery import FoundRuns
from ...experiment.inputs import EMBEDDINGS, PARENT
from ...experiment.run import SavedRun, describe
from .confounds import in_words, is_planned, settings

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
    "optim.name",
    "baseline.method",
}
SETTING = re.compile(r"\b((?:model|data|optim|train|init|baseline|prepare)\.[\w.]+|store)=")
# Any other key is called by its last part, such as "weight decay".
KEY_NAMES = {
    "optim.lr": "learning rate",
    "optim.muon_lr": "Muon's learning rate",
    "optim.decay": "decay phase",
    "optim.clip": "gradient clip",
    "train.batch": "batch size",
    "model.init_std": "initial std",
    "model.mlp_ratio": "MLP ratio",
    "model.kv_heads": "KV heads",
    "model.state": "state size",
    "init.embeddings": "embeddings from",
    "init.run": "branch of",
}


def experiment_of(run: SavedRun) -> object:
    """Return a key that is equal for sound, finished runs that differ in nothing but their seed."""
    return (*sorted(_identity(run).items()), run.info.get("method")) if run.is_sound else run.name


def _identity(run: SavedRun) -> dict[str, str]:
    own = settings(run)
    own.pop("seed", None)
    if run.config.get("data.task", "text") == "text":
        own["store"] = printable(run.info.get("fingerprint"))
    return own


def labels(runs: Sequence[SavedRun]) -> list[str]:
    """Return a distinct label for each run: the traits that vary, plus settings if needed, or else the run's name."""
    varying = [trait for trait in runs[0].traits if len({run.traits[trait] for run in runs} - {""}) > 1]

    def shown(run: SavedRun) -> tuple[str, ...]:
        start = [f"from step {run.branch.step:,}"] if run.branch else []
        return *(run.traits[trait] for trait in varying if run.traits[trait]), *start

    identities = list(map(_identity, runs))
    names, stores = _names_of_embeddings(runs) | _names_of_parents(runs), _names_of_stores(runs)
    values: dict[object, set[str]] = defaultdict(set)  # of each setting, among the runs that have the same traits
    for run, identity in zip(runs, identities, strict=True):
        for key, value in identity.items():
            values[shown(run), key].add(value)

    found = []
    for run, identity in zip(runs, identities, strict=True):
        differing = (key for key in identity if not _is_trait(key) and len(values[shown(run), key]) > 1)
        details = [f"{printable(key)}={names.get(identity[key], identity[key])}" for key in differing]
        details = [stores.get(detail, detail) for detail in details]
        if len(details) > MOST_DETAILS and (variant := re.fullmatch(r"(.+)_seed\d+", run.name)):
            found.append(variant[1])  # the sweep's name for this variant
        else:
            found.append(", ".join([*shown(run), *details]) or describe(run.traits))
    uses = Counter(label for run, label in zip(runs, found, strict=True) if run.is_sound)
    return [label if run.is_sound and uses[label] == 1 else run.name for run, label in zip(runs, found, strict=True)]


def _names_of_embeddings(runs: Sequence[SavedRun]) -> dict[str, str]:
    """Return the path of each table of initial embeddings by its checksum, with that too if the path held several."""
    paths = {run.inputs[EMBEDDINGS]: printable(run.config[EMBEDDINGS]) for run in runs if EMBEDDINGS in run.inputs}
    uses = Counter(paths.values())
    return {table: path if uses[path] == 1 else f"{path} ({table})" for table, path in paths.items()}


def _names_of_parents(runs: Sequence[SavedRun]) -> dict[str, str]:
    """Return the folder's name of each parent, without its seed, by its lineage."""
    return {run.inputs[PARENT]: printable(Path(without_seed(run.config[PARENT])).name) for run in runs if run.branch}


def without_seed(path: str) -> str:
    """Return the path of a sweep's run without the seed that ends its name."""
    return re.sub(r"_?seed\d+$", "", path)


def _names_of_stores(runs: Sequence[SavedRun]) -> dict[str, str]:
    """Return words such as "prepare.vocab=2048" for each "store=FINGERPRINT" that a sweep's axis prepared."""
    names = {}
    for run in runs:
        if run.prepared:
            words = (f"{printable(key)}={in_words(value)}" for key, value in run.prepared.items())
            names[f"store={printable(run.info.get('fingerprint'))}"] = ", ".join(words)
    return names


def in_plain_words(label: str) -> str:
    """Return a label without config keys: "optim.lr=0.01" becomes "learning rate 0.01"."""
    return SETTING.sub(lambda key: KEY_NAMES.get(key[1], key[1].rpartition(".")[2].replace("_", " ")) + " ", label)


def swept_keys(found: FoundRuns) -> list[str]:
    """Return the keys, other than the seed, that a sweep among these runs varies."""
    keys = dict.fromkeys(
        key for run in found.runs for key in run.config | run.prepared if found.sweeps and key != "seed"
    )
    return [key for key in keys if is_planned(key, found.axes)]


def swept_values(runs: Sequence[SavedRun], keys: Sequence[str]) -> dict[str, Any]:
    """Return the CSV's cells for these config keys. A key in which the runs differ gets None."""
    first, *others = (run.config | run.prepared for run in runs)
    return {key: first.get(key) if all(other.get(key) == first.get(key) for other in others) else None for key in keys}


def _is_trait(key: str) -> bool:
    """Return True if the run's traits already include this config key."""
    return key in TRAIT_KEYS or (key.startswith("data.addition.") and key != "data.addition.vocabulary")
