"""The saved manifolds of networks that were trained on modular addition, grouped into families of seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...experiment.run import SavedRun
from ...probes.estimates import Estimate
from ...probes.neurons import TERMS
from ...probes.shapes import BETTI
from ...probes.table import Floats
from ...probes.two_sample import mean_over_networks

GENERALISES = 0.99
LOGITS = "logits"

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
    run: SavedRun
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
            "path": str(self.run.folder.path),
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

    label: str
    trained: Sequence[TrainedNetwork]
    unfinished: int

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
