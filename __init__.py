"""Train matched language models under controlled conditions, and watch how they represent numbers.

This file is the Python interface. Its functions import what they need when they are called, so importing it is quick.
"""

from __future__ import annotations

import importlib
import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .core.plugins import analysis, control, load_plugin, mixer, require_plugins
from .core.version import __version__

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .analyses.reporting import ReportResult
    from .analyses.running import ProbeResult
    from .analyses.similarity import Similarity
    from .experiment.run import Run
    from .experiment.sweep_folder import Sweep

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
    "report",
    "similarity",
    "train",
]

HOMES = {"Run": ".experiment.run", "Sweep": ".experiment.sweep_folder"}


def __getattr__(name: str) -> object:
    """Import the classes only when they are asked for, since they need NumPy."""
    if name in HOMES:
        return getattr(importlib.import_module(HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def train(
    configs: str | Path | Sequence[str | Path], overrides: Mapping[str, Any] | None = None, *, out: str | Path
) -> Run:
    """Train into the folder `out`, or resume the run in it, and return the finished run.

    `configs` are YAML files or bundled names, and `overrides` sets keys such as `model.arch`, as on the command line.
    """
    from .core.terminal import show_notes
    from .experiment.config_files import load_config
    from .experiment.run import Run
    from .experiment.run_writer import offering_to_resume

    show_notes(unless_configured=True)
    out = Path(out).expanduser()
    require_plugins(Run(out).plugins(), out)  # before the config, which may name a plugin's control
    with offering_to_resume(Run(out)):
        config = load_config([configs] if isinstance(configs, str | Path) else configs, overrides)

    from .training import run  # only now, so that a mistake in the config does not wait for torch

    run.train(config, out)
    return Run(out.absolute())


def open_run(path: str | Path) -> Run:
    """Open a run's folder. Nothing is trained or written, and no plugin is loaded."""
    from .experiment.run import Run

    path = Path(path).expanduser().absolute()
    Run.read(path)  # raises if it holds no run
    return Run(path)


def open_sweep(path: str | Path) -> Sweep:
    """Open a sweep's folder."""
    from .experiment.sweep_folder import Sweep

    sweep = Sweep(Path(path).expanduser().absolute())
    sweep.read_existing()
    return sweep


def probe(source: str | os.PathLike[str] | ArrayLike, analysis: str = "embeddings", **options: Any) -> ProbeResult:
    """Measure how a source represents numbers, and return the result. No file is written, and no table printed.

    Args:
        source: A model's name on the hub, a path, a `Run`, or an array or tensor whose row n is the number n.
        analysis: One of those that `numscope probe --help` lists, such as `layers`. `list="months"` implies `list`.
        options: The flags of `numscope probe` as keywords, such as `periods=[2, 5, 10]` or `max_numbers=500`.
    """
    from .analyses.catalogue import find_analysis
    from .analyses.running import Plan

    chosen = find_analysis(analysis, has_list=options.get("list") is not None)
    plan = Plan.from_flags(chosen, chosen.parse_keywords(options))
    return next(plan.run([os.fspath(source)])) if isinstance(source, str | os.PathLike) else plan.run_on_array(source)


def report(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], beside: Sequence[str] = ()
) -> ReportResult:
    """Compare runs as `numscope report` does. No report is written, and only its warnings are printed.

    Args:
        paths: A run, a sweep or a folder that holds runs, or a list of them.
        beside: Other sources for the similarity matrix, such as pretrained models.
    """
    from .analyses.reporting import ReportResult, report_on
    from .core.terminal import show_notes
    from .errors import UserError

    show_notes(unless_configured=True)
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise UserError("There is nothing to report on. Give runs, or folders that hold them.")
    result = report_on([Path(each).expanduser() for each in given], [beside] if isinstance(beside, str) else beside)
    for warning in result.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    return ReportResult(result)


def similarity(sources: Sequence[Any] | Mapping[str, Any], **options: Any) -> Similarity:
    """Measure how alike the number embeddings of several sources are, pair by pair. No file is written.

    Args:
        sources: Any that `probe` takes, in a list, or in a dict by the names that they shall have.
        options: The flags of `numscope probe` that choose the embeddings, such as `max_numbers=500`.
    """
    from .analyses.similarity import similarity_of

    return similarity_of(sources, options)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Keep the functions `train` and `probe` when the scripts of those names are imported as submodules."""
        if not (name in ("train", "probe") and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
