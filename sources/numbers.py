"""The former place of these names."""

from ..data.vocabulary import number_tokens
from .vocabularies import choose

__all__ = ["choose", "number_tokens"]
