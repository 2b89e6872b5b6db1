"""Whether a folder's run can be resumed with a given config."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..errors import UserError
from .branching import how_to_extend, is_same_parent
from .config import BUDGET_KEYS, changed_keys, flatten
from .inputs import EMBEDDINGS, PARENT, initial_embeddings
from .run import Run


def check_resumable(folder: Run, config: Mapping[str, Any], fingerprint: str, embeddings: str | None = None) -> None:
    """Raise unless the folder is unused, or holds a run of this config on data with this fingerprint.

    `embeddings` is the checksum of what init.embeddings holds now. If it is known, it counts in place of the path.
    A branch's parent is known by its content too, for as long as it is there.
    """
    if not folder.exists():
        _check_unused(folder, config)
        return
    changed = changed_keys(folder.nested_config, config)
    had_embeddings = embeddings and flatten(folder.nested_config).get(EMBEDDINGS)
    begun_with = initial_embeddings(folder, folder.info) if had_embeddings else None
    if begun_with:
        changed.pop(EMBEDDINGS, None)
    if same_parent := is_same_parent(folder, flatten(config).get(PARENT)):
        changed.pop(PARENT, None)
    if said := [f"{key} is {old} there and {new} here" for key, (old, new) in changed.items()]:
        more = f" and {len(said) - 3} more" if len(said) > 3 else ""
        remedy = how_to_extend(folder) if changed.keys() <= BUDGET_KEYS else "Choose another --out."
        raise UserError(
            f"{folder.path} holds another run: {'; '.join(said[:3])}{more}. {remedy}\n{_how_to_resume(folder)}"
        )
    if same_parent is False:
        raise UserError(
            f"{folder.path} branched from another run than init.run holds now. "
            "To resume it, move that run away; else choose another --out."
        )
    if folder.info["fingerprint"] != fingerprint:
        raise UserError(f"{folder.path} was trained on other data than data.store holds. Choose another --out.")
    if begun_with and begun_with != embeddings:
        raise UserError(
            f"{folder.path} began with other embeddings than init.embeddings holds now. "
            f"To resume it, name {folder.embeddings_at(0)}; else choose another --out."
        )


@contextmanager
def offering_to_resume(folder: Run) -> Iterator[None]:
    """If the block refuses a config, add how the folder's run can go on without it."""
    try:
        yield
    except UserError as error:
        if not folder.exists():
            raise
        raise UserError(f"{error}\n{_how_to_resume(folder)}") from None


def _how_to_resume(folder: Run) -> str:
    command = "baseline" if "baseline" in folder.nested_config else "train"
    line = shlex.join(["numscope", command, str(folder.config_file), "--out", str(folder.path)])
    return f"To resume that run with its own settings, use `{line}`."


def _check_unused(folder: Run, config: Mapping[str, Any]) -> None:
    """Raise if the folder, which holds no run, has files that are not ours."""
    if folder.path.is_file():
        raise UserError(f"{folder.path} is a file. Give --out a folder.")
    # A job's log may be there before the job starts, and config.yaml if a start was killed before run.json.
    others = [path for path in folder.path.glob("[!.]*") if path.suffix not in (".log", ".out", ".err")]
    if others == [folder.config_file] and folder.nested_config == config:
        return
    if others:
        raise UserError(f"{folder.path} is not a run, and holds {others[0].name}. Give --out a new or empty folder.")
