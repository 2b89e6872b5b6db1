"""Fourier analysis of the neurons of a network that computes (a + b) mod n.

A neuron's pre-activation x(a, b) has the 2-D transform F(j, k) = n^-2 Σ x(a, b) exp(-2πi(ja + kb)/n). Each frequency f,
with ω = 2πf/n, has four terms: a wave in a at (f, 0), in b at (0, f), in a + b at (f, f), and in a - b at (f, -f). A
neuron's key frequency is the one whose terms hold at least half of its variance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .table import Floats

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
