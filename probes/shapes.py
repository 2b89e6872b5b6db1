"""Classify a point cloud of activations as a disc, a torus, a circle or none, by its rank, CKA and homology."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .homology import LANDMARKS, Homology, homology
from .neurons import KEY_SHARE, Neurons, cka, ideal_clouds
from .table import Floats

BETTI = {"disc": (1, 0, 0), "torus": (1, 2, 1), "circle": (1, 1, 0)}
# A principal component counts towards the rank if it has this share of the first one's variance.
RANK_SHARE = 0.05
COMPONENTS = 8
# A wave with fewer steps gives separate clusters, about as far from each other as from the centre, and not a ring.
FEWEST_STEPS = 8
# A band and a tube have a circle's Betti numbers too. Unless its rank is 2, a circle needs this CKA with the ideal one.
CURVE_CKA = 0.9


@dataclass(frozen=True, eq=False)
class Cloud:
    """A point cloud, in the coordinates of its principal components."""

    points: Floats
    """[points, components]: the leading principal components, including all that count towards the rank."""
    shares: Floats
    """Each component's fraction of the cloud's total variance."""

    @classmethod
    def of(cls, points: Floats) -> Self:
        centred = points - points.mean(axis=0)
        variances, axes = np.linalg.eigh(centred.T @ centred)
        shares = variances[::-1].clip(0) / (variances.sum() or 1)
        kept = max(COMPONENTS, _rank(shares))
        return cls(centred @ axes[:, ::-1][:, :kept], shares[:kept])

    @property
    def rank(self) -> int:
        """The number of components with more than 5% of the first one's variance."""
        return _rank(self.shares)

    def whitened(self) -> Floats:
        """Return the first `rank` components, scaled to equal variances.

        Uneven scales do not change the topology, but they shorten the persistence bars. Without whitening, the lopsided
        torus of a dozen neurons is mistaken for a circle.
        """
        return self.points[:, : self.rank] / np.sqrt(self.shares[: self.rank])


@dataclass(frozen=True, eq=False)
class Shape:
    """The evidence for a point cloud's shape, and the name that follows from it."""

    cloud: Cloud
    periodic: float
    """The fraction of the variance that waves at the cloud's frequency explain."""
    steps: int
    """How many positions round the circle such a wave visits: n / gcd(n, f), or the period."""
    cka: dict[str, float]
    """The linear CKA, from 0 to 1, with each ideal shape that the cloud could have."""
    homology: Homology

    @property
    def name(self) -> str | None:
        """The shape: "disc", "torus" or "circle". If it is None, `doubt` says why."""
        return None if self.doubt else self._candidate

    @property
    def doubt(self) -> str | None:
        """The reason that the cloud gets no name, or None. Betti numbers alone would call any blob of noise a disc."""
        if self.periodic < KEY_SHARE:
            return "not periodic"
        if self.steps < FEWEST_STEPS:
            return f"only {self.steps} steps"
        if self._candidate is None:
            return "no hole" if self.homology.betti == BETTI["disc"] else "other Betti numbers"
        is_curve = self._candidate == "circle" and self.cka["circle"] >= CURVE_CKA
        return None if self._candidate == "torus" or self.cloud.rank == 2 or is_curve else f"rank {self.cloud.rank}"

    @property
    def _candidate(self) -> str | None:
        return next((name for name in self.cka if BETTI[name] == self.homology.betti), None)

    def to_dict(self) -> dict[str, Any]:
        return {
            "shape": self.name,
            "doubt": self.doubt,
            "rank": self.cloud.rank,
            "components": self.cloud.shares.tolist(),
            "periodic": self.periodic,
            "cka": self.cka,
            "betti": list(self.homology.betti),
            "cover": self.homology.cover,
            "diagrams": [bars.round(4).tolist() for bars in self.homology.diagrams],
        }


def shape_of(neurons: Neurons, weights: Mapping[int, float], landmarks: int = LANDMARKS) -> Shape:
    """Measure the shape that the neurons' activations form over all inputs (a, b).

    `weights` maps each of the cloud's frequencies to its relative variance. With several frequencies, an ideal shape is
    the concatenation of each one's ideal, scaled to those variances.
    """
    n, cloud = neurons.modulus, Cloud.of(neurons.points)
    ideals = [(math.sqrt(weight), ideal_clouds(n, frequency)) for frequency, weight in weights.items()]
    return Shape(
        cloud,
        periodic=float(neurons.powers()[:, list(weights)].sum() / neurons.variances().sum()),
        steps=n // math.gcd(n, *weights),
        cka={name: cka(neurons.points, np.hstack([scale * ideal[name] for scale, ideal in ideals])) for name in BETTI},
        homology=homology(cloud.whitened(), landmarks),
    )


def _rank(shares: Floats) -> int:
    return int(np.sum(shares > RANK_SHARE * shares[0]))
