"""The run that a branch starts from: finding its checkpoint, and checking that the branch can go on from it."""

import hashlib
import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..core.formatting import listed, printable
from ..data.overlap import leaked_share
from ..data.store import Store
from ..data.tasks import open_task
from ..errors import UserError
from .checkpoint import WEIGHTS_ONLY, WITH_OPTIMIZER, Checkpoint
from .config import Config, flatten
from .config_files import load_config
from .fixes import FIXES, require_fixes
from .identity import EMBEDDINGS, PARENT, STORE, Identity, condition_of
from .run import Run, files_by_step

# What a branch takes over from its parent, and the keys that must therefore stay. A final dot stands for a section.
TAKEN_OVER = {
    "weights": ("model.",),
    "optimizer state": ("optim.name",),
    "place in the data": ("train.batch", "data.context"),
}
# The keys that decide what a run holds out.
SPLIT_KEYS = ("data.task", STORE, "data.addition.operation", "data.modular.held_out")
MOST_LEAKED = 0.01  # of the held-out text: any two corpora have some headings and notices in common


@dataclass(frozen=True)
class Parent:
    """A run, and the checkpoint of it that a branch starts from."""

    run: Run
    checkpoint: Checkpoint

    @classmethod
    def open(cls, path: str | Path, step: int | None) -> Self:
        """Open a run at a step, by default at its last whole checkpoint before the learning rate's decay."""
        if not (folder := Run(Path(path))).exists():
            fault = "is not a run" if folder.path.exists() else "does not exist"
            raise UserError(f"init.run is {printable(path)}, which {fault}. Name the folder that holds a run.json.")
        if (run := Run.read(folder)).is_baseline:
            raise UserError(f"init.run is {printable(path)}, a baseline, which has no weights. Try init.embeddings.")
        files = files_by_step(folder.checkpoints, WITH_OPTIMIZER)
        if (untrained := folder.checkpoint_at(0, WEIGHTS_ONLY)).exists():  # at step 0 an optimizer has no state
            files = {0: untrained} | files
        if step is None:
            step = max((saved for saved in files if 0 < saved <= _config_of(run).decay_start), default=None)
        if step is None or step not in files:
            wanted = "before its rate's decay" if step is None else f"of step {step}"
            others = f"Give an init.step from {sorted(files)}, or train" if files else "Train"
            raise UserError(
                f"{printable(path)} has no checkpoint {wanted} with the optimizer state, and is {run.state_in_words}. "
                f"{others} the parent with that step in checkpoint.keep_steps."
            )
        return cls(run, Checkpoint.open(files[step]))

    @property
    def config(self) -> Config:
        return _config_of(self.run)

    @property
    def checksum(self) -> str:
        """A checksum of the checkpoint's tensors, which tells this parent from any other."""
        return _digest(self.checkpoint.checksums)

    @property
    def lineage(self) -> str:
        """A short checksum that is equal for parents which differ in nothing but their seed."""
        return _digest(condition_of(self.run))[:8]

    @property
    def trained_on(self) -> list[Mapping[str, Any]]:
        """The data that has gone into the checkpoint, as `data_of` gives it: the parent's own, then its ancestors'."""
        own, branch = data_of(self.config, self.run.info.get("fingerprint")), self.run.branch
        if not self.checkpoint.step:
            return []
        if not branch or branch.root_seed is not None:
            return [own, *(branch.trained_on if branch else ())]
        # An earlier release recorded only how a branch differs from its parent.
        former = {key: old for key, (old, _) in branch.changes.items() if key in SPLIT_KEYS}
        return [own, own | former | {"fingerprint": None}] if former else [own]

    def changes(self, branch: Identity) -> dict[str, tuple[Any, Any]]:
        """Return the parent's and the branch's value of each thing that differs, other than where they began."""
        changes = Identity.of(self.run).changes(branch)
        return {each.key: (each.old, each.new) for each in changes if each.key not in (PARENT, "init.step", EMBEDDINGS)}

    def check(self, config: Config, fingerprint: str | None) -> None:
        """Raise unless a run of this config can go on from here. Its data's `fingerprint` is None if not yet known."""
        require_fixes(self.run)
        config.check_starts_before_its_end(self.checkpoint.step)
        check_same_shape(own := self.config, config)
        if fingerprint is not None and (config.data.task != "text" or fingerprint != self.run.info.get("fingerprint")):
            if own.data.task == "text":
                _store_of(data_of(own, self.run.info.get("fingerprint")))  # to say why it is needed
            check_same_vocabulary(own, config)
        trained_on, ours = self.trained_on, data_of(config, fingerprint)
        if not (trained_on[:1] == [ours] and self.run.branch and self.run.branch.trained_on):  # else it was checked
            check_held_out(trained_on, ours)


def data_of(config: Config, fingerprint: str | None) -> dict[str, Any]:
    """Return what decides which data a run trains on, and which it holds out."""
    settings = flatten(config.to_dict())
    return {key: settings[key] for key in SPLIT_KEYS} | {"fingerprint": fingerprint}


