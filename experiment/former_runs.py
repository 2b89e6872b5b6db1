"""Giving a command the settings that it had when an earlier release began its run or sweep.

Two things have changed since: some bundled configs, as configs/former.yaml lists, and the rules by which files and
flags are read, as reading.py describes. A folder does not say which release began it, so its configs decide.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..errors import UserError
from .config import Config, changed_keys, flatten, result_values
from .config_files import Settings, build_config
from .reading import Reading
from .run_folder import RunFolder

COMPARED_RUNS, SHOWN_DEPARTURES = 20, 5

T = TypeVar("T")
Saved = Sequence[Mapping[str, Any]]


def load_config_as_begun(sources: Sequence[str | Path], overrides: Mapping[str, Any] | None, run: RunFolder) -> Config:
    """Build a config as `load_config` does, or as the first release did if that began the run in this folder."""
    saved = [run.config()] if run.config_file.is_file() else []

    def read(reading: Reading) -> Config:
        config = Settings.read(reading, sources, overrides).config(reading)
        return keep_former_values([config], saved, run.path, reading.warnings.append)[0]

    return read_as_begun(read, lambda config: [config.to_dict()], saved, run.path)


def read_as_begun(
    read: Callable[[Reading], T],
    configs_of: Callable[[T], Saved],
    saved: Saved,
    folder: Path,
    present: Reading | None = None,
) -> T:
    """Return what `read` gives by the present rules, or by the former ones, with a warning, if those began the folder.

    `saved` are the configs that the folder has recorded. The former rules began it if they reproduce more of those
    than the present rules do. Where the present rules refuse, they must give no run that is new but for its seed.
    """
    present = present or Reading()
    former, then = present.former(), None
    if saved:
        with contextlib.suppress(UserError):
            then = read(former)
    old = configs_of(then) if then is not None and former.departures else []
    try:
        now = read(present)
    except UserError:
        planned, begun = ({result_values(config) for config in configs} for configs in (old, saved))
        if not (planned & begun and {values[1:] for values in planned} <= {values[1:] for values in begun}):
            raise
    else:
        if not old or _agreement(old, saved) <= _agreement(configs_of(now), saved):
            present.log_warnings()
            return now
    assert then is not None
    departures = list(dict.fromkeys(former.departures))
    said = "; ".join(departures[:SHOWN_DEPARTURES]) + "; and more" * (len(departures) > SHOWN_DEPARTURES)
    former.warnings.append(
        f"{folder} was begun when numscope read these settings otherwise, and goes on as it was begun: "
        f"{said}. For the present reading, choose another --out."
    )
    former.log_warnings()
    return then


def keep_former_values(configs: list[Config], saved: Saved, folder: Path, warn: Callable[[str], None]) -> list[Config]:
    """Return the configs with their former values, and warn, if the folder was started with those.

    `saved` are the configs that the folder has recorded: it was started with the former values if they bring `configs`
    closer to `saved`. All configs then take them, so that the later runs of a sweep match the earlier ones.
    """
    if not saved or not any(config.revised for config in configs):
        return configs
    formerly = [_with_former_values(config) for config in configs]
    old, new = ({result_values(config.to_dict()) for config in each} for each in (formerly, configs))
    telling = [values for values in map(result_values, saved) if values not in old or values not in new]
    if _distance(old, telling[:COMPARED_RUNS]) >= _distance(new, telling[:COMPARED_RUNS]):
        return configs
    kept = {
        f"{key} {old} (now {new})"
        for then, now in zip(formerly, configs, strict=True)
        for key, (old, new) in changed_keys(then.to_dict(), now.to_dict()).items()
    }
    warn(
        f"{folder} was begun before numscope was upgraded, and keeps {', '.join(sorted(kept))}. "
        "For the new values, choose another --out."
    )
    return formerly


def _with_former_values(config: Config) -> Config:
    """Return the config with its former values, except for keys that were replaced after loading it."""
    values = flatten(config.to_dict())
    former = {key: old for key, (old, new) in config.revised.items() if values[key] == new}
    try:
        return build_config(values | former | {"inherited": config.inherited | former})
    except UserError:  # they do not fit the other keys, so no run was begun with them
        return config


def _agreement(configs: Saved, saved: Saved) -> int:
    """Count the values, also those of names, that the configs share with the saved ones of the same runs."""

    def hashes(some: Saved) -> set[int]:
        runs = ((hash(result_values(config)), flatten(config)) for config in some)
        return {hash((run, key, repr(value))) for run, flat in runs for key, value in flat.items()}

    return len(hashes(configs) & hashes(saved))


def _distance(candidates: set[tuple[str, ...]], saved: Iterable[tuple[str, ...]]) -> int:
    """Count the keys in which each saved run differs from the nearest of the candidates."""
    return sum(min(sum(map(str.__ne__, run, other)) for other in candidates) for run in saved if run not in candidates)
