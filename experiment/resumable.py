"""Whether a folder may take a run: it is empty, or it holds this very run."""

from collections.abc import Mapping
from typing import Any

from ..errors import UserError
from .config import changes
from .run_folder import RunFolder


def check_resumable(folder: RunFolder, config: Mapping[str, Any], fingerprint: str) -> None:
    """Raise unless `config`, on data with this fingerprint, may be written into the folder. Changes nothing."""
    if not folder.exists():
        _check_unused(folder, config)
        return
    changed = changes(folder.config(), config)
    if said := [f"{key} is {old} there and {new} here" for key, (old, new) in changed.items()]:
        more = f" and {len(said) - 3} more" if len(said) > 3 else ""
        raise UserError(f"{folder.path} holds another run: {'; '.join(said[:3])}{more}. Choose another --out.")
    if folder.info()["fingerprint"] != fingerprint:
        raise UserError(f"{folder.path} was trained on other data than data.store holds. Choose another --out.")


def _check_unused(folder: RunFolder, config: Mapping[str, Any]) -> None:
    if folder.path.is_file():
        raise UserError(f"{folder.path} is a file. Give --out a folder.")
    # A job's log may be there before the job starts, and config.yaml if a start was killed before run.json.
    others = [path for path in folder.path.glob("[!.]*") if path.suffix not in (".log", ".out", ".err")]
    if others == [folder.config_file] and folder.config() == config:
        return
    if others:
        raise UserError(f"{folder.path} is not a run, and holds {others[0].name}. Give --out a new or empty folder.")
