"""Do different networks learn the same shape? Runs of modular addition, compared family by family.

A family is the seeds of one config. Each pair of families is tested for a difference, by the persistence diagrams and
the phases of their first layers.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from ...core.formatting import listed
from ...core.terminal import tracked
from ...errors import UserError
from ...experiment.discovery import FoundRuns, absence_warnings
from ...experiment.identity import other_code_warnings
from ...experiment.run import Run, State
from ...probes.estimates import Estimate
from ...probes.manifolds import BETTI, TERMS
from ...probes.table import Floats
from ...probes.two_sample import (
    FEWEST_NETWORKS,
    LEVEL,
    TwoFamilies,
    diagram_distance,
    holm,
    mean_over_networks,
    squared_mmds,
)
from ..comparison.analysis import final_figures
from ..comparison.conditions import (
    Difference,
    Label,
    experiment_of,
    labels,
    settings,
    swept_keys,
    swept_values,
    unplanned_differences,
)

FORMAT = 1
CONTROL = "concatenating MLP"
GENERALISES = 0.99
LOGITS = "logits"
FEWEST_PERMUTATIONS = 1999
# So that the correction for many tests leaves room to reject.
PERMUTATIONS_A_TEST = 100

# Moisescu-Pareja and others, arXiv 2512.25060: the first layer's CKA with the ideals, and its shape.
PAPER_CONFIG = {"data.modular.n": 59, "model.width": 128, "model.depth": 1}
PUBLISHED: dict[str, dict[str, Any]] = {
    "learned attention": {"disc": 0.974, "torus": 0.689, "shape": "disc"},
    "uniform attention": {"disc": 0.988, "torus": 0.699, "shape": "disc"},
    "summing MLP": {"disc": 0.998, "torus": 0.706, "shape": "disc"},
    "concatenating MLP": {"disc": 0.707, "torus": 0.994, "shape": "torus"},
}

Document = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    run: Run
    figures: Document
    """The JSON of `--analysis manifold`."""

    @property
    def accuracy(self) -> float:
        """The accuracy on the held-out pairs, or on all pairs if none is held out."""
        held_out = self.figures["accuracy"]["held_out"]
        return self.figures["accuracy"]["train"] if held_out is None else held_out

    @property
    def generalised(self) -> bool:
        return self.accuracy >= GENERALISES

    @cached_property
    def layers(self) -> dict[str, tuple[dict[str, float], list[Document]]]:
        """The measures and the clouds, largest first, of each layer and of the logits, by name."""
        found = {}
        for layer in self.figures["layers"]:
            shares = {kind: layer[kind] / layer["neurons"] for kind in ("dead", "unclear")}
            own = {**shares, "keys": len(layer["groups"]), **layer["terms"], **(layer["cka"] or {})}
            own |= {} if layer["alignment"] is None else {"alignment": layer["alignment"]}
            found[layer["name"]] = own, [group["cloud"] for group in layer["groups"] if group["cloud"]]
        logits = self.figures["logits"]
        own = {"keys": len(logits["planes"]), **logits["terms"], **(logits["cloud"]["cka"] if logits["cloud"] else {})}
        return found | {LOGITS: (own, [plane["cloud"] for plane in logits["planes"]])}

    @cached_property
    def phases(self) -> Floats:
        """The phase pairs of the first layer's neurons, [neurons, 2]."""
        return np.reshape([pair for group in self.figures["layers"][0]["groups"] for pair in group["phases"]], (-1, 2))

    @cached_property
    def diagrams(self) -> list[Floats] | None:
        """H₁ and H₂ of the first layer's largest group. H₀ mostly tells how the landmarks are spaced."""
        _, clouds = next(iter(self.layers.values()))
        return [np.reshape(bars, (-1, 2)) for bars in clouds[0]["diagrams"][1:]] if clouds else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.run.name,
            "path": str(self.run.path),
            "seed": self.run.seed,
            "step": self.run.step,
            "accuracy": self.figures["accuracy"],
            "generalised": self.generalised,
        }


@dataclass(frozen=True)
class FamilyLayer:
    """A layer, or the logits, over the networks of a family that generalised."""

    name: str
    networks: int
    """How many networks have a cloud in this layer."""
    means: dict[str, Estimate]
    """The mean of each measure, over the networks that have it."""
    shapes: dict[str, int]
    """How many networks have each shape as their largest cloud."""
    betti: dict[str, int]
    """How many clouds have each triple of Betti numbers."""


