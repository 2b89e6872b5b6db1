"""The manifolds of a network that computes (a + b) mod n: its neurons, their homology and their shapes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .table import Floats

# Fourier analysis of the neurons of a network that computes (a + b) mod n.
#
# A neuron's pre-activation x(a, b) has the 2-D transform F(j, k) = n^-2 Σ x(a, b) exp(-2πi(ja + kb)/n). Each frequency
# f, with ω = 2πf/n, has four terms: a wave in a at (f, 0), in b at (0, f), in a + b at (f, f), and in a - b at (f, -f).
# A neuron's key frequency is the one whose terms hold at least half of its variance.

TERMS = ("a", "b", "a+b", "a-b")
# A neuron is dead if its standard deviation is under this share of the layer's largest.
DEAD = 0.01
# A neuron's key frequency must hold this share of its variance.
KEY_SHARE = 0.5
# A phase is read only from a wave that holds this share of the variance.
PHASE_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Neurons:
    """The activations of some neurons on every input (a, b), with their Fourier coefficients."""

    values: Floats
    """[n, n, neurons], with each neuron's mean subtracted."""
    waves: NDArray[np.complex128]
    """[terms, frequencies, neurons]: F at the four terms of each f = 0..n/2."""

    @classmethod
    def of(cls, values: NDArray[np.floating]) -> Self:
        """Centre and transform activations indexed [a, b, neuron]."""
        n = len(values)
        centred = values.astype(np.float64) - values[0, 0]  # makes a constant exactly 0, as the mean may not
        centred -= centred.mean(axis=(0, 1))
        # F along the line (fj, fk) is the 1-D transform of the means over the pairs with equal ja + kb.
        s, t = np.indices((n, n))
        lines = ((s, t), (t, s), ((s - t) % n, t), ((s + t) % n, t))
        return cls(centred, np.fft.rfft([centred[line].mean(axis=1) for line in lines], axis=1, norm="forward"))

    def __len__(self) -> int:
        return self.values.shape[2]

    def __getitem__(self, chosen: NDArray[np.intp]) -> Self:
        return type(self)(self.values[..., chosen], self.waves[..., chosen])

    @property
    def modulus(self) -> int:
        return len(self.values)

    @property
    def points(self) -> Floats:
        """The activations as a point cloud, [n², neurons]. Row a·n + b is the input (a, b)."""
        return self.values.reshape(self.modulus**2, -1)

    def variances(self) -> Floats:
        return np.mean(self.points**2, axis=0)

    def powers(self) -> Floats:
        """Return the variance in each term and frequency, as [terms, frequencies, neurons]."""
        powers = 2 * np.abs(self.waves) ** 2  # f and -f together
        if self.modulus % 2 == 0:  # n/2 is its own negative, and there a - b is the same wave as a + b
            powers[:, -1] *= np.array([0.5, 0.5, 0.5, 0])[:, None]
        return powers

    def phases(self, frequency: int) -> Floats:
        """Return (φ₁, φ₂) of cos(ωa + φ₁) + cos(ωb + φ₂), in radians, for each neuron that has both waves."""
        has_both = self.powers()[:2, frequency].min(axis=0) > PHASE_SHARE * self.variances()
        return np.angle(self.waves[:2, frequency]).T[has_both]


@dataclass(frozen=True, eq=False)
class NeuronGrouping:
    """A layer's neurons by key frequency. Each neuron is counted once: as dead, as unclear, or in one group."""

    dead: int
    """How many neurons barely vary."""
    unclear: int
    """How many vary but have no key frequency."""
    groups: dict[int, NDArray[np.intp]]
    """The neurons' indices for each key frequency. The group with the most variance is first."""


def group_neurons(neurons: Neurons) -> NeuronGrouping:
    variances, powers = neurons.variances(), neurons.powers().sum(axis=0)
    alive = variances > DEAD**2 * variances.max()
    clear = alive & (powers.max(axis=0) >= KEY_SHARE * variances)
    keys = powers.argmax(axis=0)
    groups = {int(key): np.flatnonzero(clear & (keys == key)) for key in np.unique(keys[clear])}
    return NeuronGrouping(
        dead=int(np.sum(~alive)),
        unclear=int(np.sum(alive & ~clear)),
        groups=dict(sorted(groups.items(), key=lambda group: -variances[group[1]].sum())),
    )


def wave(angles: Floats) -> Floats:
    """Return (cos, sin) of the angles, along a new last axis."""
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def ideal_clouds(modulus: int, frequency: int) -> dict[str, Floats]:
    """Return the ideal shapes at one frequency, with a row for each input (a, b).

    With u(x) = (cos ωx, sin ωx), the disc is u(a) + u(b), the torus is (u(a), u(b)), and the circle is u(a + b).
    """
    a, b = (2 * np.pi * frequency / modulus * operand for operand in np.divmod(np.arange(modulus**2), modulus))
    return {"disc": wave(a) + wave(b), "torus": np.hstack([wave(a), wave(b)]), "circle": wave(a + b)}


