"""Whether a folder's run can be resumed with a given config, also after a bundled config has changed."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import UserError
from .config import Config, changed_keys, flatten
from .config_files import build_config
from .inputs import EMBEDDINGS, initial_embeddings
from .run_folder import RunFolder

logger = logging.getLogger(__name__)


def check_resumable(
    folder: RunFolder, config: Mapping[str, Any], fingerprint: str, embeddings: str | None = None
) -> None:
    """Raise unless the folder is unused, or holds a run of this config on data with this fingerprint.

    `embeddings` is the checksum of what init.embeddings holds now. If it is known, it counts in place of the path.
    """
    if not folder.exists():
        _check_unused(folder, config)
        return
    changed = changed_keys(folder.config(), config)
    had_embeddings = embeddings and flatten(folder.config()).get(EMBEDDINGS)
    begun_with = initial_embeddings(folder, folder.info()) if had_embeddings else None
    if begun_with:
        changed.pop(EMBEDDINGS, None)
    if said := [f"{key} is {old} there and {new} here" for key, (old, new) in changed.items()]:
        more = f" and {len(said) - 3} more" if len(said) > 3 else ""
        raise UserError(f"{folder.path} holds another run: {'; '.join(said[:3])}{more}. Choose another --out.")
    if folder.info()["fingerprint"] != fingerprint:
        raise UserError(f"{folder.path} was trained on other data than data.store holds. Choose another --out.")
    if begun_with and begun_with != embeddings:
        raise UserError(
            f"{folder.path} began with other embeddings than init.embeddings holds now. "
            f"To resume it, name {folder.embeddings_at(0)}; else choose another --out."
        )


def keep_former_values(configs: list[Config], saved: Sequence[Mapping[str, Any]], folder: Path) -> list[Config]:
    """Return the configs with their former values, and warn, if the folder was started with those.

    configs/former.yaml lists how bundled configs have changed since an earlier release. `saved` are the configs that
    the folder has recorded: it was started with the former values if they bring `configs` closer to `saved`. All
    configs then take them, so that the later runs of a sweep match the earlier ones.
    """
    formerly = [_with_former_values(config) for config in configs]
    if formerly == configs or _distance(formerly, saved) >= _distance(configs, saved):
        return configs
    kept = {
        f"{key} {old} (now {new})"
        for then, now in zip(formerly, configs, strict=True)
        for key, (old, new) in changed_keys(then.to_dict(), now.to_dict()).items()
    }
    logger.warning(
        f"{folder} was begun before its bundled config changed, and keeps {', '.join(sorted(kept))}. "
        "For the new values, choose another --out."
    )
    return formerly


def _check_unused(folder: RunFolder, config: Mapping[str, Any]) -> None:
    """Raise if the folder, which holds no run, has files that are not ours."""
    if folder.path.is_file():
        raise UserError(f"{folder.path} is a file. Give --out a folder.")
    # A job's log may be there before the job starts, and config.yaml if a start was killed before run.json.
    others = [path for path in folder.path.glob("[!.]*") if path.suffix not in (".log", ".out", ".err")]
    if others == [folder.config_file] and folder.config() == config:
        return
    if others:
        raise UserError(f"{folder.path} is not a run, and holds {others[0].name}. Give --out a new or empty folder.")


def _with_former_values(config: Config) -> Config:
    """Return the config with its former values, except for keys that were replaced after loading it."""
    values = flatten(config.to_dict())
    return build_config(values | {key: old for key, (old, new) in config.revised.items() if values[key] == new})


def _distance(configs: Sequence[Config], saved: Sequence[Mapping[str, Any]]) -> int:
    """Count the keys in which each saved config differs from the nearest of `configs`."""
    candidates = [config.to_dict() for config in configs]
    return sum(min(len(changed_keys(each, candidate)) for candidate in candidates) for each in saved)
