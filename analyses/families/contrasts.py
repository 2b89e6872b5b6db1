"""Testing each pair of families for a difference, by the persistence diagrams and phases of their first layers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Any, Literal, Self

import numpy as np

from ...core.terminal import progress
from ...probes.distances import diagram_distance, squared_mmds
from ...probes.estimates import Estimate
from ...probes.table import Floats
from ...probes.two_sample import FEWEST_NETWORKS, LEVEL, TwoFamilies, holm
from .networks import Family, TrainedNetwork

FEWEST_PERMUTATIONS = 1999
# So that the correction for many tests leaves room to reject.
PERMUTATIONS_A_TEST = 100

ContrastVerdict = Literal["differ", "not shown to differ", "too few networks", "nothing to compare"]


@dataclass(frozen=True, eq=False)
class Distances:
    """The distance between each two networks, among those for which it is defined.

    One seed starts every family from the same embedding, and they then tend to the same frequencies. Such twins
    would make families look closer than each is to itself, so their distance is NaN, like a network's to itself.
    """

    networks: Sequence[TrainedNetwork]
    matrix: Floats

    @classmethod
    def of_diagrams(cls, networks: Sequence[TrainedNetwork]) -> Self:
        diagrams = {network: network.diagrams for network in networks if network.diagrams}
        every, matrix = list(diagrams.values()), np.zeros((len(diagrams), len(diagrams)))
        with progress("Comparing diagrams", len(every) * (len(every) - 1) / 2) as advance:
            for row, own in enumerate(every):
                matrix[row, :row] = [diagram_distance(own, other) for other in every[:row]]
                advance(row)
        return cls._without_twins(list(diagrams), matrix + matrix.T)

    @classmethod
    def of_phases(cls, networks: Sequence[TrainedNetwork]) -> Self:
        having = [network for network in networks if len(network.phases)]
        return cls._without_twins(having, squared_mmds([n.phases for n in having]) if having else np.empty((0, 0)))

    @classmethod
    def _without_twins(cls, networks: Sequence[TrainedNetwork], matrix: Floats) -> Self:
        seeds = np.array([network.run.seed for network in networks])
        return cls(networks, np.where(seeds[:, None] == seeds, np.nan, matrix))

    def rows_of(self, family: Family) -> list[int]:
        members = set(family.networks)
        return [row for row, network in enumerate(self.networks) if network in members]

    def between(self, first: Family, second: Family) -> TwoFamilies | None:
        ours, theirs = self.rows_of(first), self.rows_of(second)
        if min(len(ours), len(theirs)) < FEWEST_NETWORKS:
            return None
        return TwoFamilies(self.matrix[np.ix_(ours + theirs, ours + theirs)], len(ours))


@dataclass
class PermutationTest:
    p: float
    corrected: float = 1.0
    """p after Holm's correction for every test of the comparison."""


@dataclass(frozen=True)
class Gap:
    """How far apart two families are, by one distance."""

    networks: tuple[int, int]
    within: tuple[float, float]
    between: float
    excess: Estimate
    ks: float

    @classmethod
    def of(cls, two: TwoFamilies) -> Self:
        first, second, between = two.means()
        return cls(two.sizes, (first, second), between, two.excess(), two.ks())


@dataclass(frozen=True, eq=False)
class Contrast:
    """The comparison of two families."""

    first: Family
    second: Family
    diagrams: Gap | None
    phases: Gap | None
    tests: dict[str, PermutationTest] = field(default_factory=dict)
    """The tests `bottleneck`, `ks` and `mmd`, as far as there are enough networks for them."""
    could_reject: bool = False

    @property
    def verdict(self) -> ContrastVerdict:
        if any(test.corrected <= LEVEL for test in self.tests.values()):
            return "differ"
        if self.could_reject:
            return "not shown to differ"
        has_enough = min(len(self.first.networks), len(self.second.networks)) >= FEWEST_NETWORKS
        return "nothing to compare" if has_enough and not (self.diagrams or self.phases) else "too few networks"

    def to_dict(self) -> dict[str, Any]:
        return {
            "first": self.first.label,
            "second": self.second.label,
            "bottleneck": self.diagrams and asdict(self.diagrams),
            "mmd2": self.phases and {"networks": self.phases.networks, **asdict(self.phases.excess)},
            "tests": {name: asdict(test) for name, test in self.tests.items()},
            "verdict": self.verdict,
        }


def contrast_all(families: Sequence[Family], diagrams: Distances, phases: Distances) -> list[Contrast]:
    pairs = list(combinations(families, 2))
    samples = [(diagrams.between(*pair), phases.between(*pair)) for pair in pairs]
    # A test that its sizes alone keep from rejecting is not made, and costs the others nothing.
    plans = [
        {
            name: two
            for name, two in (("bottleneck", by_diagrams), ("ks", by_diagrams), ("mmd", by_phases))
            if two and two.smallest_p <= LEVEL
        }
        for by_diagrams, by_phases in samples
    ]
    count = sum(map(len, plans))
    permutations, contrasts = max(FEWEST_PERMUTATIONS, PERMUTATIONS_A_TEST * count), []
    with progress("Testing families", len(pairs)) as advance:
        for pair, (by_diagrams, by_phases), plan in zip(pairs, samples, plans, strict=True):
            tests = {
                name: PermutationTest((two.ks_p if name == "ks" else two.excess_p)(permutations))
                for name, two in plan.items()
            }
            could_reject = any(two.smallest_p * count <= LEVEL for two in plan.values())
            gaps = Gap.of(by_diagrams) if by_diagrams else None, Gap.of(by_phases) if by_phases else None
            contrasts.append(Contrast(*pair, *gaps, tests, could_reject))
            advance()
    every = [test for contrast in contrasts for test in contrast.tests.values()]
    for test, corrected in zip(every, holm([test.p for test in every]), strict=True):
        test.corrected = corrected
    return contrasts
