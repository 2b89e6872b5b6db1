"""The shapes that the activations of a modular addition network form over all n² inputs (a, b).

A layer's neurons are grouped by key frequency, and each group's activations are one point cloud. The logits are
measured as a whole and one frequency at a time.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .homology import LANDMARKS
from .neurons import TERMS, Neurons, group_neurons
from .shapes import BETTI, RANK_SHARE, Shape, shape_of
from .table import Floats

# A smaller group gets no shape: a few neurons can see a torus edge-on, where it looks like a disc.
FEWEST_NEURONS = 8
MOST_PLANES = 12


@dataclass(frozen=True, eq=False)
class Group:
    """The neurons of one layer that share a key frequency."""

    frequency: int
    neurons: int
    share: float
    """The group's fraction of the layer's variance."""
    phases: Floats
    """[neurons, 2], in radians: (φ₁, φ₂) of each neuron that has a wave in both a and b."""
    shape: Shape | None
    """None if the group has too few neurons to show its shape."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "frequency": self.frequency,
            "neurons": self.neurons,
            "share": self.share,
            "alignment": alignment(self.phases),
            "phases": self.phases.round(3).tolist(),
            "cloud": self.shape and self.shape.to_dict(),
        }


@dataclass(frozen=True, eq=False)
class LayerManifolds:
    """One layer's groups of neurons, and how many neurons are in no group."""

    name: str
    neurons: int
    dead: int
    unclear: int
    terms: dict[str, float]
    """The fraction of the variance that depends only on a, on b, on a + b and on a - b."""
    groups: list[Group]
    """Sorted by variance, largest first."""

    @property
    def phases(self) -> Floats:
        return np.concatenate([np.empty((0, 2)), *(group.phases for group in self.groups)])

    @property
    def cka(self) -> dict[str, float] | None:
        """The CKA with each ideal shape, averaged over the groups that have a shape and weighted by variance."""
        weighted = [(group.share, group.shape.cka) for group in self.groups if group.shape]
        total = sum(share for share, _ in weighted)
        return {name: sum(share * cka[name] for share, cka in weighted) / total for name in BETTI} if total else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "neurons": self.neurons,
            "dead": self.dead,
            "unclear": self.unclear,
            "terms": self.terms,
            "cka": self.cka,
            "alignment": alignment(self.phases),
            "groups": [group.to_dict() for group in self.groups],
        }


@dataclass(frozen=True, eq=False)
class LogitPlane:
    """The logits at one frequency ω of the answer c: the 2-D points Σ_c logit(a, b, c) (cos ωc, sin ωc)."""

    frequency: int
    share: float
    """This frequency's fraction of the logits' variance."""
    shape: Shape


@dataclass(frozen=True, eq=False)
class Logits:
    """The shape of the logits as a whole, and at each of their strongest frequencies."""

    terms: dict[str, float]
    whole: Shape | None
    """None if the logits do not depend on the input."""
    planes: list[LogitPlane]
    """Sorted by variance, largest first."""

    def to_dict(self) -> dict[str, Any]:
        planes = [{"frequency": p.frequency, "share": p.share, "cloud": p.shape.to_dict()} for p in self.planes]
        return {"terms": self.terms, "cloud": self.whole and self.whole.to_dict(), "planes": planes}


def layer_manifolds(name: str, values: NDArray[np.floating], landmarks: int = LANDMARKS) -> LayerManifolds:
    """Group a layer's neurons and measure each group's shape, from pre-activations indexed [a, b, neuron]."""
    neurons = Neurons.of(values)
    grouping, variances, groups = group_neurons(neurons), neurons.variances(), []
    for frequency, members in grouping.groups.items():
        group, share = neurons[members], float(variances[members].sum() / variances.sum())
        shape = shape_of(group, {frequency: 1}, landmarks) if len(group) >= FEWEST_NEURONS else None
        groups.append(Group(frequency, len(group), share, group.phases(frequency), shape))
    return LayerManifolds(name, len(neurons), grouping.dead, grouping.unclear, _term_shares(neurons), groups)


def logit_manifolds(values: NDArray[np.floating], landmarks: int = LANDMARKS) -> Logits:
    """Measure the shape of logits indexed [a, b, answer].

    Each strong frequency is also measured alone, since together they wind too fast for n answers to trace.
    """
    logits = Neurons.of(values - values.mean(axis=2, keepdims=True, dtype=np.float64))  # the softmax ignores the mean
    n, total = logits.modulus, logits.variances().sum()
    if not total:
        return Logits(_term_shares(logits), None, [])
    parts = np.fft.rfft(logits.values, axis=2, norm="ortho")
    shares = {f: float(np.mean(np.abs(parts[..., f]) ** 2) / total) * (1 + (2 * f < n)) for f in range(1, n // 2 + 1)}
    by_strength = sorted(shares, key=lambda f: -shares[f])
    strong = {f: shares[f] for f in by_strength if shares[f] > RANK_SHARE * shares[by_strength[0]]}

    def plane(f: int) -> LogitPlane:
        coordinates = Neurons.of(np.stack([parts[..., f].real, parts[..., f].imag], axis=2))
        return LogitPlane(f, strong[f], shape_of(coordinates, {f: 1}, landmarks))

    planes = [plane(f) for f in list(strong)[:MOST_PLANES]]
    return Logits(_term_shares(logits), shape_of(logits, strong, landmarks), planes)


def alignment(phases: Floats) -> float | None:
    """Return the mean of cos(φ₁ - φ₂) over the neurons: 1 for equal phases, and about 0 for independent ones."""
    return float(np.cos(phases[:, 0] - phases[:, 1]).mean()) if len(phases) else None


def _term_shares(neurons: Neurons) -> dict[str, float]:
    shares = neurons.powers().sum(axis=(1, 2)) / (neurons.variances().sum() or 1)
    return dict(zip(TERMS, shares.tolist(), strict=True))
