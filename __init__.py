"""Train matched language models under controlled conditions, and watch how they represent numbers."""

import sys
from types import ModuleType

from .api.probing import probe
from .api.runs import Run, Sweep, open_run, open_sweep, train
from .plugins import analysis, control, load_plugin, mixer
from .version import __version__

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


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Keep the functions `train` and `probe` when the scripts of those names are imported as submodules."""
        if not (name in ("train", "probe") and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
