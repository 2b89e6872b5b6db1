"""Train matched language models under controlled conditions, and watch how they represent numbers.

This file is the Python interface. Its functions import what they need when they are called, so importing it is quick.
"""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .core.formatting import strict_json
from .core.plugins import analysis, control, load_plugin, mixer, require_plugins
from .core.version import __version__
from .errors import UserError, did_you_mean

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import NDArray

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


if TYPE_CHECKING:
    from argparse import Namespace

    import pandas as pd
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

    from .analyses.result import Result
    from .sources.loading import Source
    from .sources.options import SourceOptions


class ProbeResult:
    """What `numscope.probe` measured."""

    def __init__(self, title: str, document: Mapping[str, Any], result: Result) -> None:
        self._title, self._json, self._result = title, strict_json(document), result

    def __repr__(self) -> str:
        return f"{self._title}\n{self.to_frame()}"

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `numscope probe --json` prints, without the paths of the files that it writes."""
        return json.loads(self._json)

    def to_frame(self) -> pd.DataFrame:
        """Return the main numbers as a table: by period for the embedding probe, and mostly by layer otherwise.

        If a plugin's result has no `rows`, the frame is made from its `figures`: the lists in them are the columns
        if they have one length, and otherwise there is one row.
        """
        import pandas as pd

        rows = self._result.rows or _rows_of(json.loads(strict_json(self._result.figures)))
        frame = pd.json_normalize(json.loads(strict_json(rows)))
        for name in frame.columns[frame.isna().all()]:
            # An undefined estimate leaves an empty column NAME beside NAME.value, NAME.low and NAME.high.
            is_group = any(other.startswith(f"{name}.") for other in frame.columns)
            frame = frame.drop(columns=name) if is_group else frame.astype({name: float})
        return frame.set_index(list(self._result.index)) if self._result.index else frame

    def figure(self) -> Figure:
        """Return the main figure, at the size of a paper's. If the analysis draws none, plot the frame's numbers."""
        return next(iter(self.figures().values()), None) or _plot(self.to_frame())

    def figures(self) -> dict[str, Figure]:
        """Return every figure of the analysis, by title."""
        sections = [*self._result.draw(), *self._result.tables]
        return {section.title: section.picture for section in sections if not isinstance(section.picture, str)}


def probe(source: str | os.PathLike[str] | ArrayLike, analysis: str = "embeddings", **options: Any) -> ProbeResult:
    """Measure how a source represents numbers, and return the result. No file is written, and no table printed.

    Args:
        source: A model's name on the hub, a path, a `Run`, or an array or tensor whose row n is the number n.
        analysis: `embeddings`, `layers`, `value`, `variability`, `ablation`, `manifold`, `helix`, `decode`, `digits`,
            `list` (which `list="months"` implies), or a plugin's.
        options: The flags of `numscope probe` as keywords, such as `periods=[2, 5, 10]` or `max_numbers=500`.
    """
    from .analyses.catalogue import EMBEDDINGS, LIST, Request, chosen_analysis
    from .analyses.embeddings.options import Options
    from .analyses.embeddings.report import embeddings_result, probe_sources
    from .analyses.running import Analysed, AnalysisPlan
    from .core.flags import from_flags
    from .sources.loading import open_sources
    from .sources.options import SourceOptions

    analysis = chosen_analysis(analysis, options.get("list") is not None)
    if analysis == LIST and not isinstance(options.get("list") or "", str | os.PathLike):
        raise UserError("`list` is a list's name or a path. Write your own items to a file, one on each line.")
    given = _parse(analysis, options)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if analysis == EMBEDDINGS:
        measuring, reading = from_flags(Options, given), from_flags(SourceOptions, given)
        sources = [_array_source(source, given)] if name is None else open_sources([name], reading)
        (probed,) = probe_sources(sources, measuring)
        return ProbeResult(f"{analysis} of {probed.source.name}", probed.to_dict(), embeddings_result(probed))
    if name is not None:
        (analysed,) = AnalysisPlan.from_flags([name], analysis, given).run()
    elif (request := Request.from_flags(analysis, given)).has_layers:
        raise UserError("An array has no hidden states. Leave out `layers`, or give a model or a run.")
    elif request.analysis.analyse_embeddings:
        array = _array_source(source, given)
        analysed = Analysed.of_embeddings(request, array, array.name, None, _source_options(given))
    else:
        raise UserError(f"The analysis {analysis!r} needs a model, and an array has no hidden states. Give a run.")
    return ProbeResult(f"{analysis} of {analysed.caption}", analysed.to_dict(), analysed.result)


def _parse(analysis: str, options: Mapping[str, Any]) -> Namespace:
    """Read keywords with the command's own parser, so that both accept and refuse the same values."""
    from .analyses.catalogue import add_probe_flags
    from .core.flags import Parser

    parser = Parser(f"probe --analysis {analysis}", None, add_help=False, conflict_handler="resolve")
    add_probe_flags(parser, analysis)
    known = sorted(vars(parser.parse_args([])).keys() - {"plugin"})
    for name in sorted(options.keys() - known):
        hint = did_you_mean(name, known) or f" It has {', '.join(known)}."
        raise UserError(f"The analysis {analysis!r} has no option {name!r}.{hint}")
    given = parser.parse_args([word for name, value in options.items() for word in _as_flags(name, value)])
    for name, value in options.items():
        if value is False:
            setattr(given, name, False)
    return given


