"""The public import path of `load_model`."""

from ..experiment.model_state import load_model

__all__ = ["load_model"]