@dataclass(frozen=True, eq=False)
class Family:
    """The seeds of one config."""

    name: Label
    trained: Sequence[TrainedNetwork]
    unfinished: int

    @property
    def label(self) -> str:
        return self.name.text

    @cached_property
    def networks(self) -> list[TrainedNetwork]:
        """The networks that generalised. Only their shapes are compared."""
        return [network for network in self.trained if network.generalised]

    @property
    def kind(self) -> str:
        return self.trained[0].run.traits["model"]

    @property
    def published(self) -> dict[str, Any] | None:
        config = self.trained[0].run.config
        return PUBLISHED.get(self.kind) if all(config.get(k) == value for k, value in PAPER_CONFIG.items()) else None

    @cached_property
    def layers(self) -> list[FamilyLayer]:
        return [self._layer(name) for name in self.networks[0].layers] if self.networks else []

    def _layer(self, name: str) -> FamilyLayer:
        figures, clouds = zip(*(network.layers[name] for network in self.networks), strict=True)
        keys = ("dead", "unclear", "keys", *TERMS, "alignment", *BETTI)
        values = {key: [own[key] for own in figures if key in own] for key in keys}
        shapes = Counter(own[0]["shape"] if own else None for own in clouds)
        return FamilyLayer(
            name,
            networks=sum(map(bool, clouds)),
            means={key: mean_over_networks(seen) for key, seen in values.items() if seen},
            shapes={shape or "none": shapes[shape] for shape in (*BETTI, None)},
            betti=dict(Counter(" ".join(map(str, cloud["betti"])) for own in clouds for cloud in own).most_common()),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "traits": self.trained[0].run.traits,
            "trained": len(self.trained),
            "generalised": len(self.networks),
            "unfinished": self.unfinished,
            "places": [asdict(layer) for layer in self.layers],
            "published": self.published,
            "runs": [network.to_dict() for network in self.trained],
        }