def _as_flags(name: str, value: Any) -> Iterator[str]:
    from .core.flags import flag_of

    if value is True:
        yield flag_of(name)
    elif value is not None and value is not False:
        for item in value if isinstance(value, Iterable) and not isinstance(value, str) else [value]:
            yield f"{flag_of(name)}={os.fspath(item) if isinstance(item, os.PathLike) else item}"


def _source_options(given: Namespace) -> SourceOptions:
    """Return the options that say which numbers are read. A list has none of them."""
    from .core.flags import from_flags
    from .sources.options import SourceOptions

    return SourceOptions() if "list" in given else from_flags(SourceOptions, given)


def _array_source(array: Any, given: Namespace) -> Source:
    import numpy as np

    from .analyses.options import ModelOptions
    from .core.flags import from_flags, non_defaults
    from .probes.table import Table
    from .sources.loading import Source
    from .sources.weights import SUSPICIOUS_ROWS

    if not hasattr(array, "shape") and not (isinstance(array, list) and all(isinstance(row, list) for row in array)):
        raise UserError(f"Cannot probe a {type(array).__name__}. Give one name, path, run, array or tensor.")
    unused = non_defaults(_source_options(given))
    unused |= non_defaults(from_flags(ModelOptions, given)) if "untrained" in given else {}
    numbers = unused.pop("max_numbers", None)
    if unused:
        raise UserError(f"An array's row n is the number n, so {', '.join(unused)} would change nothing. Leave it out.")
    if hasattr(array, "detach"):  # a tensor, which may be on a GPU, or in bfloat16, which NumPy lacks
        tensor = array.detach().cpu()
        array = (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    if "list" in given:  # its rows are no numbers, and the analysis checks them
        return Source("array", None, "array", array)
    Table.of(array)
    if len(array) > SUSPICIOUS_ROWS and numbers is None:
        raise UserError(
            f"The array has {len(array):,} rows, as a whole vocabulary has. Give only the rows of the numbers 0, 1, "
            f"2, ... in order. If it holds just those, give max_numbers={len(array)}."
        )
    return Source("array", None, "array", np.asarray(array)[:numbers])


def _rows_of(figures: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    lists = {name: value for name, value in figures.items() if isinstance(value, list)}
    if len({len(values) for values in lists.values()}) != 1:
        return [figures]
    return [{**figures, **dict(zip(lists, row, strict=True))} for row in zip(*lists.values(), strict=True)]


def _plot(frame: pd.DataFrame) -> Figure:
    """Draw each numeric column in a panel of its own."""
    from matplotlib.ticker import MaxNLocator

    from .reports.style import colour, panel_grid, style_axes, wrapped

    numbers = frame.select_dtypes("number")
    if numbers.empty:
        raise UserError("This analysis has no figure and no numbers to plot. Give a Section a matplotlib figure.")
    numbers = numbers if numbers.index.dtype.kind in "if" else numbers.reset_index(drop=True)
    figure, grid = panel_grid(len(numbers.columns), most_columns=3, row_height=1.8)
    for axes, name in zip(grid, numbers.columns, strict=True):
        axes.plot(numbers.index, numbers[name], "o-", color=colour(0), markersize=3, linewidth=1.1)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        style_axes(axes, wrapped(name, 1.6), str(numbers.index.name or "row"))
    return figure


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Keep the functions `train` and `probe` when the scripts of those names are imported as submodules."""
        if not (name in ("train", "probe") and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
