"""A run is known by what went into it: its config, and the content of its store, plugins, initial weights and parent.

Resuming, "finished already", a sweep's refusal of changes, sharing, branching and averaging all compare identities.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.formatting import listed, printable
from ..core.plugins import PluginRecord
from .config import DEFAULTS, flatten, is_operational
from .fixes import fixes_for, missing_fixes
from .run import BAD_ARRAY, Run

STORE, EMBEDDINGS, PARENT, STEPS = "data.store", "init.embeddings", "init.run", "train.steps"
CODE = "code"
PLUGIN = "plugin "  # and its name make the key of a plugin's content
# The keys that name a file or a folder, and what it holds.
HOLDS = {STORE: "other text", EMBEDDINGS: "other embeddings", PARENT: "another run"}
MUON_KEYS = ("optim.muon_lr", "optim.momentum")


@dataclass(frozen=True)
class Change:
    """One thing in which a run differs from an earlier one."""

    key: str
    old: Any
    new: Any
    """For a file or a folder these are its paths, and for a plugin the start of its checksums."""
    of_content: bool = False

    def __str__(self) -> str:
        if not self.of_content:
            return printable(f"{self.key} is {self.old} there and {self.new} here")
        if self.key in HOLDS:
            return f"{self.key} holds {HOLDS[self.key]}"
        return printable(f"the code of the {self.key} has changed (sha256 {self.old} there and {self.new} here)")


@dataclass(frozen=True)
class Identity:
    """All that decides a run's result, other than by rounding."""

    settings: dict[str, Any]
    """The config's keys that matter, without those of another task or optimizer. The budget is given in steps."""
    contents: dict[str, str]
    """The checksum of each plugin, and of what each of the keys in HOLDS names. One that is not known is left out."""
    code: str | None = None
    """The checksum of the code that trained at the first start. `changes` ignores it, since people upgrade."""

    @classmethod
    def planned(
        cls,
        config: Mapping[str, Any],
        fingerprint: str | None = None,
        plugins: Iterable[PluginRecord] = (),
        embeddings: str | None = None,
        parent: str | None = None,
        code: str | None = None,
    ) -> Self:
        """Return the identity of a run with this config, nested or dotted, and with those checksums that are known."""
        settings = _settings(flatten(config))
        checksums = {STORE: fingerprint, EMBEDDINGS: embeddings, PARENT: parent}
        if settings.get("data.task", "text") != "text":  # its data follows from its config
            del checksums[STORE]
        checksums |= {PLUGIN + record.name: record.sha256 for record in plugins}
        return cls(settings, {key: checksum for key, checksum in checksums.items() if checksum}, code)

    @classmethod
    def of(cls, run: Run, config: Mapping[str, Any] | None = None) -> Self:
        """Return the identity that a run recorded. A sweep gives the `config` that it planned the run with."""
        info, branch = run.info, run.branch
        embeddings = initial_embeddings(run) if run.config.get(EMBEDDINGS) else None
        parent = branch.checksum if branch else None
        return cls.planned(
            config or run.config, info.get("fingerprint"), run.plugins(), embeddings, parent, info.get("code")
        )

    @property
    def key(self) -> str:
        """The settings other than paths. Two identities with different keys always have `changes`."""
        changed = ((key, value) for key, value in self.settings.items() if value != DEFAULTS.get(key))
        return repr(sorted(pair for pair in changed if pair[0] not in HOLDS))

    def changes(self, new: "Identity") -> list[Change]:
        """List what differs in the `new` identity. It is the same run if the list is empty.

        A file is compared by its content if both sides know that, and otherwise by its path.
        """
        found = []
        for key in {**self.settings, **new.settings, **self.contents}:
            old_value, new_value = (each.settings.get(key, DEFAULTS.get(key)) for each in (self, new))
            if key in self.contents and key in new.contents:
                if key not in HOLDS:
                    old_value, new_value = self.contents[key][:12], new.contents[key][:12]
                if self.contents[key] != new.contents[key]:
                    found.append(Change(key, old_value, new_value, of_content=True))
            elif old_value != new_value:
                found.append(Change(key, old_value, new_value))
        return found


def condition_of(run: Run) -> dict[str, Any]:
    """Return a run's identity in a form that is equal for the runs which differ in nothing but their seed.

    Each file stands as a short checksum, and a parent as its lineage, since each seed has a parent of its own.
    """
    identity = Identity.of(run)
    condition = {key: value for key, value in identity.settings.items() if key not in ("seed", STORE)}
    if STORE in identity.contents:
        condition[STORE] = identity.contents[STORE]
    if run.branch:
        condition["init.step"] = run.branch.step  # also where the default chose it
    return condition | short_checksums(run)


def short_checksums(run: Run) -> dict[str, str]:
    """Return short checksums of a run's first code, plugins, init.embeddings and parent, as if they were settings."""
    versions: dict[str, dict[str, None]] = defaultdict(dict)  # an earlier release resumed with an edited plugin
    for start in run.starts:
        for plugin in start.get("plugins") or ():
            if plugin["sha256"]:
                versions[PLUGIN + plugin["name"]][plugin["sha256"][:8]] = None
    found = {name: "+".join(checksums) for name, checksums in versions.items()}
    found[CODE] = run.codes[0]
    if run.config.get(EMBEDDINGS) and (checksum := initial_embeddings(run)):
        found[EMBEDDINGS] = f"table {checksum[:8]}"
    if run.branch:
        found[PARENT] = f"parent {run.branch.lineage}"
    for name in fixes_for(run.config):  # these stand for the code
        found[f"{name} fix"] = "missing" if name in missing_fixes(run) else "applied"
    return found


def other_code_warnings(runs: Iterable[Run]) -> list[str]:
    """Name each run that was resumed under other code than it began with."""
    return [
        printable(f"{run.name} began under the code {run.codes[0]}, and went on under {listed(run.codes[1:])}.")
        for run in runs
        if len(run.codes) > 1
    ]


def embeddings_checksum(rows: ArrayLike) -> str:
    """Return the SHA-256 of a table's values as float32, row by row. The file that they came in does not matter."""
    return hashlib.sha256(np.ascontiguousarray(rows, "<f4").tobytes()).hexdigest()


def initial_embeddings(run: Run) -> str | None:
    """Return the checksum of the number embeddings that a run began with, or None if it cannot be known.

    An earlier release did not record it in run.json, but saved those embeddings at step 0.
    """
    if recorded := (run.info.get("inputs") or {}).get(EMBEDDINGS):
        return recorded
    with suppress(*BAD_ARRAY):
        return embeddings_checksum(np.load(run.embeddings_at(0)))
    return None


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    if "baseline.method" not in config:
        config = DEFAULTS | config  # a key that is newer than the run had its default there
        if tokens := config.pop("train.tokens"):
            config[STEPS] = -(-tokens // (config["train.batch"] * config["data.context"]))
    unused = tuple(f"data.{task}." for task in ("addition", "modular") if task != config.get("data.task"))
    unused += () if config.get("optim.name") == "muon" else MUON_KEYS
    return {
        key: value
        for key, value in config.items()
        if (key == STORE or not is_operational(key)) and not key.startswith(unused)
    }