def check_held_out(trained_on: Sequence[Mapping[str, Any]], ours: Mapping[str, Any]) -> None:
    """Raise if a branch would be scored on data that an ancestor has trained on. Each is given by `data_of`."""
    for theirs in (each for each in trained_on if each["data.task"] == ours["data.task"]):
        if ours["data.task"] == "modular" and ours["data.modular.held_out"] > theirs["data.modular.held_out"]:
            raise UserError(
                "The branch would hold out pairs that its parent has trained on. "
                f"Keep data.modular.held_out at {theirs['data.modular.held_out']} or below."
            )
        is_subtraction = ours["data.task"] == "addition" and theirs["data.addition.operation"] == "subtraction"
        if is_subtraction and theirs["fingerprint"] is None:  # only an earlier release's ancestor has none
            raise UserError(
                f"An ancestor of this branch was trained by an earlier release, where {FIXES['subtraction'].fault}. "
                "Train it afresh."
            )
        if ours["data.task"] == "text" and ours["fingerprint"] not in (None, theirs["fingerprint"]):
            scored, trained = _store_of(ours), _store_of(theirs)
            # A planted document is a fresh draw, and so short that it may equal another by chance.
            if "planted" not in scored.manifest and (share := leaked_share(scored, trained)) > MOST_LEAKED:
                raise UserError(
                    f"{share:.0%} of the text that {printable(scored.path)} holds out is training text of "
                    f"{printable(trained.path)}, on which an ancestor of this branch trained. Keep that store, or "
                    "prepare the new one with a --held-out no larger than it had, or without the text that they share."
                )


def has_begun(run: Run) -> bool:
    """Return True if a branch has taken over its parent's state, and so has no more need of the parent."""
    if not (run.exists() and (branch := run.branch)):
        return False
    return any(step > branch.step for step in run.embedding_files) or any(run.checkpoints.glob("step-*"))


def parent_checksum(run: Run, path: str | None) -> str | None:
    """Return the checksum of the checkpoint that `path` has now at a branch's first step, or None if it has none."""
    with suppress(UserError, OSError):
        if path and run.exists() and run.branch:
            return Parent.open(path, run.branch.step).checksum
    return None


def how_to_branch(run: Run) -> str:
    """Return the end of a sentence that tells how to branch from a run."""
    try:
        step = Parent.open(run.path, None).checkpoint.step
    except UserError:
        step = max(files_by_step(run.checkpoints, WITH_OPTIMIZER), default=0)
    return f"add {shlex.join(['--init.run', str(run.path), '--init.step', str(step)])}, and choose another --out."


def check_same_shape(parent: Config, branch: Config) -> None:
    """Raise if the branch has another model, optimizer or batch than its parent, or other initial embeddings."""
    changes = Identity.planned(parent.to_dict()).changes(Identity.planned(branch.to_dict()))
    for what, prefixes in TAKEN_OVER.items():
        if said := [str(change) for change in changes if change.key.startswith(prefixes)]:
            raise UserError(
                f"A branch takes over its parent's {what}, and {listed(said)}. Give it the parent's values, as "
                "its config.yaml does, or take only the number embeddings, with init.embeddings in place of init.run."
            )
    if branch.init.embeddings and any(change.key == EMBEDDINGS for change in changes):
        raise UserError("A branch takes its number embeddings from its parent. Leave out init.embeddings.")


def check_same_vocabulary(parent: Config, branch: Config) -> None:
    """Raise unless each token id means the same in both. In arithmetic, the sign may change."""
    addition = replace(parent.data.addition, operation=branch.data.addition.operation)
    theirs, ours = (
        open_task(data, rows=branch.train.batch, seed=0).vocabulary
        for data in (replace(parent.data, addition=addition), branch.data)
    )
    _check_same_pieces(theirs.pieces, ours.pieces)
    if tuple(theirs.number_ids) != tuple(ours.number_ids):
        raise UserError(
            f"The parent's data has {len(theirs.number_ids):,} numbers that are one token, and the branch's has "
            f"{len(ours.number_ids):,}, so their κ could not be compared. Keep the size of the groups of digits."
        )


def _check_same_pieces(theirs: Sequence[str], ours: Sequence[str]) -> None:
    if len(theirs) != len(ours):
        fault = f"it has {len(theirs):,} tokens there and {len(ours):,} here"
    elif (id_ := next((i for i, piece in enumerate(ours) if piece != theirs[i]), None)) is not None:
        fault = f"token {id_} is {theirs[id_]!r} there and {ours[id_]!r} here"
    else:
        return
    raise UserError(
        f"A branch needs its parent's vocabulary, and {fault}. Stores prepared without --vocab share one, also with "
        "data.addition.vocabulary llama3. To take only the number embeddings, use init.embeddings in place of init.run."
    )


def _config_of(run: Run) -> Config:
    """Return a run's config without its control, which may be that of a plugin that is not loaded."""
    return load_config([], run.config | {"data.perturbation": "none"})


def _store_of(data: Mapping[str, Any]) -> Store:
    """Open the store that `data_of` names. Raise if it is gone, or holds other text now."""
    with suppress(UserError):
        if data["fingerprint"] in (None, (store := Store.open(data[STORE])).fingerprint):
            return store
    raise UserError(
        f"An ancestor's store is no longer at {printable(data[STORE])}, and a branch on other data needs it, "
        "to compare their vocabularies and their held-out text. Put it back there."
    )


def _digest(value: Mapping[str, Any] | list[Any]) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
