"""The former place of this name."""

from .config import AdditionConfig

__all__ = ["AdditionConfig"]
