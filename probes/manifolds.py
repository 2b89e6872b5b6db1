"""The manifolds of a network that adds mod n: of each group of neurons, and of the logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .homology import LANDMARKS
from .neurons import TERMS, Neurons, census
from .shapes import BETTI, RANK_SHARE, Shape, shape_of
from .table import Floats

# A few neurons can show a torus only edge on, and then it looks like a disc.
FEWEST_NEURONS = 8
MOST_PLANES = 12


@dataclass(frozen=True, eq=False)
class Group:
    """The neurons of one layer that have one key frequency."""

    frequency: int
    neurons: int
    share: float
    """Of the layer's variance."""
    phases: Floats
    shape: Shape | None
    """None where the neurons are too few."""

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
class Layer:
    name: str
    neurons: int
    dead: int
    unclear: int
    terms: dict[str, float]
    """The share of the variance that depends on a, on b, on a + b and on a - b alone."""
    groups: list[Group]
    """The one with the most variance is first."""

    @property
    def phases(self) -> Floats:
        return np.concatenate([np.empty((0, 2)), *(group.phases for group in self.groups)])

    @property
    def cka(self) -> dict[str, float] | None:
        """The mean over the groups that have a cloud, weighted by their variance."""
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
    """The logits' part at one frequency of the answer c: Σ logit(a, b, c) (cos ωc, sin ωc)."""

    frequency: int
    share: float
    """Of the logits' variance."""
    shape: Shape


@dataclass(frozen=True, eq=False)
class Logits:
    terms: dict[str, float]
    whole: Shape | None
    """None if the logits do not depend on the input."""
    planes: list[LogitPlane]
    """The strongest first."""

    def to_dict(self) -> dict[str, Any]:
        planes = [{"frequency": p.frequency, "share": p.share, "cloud": p.shape.to_dict()} for p in self.planes]
        return {"terms": self.terms, "cloud": self.whole and self.whole.to_dict(), "planes": planes}


def layer_manifolds(name: str, values: NDArray[np.floating], landmarks: int = LANDMARKS) -> Layer:
    """`values` is [n, n, neurons]: the pre-activations for each pair (a, b)."""
    neurons = Neurons.of(values)
    found, variances, groups = census(neurons), neurons.variances(), []
    for frequency, members in found.groups.items():
        own, share = neurons[members], float(variances[members].sum() / variances.sum())
        shape = shape_of(own, {frequency: 1}, landmarks) if len(own) >= FEWEST_NEURONS else None
        groups.append(Group(frequency, len(own), share, own.phases(frequency), shape))
    return Layer(name, len(neurons), found.dead, found.unclear, _term_shares(neurons), groups)


def logit_manifolds(values: NDArray[np.floating], landmarks: int = LANDMARKS) -> Logits:
    """`values` is [n, n, n]. Each frequency is taken by itself too, since together they wind about one another."""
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
    """The mean of cos(φ₁ - φ₂): 1 for equal phases, and about 0 for independent ones."""
    return float(np.cos(phases[:, 0] - phases[:, 1]).mean()) if len(phases) else None


def _term_shares(neurons: Neurons) -> dict[str, float]:
    shares = neurons.powers().sum(axis=(1, 2)) / (neurons.variances().sum() or 1)
    return dict(zip(TERMS, shares.tolist(), strict=True))
