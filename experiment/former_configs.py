"""Resuming a run or a sweep that was begun before a bundled config changed. configs/former.yaml has the changes."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .config import Config, changes, flatten
from .config_files import build_config

logger = logging.getLogger(__name__)


def as_begun(configs: list[Config], saved: Sequence[Mapping[str, Any]], folder: Path) -> list[Config]:
    """Return the configs with their former values, and warn, if the folder was begun with those.

    `saved` are the configs that the folder has recorded. It was begun with the former values if they bring `configs`
    closer to these. All configs then take them, so that the later runs of a sweep match the earlier ones.
    """
    formerly = [_with_former_values(config) for config in configs]
    if formerly == configs or _distance(formerly, saved) >= _distance(configs, saved):
        return configs
    kept = {
        f"{key} {old} (now {new})"
        for then, now in zip(formerly, configs, strict=True)
        for key, (old, new) in changes(then.to_dict(), now.to_dict()).items()
    }
    logger.warning(
        f"{folder} was begun before its bundled config changed, and keeps {', '.join(sorted(kept))}. "
        "For the new values, choose another --out."
    )
    return formerly


def _with_former_values(config: Config) -> Config:
    """A key that the caller has replaced since loading the config keeps the caller's value."""
    values = flatten(config.to_dict())
    return build_config(values | {key: old for key, (old, new) in config.revised.items() if values[key] == new})


def _distance(configs: Sequence[Config], saved: Sequence[Mapping[str, Any]]) -> int:
    """Count the keys in which each saved config differs from the nearest of `configs`."""
    candidates = [config.to_dict() for config in configs]
    return sum(min(len(changes(each, candidate)) for candidate in candidates) for each in saved)