def cka(first: Floats, second: Floats) -> float:
    """Return the linear centred kernel alignment of two representations of the same inputs, from 0 to 1.

    CKA = ‖XᵀY‖² / (‖XᵀX‖ ‖YᵀY‖), with centred columns and Frobenius norms.
    """
    x, y = first - first.mean(axis=0), second - second.mean(axis=0)
    scale = np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)
    return float(np.sum((x.T @ y) ** 2) / scale) if scale else 0.0


# Persistent homology of a point cloud: count its connected components (H₀), loops (H₁) and voids (H₂).
#
# Points are joined once they are within a distance that grows from 0. Each feature is a bar from the distance at which
# it appears (birth) to that at which it closes (death), and long bars are real structure.
#
# Every cloud is first scaled to a root-mean-square radius of 1, which is the unit of all lengths here. The thresholds
# were chosen on synthetic discs, circles, tori and noise.

# With fewer landmarks, the void of a noisy torus barely reaches SHORTEST_LIFE. Time grows with about their cube.
LANDMARKS = 80
# Gaps between landmarks make bars of up to about 0.3. A noisy torus's shortest true bar is over 0.5.
SHORTEST_LIFE = 0.4
# A loop born later has edges as long as the cloud's radius: it joins separate clusters, or is high-dimensional noise.
LATEST_BIRTH = 0.9
MOVES = 3
# Points closer than this count as one.
SAME_POINT = 1e-4


@dataclass(frozen=True, eq=False)
class Homology:
    """The persistence diagrams of one point cloud."""

    diagrams: tuple[Floats, ...]
    """For H₀, H₁ and H₂, the [bars, 2] births and deaths, longest first. The one infinite bar of H₀ is left out."""
    cover: float
    """The largest distance from a point to its nearest landmark."""

    @property
    def betti(self) -> tuple[int, ...]:
        """The Betti numbers: how many components, loops and voids are too persistent to be sampling noise."""
        components, *cycles = self.diagrams
        # Landmarks up to twice `cover` apart may well be joined by the points between them.
        gaps = np.sum(components[:, 1] > max(LATEST_BIRTH, 2 * self.cover))
        return (1 + int(gaps), *(int(np.sum(is_lasting(bars))) for bars in cycles))


def is_lasting(bars: Floats) -> NDArray[np.bool_]:
    """Return True for each bar that is born early enough and lives long enough to count as a loop or a void."""
    births, deaths = bars.T
    return (births <= LATEST_BIRTH) & (deaths - births >= SHORTEST_LIFE)


def unit_cloud(points: Floats) -> Floats:
    """Centre the points and scale them to a root-mean-square radius of 1."""
    centred = points - points.mean(axis=0)
    return centred / (np.sqrt(np.sum(centred**2) / len(points)) or 1)


def homology(points: Floats, landmarks: int = LANDMARKS) -> Homology:
    """Return the Vietoris-Rips persistence, mod 2, of [points, dimensions], reduced to at most `landmarks` points."""
    from ripser import ripser
    from scipy.spatial.distance import cdist

    cloud = unit_cloud(points)
    chosen = landmarks_of(cloud, landmarks)
    diagrams = ripser(cdist(chosen, chosen), maxdim=2, distance_matrix=True)["dgms"]
    finite = (bars[np.isfinite(bars[:, 1])] for bars in diagrams)
    return Homology(
        diagrams=tuple(bars[np.argsort(bars[:, 0] - bars[:, 1], kind="stable")] for bars in finite),
        cover=float(cdist(cloud, chosen).min(axis=1).max()),
    )


def landmarks_of(cloud: Floats, count: int) -> Floats:
    """Return up to `count` points that summarise the cloud: farthest-point sampling, then a few k-means steps.

    The farthest points are the noisiest, so without the k-means steps every hole would look narrower.
    """
    from scipy.spatial.distance import cdist

    chosen, distances = [0], np.linalg.norm(cloud - cloud[0], axis=1)
    while len(chosen) < count and distances.max() > SAME_POINT:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(cloud - cloud[chosen[-1]], axis=1))
    landmarks = cloud[chosen]
    for _ in range(MOVES):
        nearest = cdist(cloud, landmarks, "sqeuclidean").argmin(axis=1)
        landmarks = np.array([cloud[nearest == index].mean(axis=0) for index in np.unique(nearest)])
    return landmarks


# Classify a point cloud of activations as a disc, a torus, a circle or none, by its rank, CKA and homology.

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


# The shapes that the activations of a modular addition network form over all n² inputs (a, b).
#
# A layer's neurons are grouped by key frequency, and each group's activations are one point cloud. The logits are
# measured as a whole and one frequency at a time.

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
