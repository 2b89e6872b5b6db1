"""Train matched language models under controlled conditions, and watch how they represent numbers.

This file is the Python interface. Its functions import what they need when they are called, so importing it is quick.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .core.plugins import analysis, control, load_plugin, mixer, require_plugins
from .core.version import __version__
from .errors import UserError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import ArrayLike, NDArray

    from .analyses.running import ProbeResult
    from .experiment.run import SavedRun
    from .experiment.sweep_folder import SweepRecord
    from .models.language_model import LanguageModel

__all__ = [
    "Run",
    "Sweep",
    "__version__",
    "analysis",
    "control",
    "load_plugin",
    "mixer",
    "open_run",
    "open_sweep",
    "probe",
    "train",
]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A run's folder. Every call reads the files afresh, so a run that is still training can be watched."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> dict[str, Any]:
        """The settings by dotted key, such as `model.arch`."""
        return self._read().config

    @property
    def finished(self) -> bool:
        return self._read().finished

    @property
    def steps(self) -> list[int]:
        """The steps whose number embeddings were saved."""
        return list(self._read().embeddings)

    @property
    def report(self) -> Path:
        """The page that a finished run has, which opens offline."""
        return self._read().folder.report_file

    def metrics(self) -> pd.DataFrame:
        """Return a row for each logged step, with the columns of metrics.jsonl."""
        import pandas as pd

        return pd.DataFrame(_rows_with_warning(self._read()) or {"step": [], "tokens": []})

    def embeddings(self, step: int | None = None) -> NDArray[np.floating]:
        """Return the number embeddings, [numbers, width], at one of `steps`. The default is the latest."""
        from .experiment.restoring import with_restored_embeddings
        from .sources.files import npy_tensor

        run = with_restored_embeddings(self._read(), only_latest=step is None)
        return npy_tensor(run.embeddings_file(step)).whole()

    def model(self, step: int | None = None) -> LanguageModel:
        """Return the torch module of a checkpoint, on the CPU in eval mode. The default is the latest."""
        from .experiment.model_state import load_model
        from .sources.checkpoints import open_checkpoint

        return load_model(open_checkpoint(self.path, step).path).eval()

    def _read(self) -> SavedRun:
        from .experiment.run import SavedRun
        from .experiment.run_folder import RunFolder

        return SavedRun.read(RunFolder(self.path))


@dataclass(frozen=True)
class Sweep:
    """A sweep's folder."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def runs(self) -> dict[str, Run]:
        """The runs that have started, by name."""
        from .experiment.run_folder import RunFolder

        folders = {entry.name: RunFolder(self.path / entry.folder) for entry in self._read().runs}
        return {name: Run(run.path) for name, run in folders.items() if run.exists() or run.has_results()}

    def metrics(self) -> pd.DataFrame:
        """Return the rows of all runs, with a column `run` and one for each swept key, such as `model.arch`.

        An axis of named variants has a column with the variant's name, and so has each key that its variants set.
        A run that cannot be read is left out, with a warning.
        """
        import pandas as pd

        record, rows = self._read(), []
        for name, run in self.runs.items():
            try:
                saved = run._read()
            except (UserError, OSError) as error:
                logger.warning("%s is left out: %s", name, error)
                continue
            swept = record.swept_values(name, saved.config)
            rows += [{"run": name, **swept, **row} for row in _rows_with_warning(saved)]
        return pd.DataFrame(rows, columns=None if rows else ["run", *record.swept_columns, "step", "tokens"])

    def _read(self) -> SweepRecord:
        from .experiment.sweep_folder import SweepFolder

        if not (folder := SweepFolder(self.path)).file.is_file():
            raise UserError(f"{self.path} is not a sweep: it has no sweep.json.")
        return folder.read()


def _rows_with_warning(run: SavedRun) -> list[dict[str, Any]]:
    if run.flaw:
        logger.warning("%s is %s.", run.name, run.flaw)
    return run.rows


def train(
    configs: str | Path | Sequence[str | Path], overrides: Mapping[str, Any] | None = None, *, out: str | Path
) -> Run:
    """Train into the folder `out`, or resume the run in it, and return the finished run.

    `configs` are YAML files or bundled names, and `overrides` sets keys such as `model.arch`, as on the command line.
    """
    from .core.terminal import show_notes
    from .experiment.config_files import load_config
    from .experiment.resumable import offering_to_resume
    from .experiment.run_folder import RunFolder

    show_notes(unless_configured=True)
    out = Path(out).expanduser()
    require_plugins(RunFolder(out).plugins(), out)  # before the config, which may name a plugin's control
    with offering_to_resume(RunFolder(out)):
        config = load_config([configs] if isinstance(configs, str | Path) else configs, overrides)

    from .training import run  # only now, so that a mistake in the config does not wait for torch

    run.train(config, out)
    return Run(out.absolute())


def open_run(path: str | Path) -> Run:
    """Open a run's folder. Nothing is trained or written, and no plugin is loaded."""
    run = Run(Path(path).expanduser().absolute())
    run._read()
    return run


def open_sweep(path: str | Path) -> Sweep:
    """Open a sweep's folder."""
    sweep = Sweep(Path(path).expanduser().absolute())
    sweep._read()
    return sweep


def probe(source: str | os.PathLike[str] | ArrayLike, analysis: str = "embeddings", **options: Any) -> ProbeResult:
    """Measure how a source represents numbers, and return the result. No file is written, and no table printed.

    Args:
        source: A model's name on the hub, a path, a `Run`, or an array or tensor whose row n is the number n.
        analysis: `embeddings`, `layers`, `value`, `variability`, `ablation`, `manifold`, `helix`, `decode`, `digits`,
            `list` (which `list="months"` implies), or a plugin's.
        options: The flags of `numscope probe` as keywords, such as `periods=[2, 5, 10]` or `max_numbers=500`.
    """
    from .analyses.catalogue import find_analysis
    from .analyses.running import Plan

    if not isinstance(options.get("list") or "", str | os.PathLike) and analysis in ("embeddings", "list"):
        raise UserError("`list` is a list's name or a path. Write your own items to a file, one on each line.")
    chosen = find_analysis(analysis, has_list=options.get("list") is not None)
    plan = Plan.from_flags(chosen, chosen.parse_keywords(options))
    return next(plan.run([os.fspath(source)])) if isinstance(source, str | os.PathLike) else plan.run_on_array(source)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Keep the functions `train` and `probe` when the scripts of those names are imported as submodules."""
        if not (name in ("train", "probe") and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
