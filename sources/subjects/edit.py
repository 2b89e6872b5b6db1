"""A change to a model's hidden states."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Ids = tuple[int, ...]
Side = Literal["input", "output"]


@dataclass(frozen=True)
class Edit:
    """h ← keep · h + vector + outward · h / ‖h‖, at one layer and one token of each prompt.

    `places` is one position or one for each prompt, and a negative one counts from the prompt's end.
    `vectors` is [width] or [prompts, width].
    """

    layer: int
    places: ArrayLike
    vectors: ArrayLike = 0.0
    keep: float = 1.0
    outward: float = 0.0

    @classmethod
    def patch(cls, layer: int, places: ArrayLike, states: ArrayLike) -> Self:
        return cls(layer, places, states, keep=0.0)

    @classmethod
    def steer(cls, layer: int, places: ArrayLike, vectors: ArrayLike) -> Self:
        return cls(layer, places, vectors)

    @classmethod
    def stretch(cls, layer: int, places: ArrayLike, by: float) -> Self:
        return cls(layer, places, outward=by)