class ContrastVerdict(StrEnum):
    DIFFER = "differ"
    NOT_SHOWN = "not shown to differ"
    TOO_FEW = "too few networks"
    NOTHING = "nothing to compare"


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
        for first, second in tracked("Comparing diagrams", list(combinations(range(len(every)), 2))):
            matrix[second, first] = diagram_distance(every[second], every[first])
        return cls._without_twins(list(diagrams), matrix + matrix.T)

    @classmethod
    def of_phases(cls, networks: Sequence[TrainedNetwork]) -> Self:
        having = [network for network in networks if len(network.phases)]
        return cls._without_twins(having, squared_mmds([n.phases for n in having]) if having else np.empty((0, 0)))

    @classmethod
    def _without_twins(cls, networks: Sequence[TrainedNetwork], matrix: Floats) -> Self:
        seeds = np.array([network.run.root_seed for network in networks])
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
            return ContrastVerdict.DIFFER
        if self.could_reject:
            return ContrastVerdict.NOT_SHOWN
        has_enough = min(len(self.first.networks), len(self.second.networks)) >= FEWEST_NETWORKS
        has_nothing = has_enough and not (self.diagrams or self.phases)
        return ContrastVerdict.NOTHING if has_nothing else ContrastVerdict.TOO_FEW

    def to_dict(self) -> dict[str, Any]:
        return {
            "first": self.first.label,
            "second": self.second.label,
            "bottleneck": self.diagrams and asdict(self.diagrams),
            "mmd2": self.phases and {"networks": self.phases.networks, **asdict(self.phases.excess)},
            "tests": {name: asdict(test) for name, test in self.tests.items()},
            "verdict": self.verdict.value,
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
    for pair, two_samples, plan in zip(tracked("Testing families", pairs), samples, plans, strict=True):
        p_values = {name: (two.ks_p if name == "ks" else two.excess_p)(permutations) for name, two in plan.items()}
        tests = {name: PermutationTest(p) for name, p in p_values.items()}
        could_reject = any(two.smallest_p * count <= LEVEL for two in plan.values())
        of_diagrams, of_phases = (Gap.of(two) if two else None for two in two_samples)
        contrasts.append(Contrast(*pair, of_diagrams, of_phases, tests, could_reject))
    every = [test for contrast in contrasts for test in contrast.tests.values()]
    for test, corrected in zip(every, holm([test.p for test in every]), strict=True):
        test.corrected = corrected
    return contrasts


@dataclass(frozen=True, eq=False)
class FamilyComparison:
    title: str
    families: Sequence[Family]
    absent: Sequence[Run]
    differences: Sequence[Difference]
    diagrams: Distances
    phases: Distances
    contrasts: Sequence[Contrast]
    swept_keys: Sequence[str] = ()

    @property
    def controls(self) -> list[Contrast]:
        """The pairs with the one difference that is known to be there, as far as a test could have found it."""
        tested = (c for c in self.contrasts if c.verdict in (ContrastVerdict.DIFFER, ContrastVerdict.NOT_SHOWN))
        return [c for c in tested if (c.first.kind == CONTROL) != (c.second.kind == CONTROL)]

    @property
    def warnings(self) -> list[str]:
        return [
            *absence_warnings(self.absent),
            *(warning for family in self.families for warning in _warnings_of(family)),
            *other_code_warnings(network.run for family in self.families for network in family.trained),
            *map(str, self.differences),
        ]

    def family_rows(self) -> list[dict[str, Any]]:
        """Return a row for each layer of each family, and one for a family of which no network generalised."""
        rows = []
        for family in self.families:
            document = family.to_dict()
            head = {key: document[key] for key in ("label", "trained", "generalised", "unfinished")}
            head |= swept_values([network.run for network in family.trained], self.swept_keys)
            rows += [{**head, "layer": layer.pop("name", None), **layer} for layer in document["places"] or [{}]]
        return rows

    def network_rows(self) -> list[dict[str, Any]]:
        """Return a row for each layer of each network, also of those that did not generalise."""
        rows = []
        for family in self.families:
            for network in family.trained:
                head = {"label": family.label, **swept_values([network.run], self.swept_keys), **network.to_dict()}
                for layer, (own, clouds) in network.layers.items():
                    largest = {key: clouds[0][key] for key in ("shape", "doubt", "rank", "betti")} if clouds else {}
                    rows.append({**head, "layer": layer, **own, "largest": largest})
        return rows

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document that docs/formats.md describes."""
        return {
            "format": FORMAT,
            "families": [family.to_dict() for family in self.families],
            "contrasts": [contrast.to_dict() for contrast in self.contrasts],
            "absent": [{"name": absence.name, "state": absence.state_in_words} for absence in self.absent],
            "differences": [asdict(difference) for difference in self.differences],
            "warnings": self.warnings,
        }


def compare_families(found: FoundRuns) -> FamilyComparison:
    networks, left_out = _read(found.runs)
    absent = [*found.absent, *left_out]
    if not networks:
        states = listed((f"{run.name} is {run.state_in_words}" for run in absent), most=2)
        raise UserError(f"No network has finished training: {states or 'none is planned'}.")
    finished = [network.run for network in networks]
    unfinished = [_settings_without_seed(run) for run in found.runs if run.state is not State.FINISHED]
    groups: dict[object, list[TrainedNetwork]] = {}
    for network in networks:
        groups.setdefault(experiment_of(network.run), []).append(network)
    families = [
        Family(label, group, unfinished.count(_settings_without_seed(group[0].run)))
        for label, group in zip(labels([group[0].run for group in groups.values()]), groups.values(), strict=True)
    ]
    compared = [network for family in families for network in family.networks]
    diagrams, phases = Distances.of_diagrams(compared), Distances.of_phases(compared)
    # These families are not matched in size, by design. A width or a depth that differs shows under its own key.
    differences = [each for each in unplanned_differences(finished, found.axes) if each.what != "size"]
    contrasts = contrast_all(families, diagrams, phases)
    return FamilyComparison(found.title, families, absent, differences, diagrams, phases, contrasts, swept_keys(found))


def _read(runs: Sequence[Run]) -> tuple[list[TrainedNetwork], list[Run]]:
    networks, absent = [], []
    first_of: dict[object, str] = {}
    for run in tracked("Reading networks", runs):
        identity = experiment_of(run), run.root_seed
        if run.state is not State.FINISHED:
            absent.append(run)
        elif identity in first_of:  # counted twice, it would shrink every interval
            how = "shares its config and an ancestor with" if run.branch else "repeats the config and seed of"
            absent.append(run.with_state(State.LEFT_OUT, f"it {how} {first_of[identity]}"))
        else:
            try:
                network = TrainedNetwork(run, final_figures(run, "manifold"))
                _ = network.generalised, network.diagrams, network.phases  # a damaged analysis fails here
                networks.append(network)
                first_of[identity] = run.name
            except Exception as error:  # whatever is wrong with one run, the others are reported
                absent.append(run.unreadable(error))
    return networks, absent


def _settings_without_seed(run: Run) -> dict[str, str]:
    return settings(run) | {"seed": ""}


def _warnings_of(family: Family) -> list[str]:
    warnings = []
    if failed := [f"{n.run.name} ({n.accuracy:.1%})" for n in family.trained if not n.generalised]:
        warnings.append(
            f"{family.label}: {len(failed)} of {len(family.trained)} did not reach {GENERALISES:.0%}, "
            f"and are in no shape or test: {listed(failed)}."
        )
    if family.trained[0].figures["accuracy"]["held_out"] is None:
        warnings.append(f"{family.label} holds out no pairs, so memorising passes for generalising.")
    lacks = {
        "no group in the first layer, and are in no bottleneck distance": [not n.diagrams for n in family.networks],
        "no phase pair in the first layer, and are in no MMD": [not len(n.phases) for n in family.networks],
    }
    return warnings + [
        f"{family.label}: {sum(lacking)} of {len(lacking)} have {what}."
        for what, lacking in lacks.items()
        if any(lacking)
    ]
