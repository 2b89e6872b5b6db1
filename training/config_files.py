"""The public import path of `load_config`."""

from ..experiment.config_files import load_config

__all__ = ["load_config"]
