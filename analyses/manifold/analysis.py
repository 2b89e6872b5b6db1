"""The shape of the activations: a disc, a torus, a circle, or none.

A network of modular addition runs on all pairs (a, b). Its neurons are grouped by key frequency, and each group and
the logits get a rank, CKA with the ideal shapes, Betti numbers and a name. Of any other source, the number embeddings
are measured in the plane of one period. Needs ripser, the extra `topology`.
"""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.plugins import analysis
from ...core.terminal import progress
from ...data.modular import ModularTask
from ...errors import UserError, check_range
from ...probes.manifolds import LANDMARKS, LayerManifolds, alignment, layer_manifolds, logit_manifolds
from ...probes.projections import period_plane
from ...probes.table import Table
from ...sources.subjects.subject import Subject
from ..result import Result
from .figures import network_pictures, plane_pictures
from .tables import network_rows, network_tables, plane_tables, shape_columns

MOST_LANDMARKS = 400
PAIRS_AT_ONCE = 512
# The logits of all pairs are n³ numbers, and their copies here take some 50 bytes for each.
LARGEST_MODULUS = 600


@dataclass(frozen=True)
class Options:
    """Which period is measured, and how finely.

    Args:
        period: The period in whose plane number embeddings are measured. Modular addition finds its own frequencies.
        landmarks: The points of a cloud on which homology is computed. The time grows with about their cube.
    """

    period: int = 10
    landmarks: int = LANDMARKS

    def __post_init__(self) -> None:
        check_range("--period", self.period, 2)
        if not LANDMARKS <= self.landmarks <= MOST_LANDMARKS:
            raise UserError(
                f"--landmarks must be from {LANDMARKS} to {MOST_LANDMARKS}, not {self.landmarks}. "
                "Fewer miss the void of a torus, and more take gigabytes."
            )


def check_ready() -> None:
    if find_spec("ripser") is None:
        raise UserError("--analysis manifold needs ripser. Install it with: pip install ripser")


@analysis("manifold")
def analyse(subject: Subject, options: Options) -> Result:
    if not isinstance(subject.task, ModularTask):
        return analyse_embeddings(subject.number_embeddings, options)
    check_ready()
    if options.period != Options.period:
        raise UserError("--period is for number embeddings. In modular addition every key frequency is measured.")
    if subject.task.config.n > LARGEST_MODULUS:
        raise UserError(f"--analysis manifold holds all n³ logits in memory, so n must be at most {LARGEST_MODULUS}.")
    values, scores = _run_all_pairs(subject, subject.task)
    layers = []
    with progress("Measuring shapes", len(values) + 1) as advance:
        for name, own in values.items():
            layers.append(layer_manifolds(name, own, options.landmarks))
            advance()
        logits = logit_manifolds(scores, options.landmarks)
    accuracy = _accuracy(scores, subject.task.is_held_out)
    return Result(
        figures={
            "modulus": len(scores),
            "accuracy": accuracy,
            "layers": [layer.to_dict() for layer in layers],
            "logits": logits.to_dict(),
        },
        tables=network_tables(layers, logits, accuracy),
        draw=lambda: network_pictures(len(scores), layers, logits),
        metrics=_metrics(layers[0]),
        rows=network_rows(layers, logits),
        index=("layer", "frequency"),
    )


def analyse_embeddings(embeddings: ArrayLike, options: Options) -> Result:
    """Measure the shape of [N, d] embeddings, whose row n is the number n, in the plane of one period."""
    check_ready()
    table = Table.of(embeddings)
    plane = period_plane(table, options.period, options.landmarks)
    shuffled = Table(np.random.default_rng(0).permutation(table.rows), table.rounding)
    control = period_plane(shuffled, options.period, options.landmarks)
    return Result(
        figures={
            "period": options.period,
            "n": len(plane.points),
            "outliers": np.flatnonzero(plane.is_outlier).tolist(),
            "cloud": plane.shape.to_dict(),
            "shuffled": control.shape.to_dict(),
        },
        tables=plane_tables(plane, control),
        draw=lambda: plane_pictures(plane, control),
        metrics={"cka_circle": plane.shape.cka["circle"], "periodic": plane.shape.periodic},
        rows=[
            {"cloud": "numbers", **shape_columns(plane.shape)},
            {"cloud": "shuffled", **shape_columns(control.shape)},
        ],
        index=("cloud",),
    )


def _run_all_pairs(subject: Subject, task: ModularTask) -> tuple[dict[str, NDArray], NDArray]:
    """Return each layer's pre-activations and the logits, all as [n, n, width]."""
    import torch

    from ...models.neurons import pre_activations

    n, model, network = task.config.n, subject.model, subject.network
    batches = torch.from_numpy(task.all_inputs().tokens).split(PAIRS_AT_ONCE)
    with network.running():
        neurons = [pre_activations(model, tokens) for tokens in batches]
        logits = [network.logits(network.hidden(tokens)[:, -1]) for tokens in batches]

    def joined(parts: list[torch.Tensor]) -> NDArray:
        values = torch.cat(parts).float().cpu().numpy().reshape(n, n, -1)
        if not np.isfinite(values).all():
            raise UserError(f"The activations of {subject.name} are not finite. Its training may have diverged.")
        return values

    return {name: joined([batch[name] for batch in neurons]) for name in neurons[0]}, joined(logits)


def _accuracy(logits: NDArray, is_held_out: NDArray[np.bool_]) -> dict[str, float | None]:
    is_right = logits.argmax(axis=2) == np.indices(is_held_out.shape).sum(axis=0) % len(logits)
    splits = {"train": ~is_held_out, "held_out": is_held_out}
    return {name: float(is_right[pairs].mean()) if pairs.any() else None for name, pairs in splits.items()}


def _metrics(first: LayerManifolds) -> dict[str, float | None]:
    return {
        **{f"cka_{name}": (first.cka or {}).get(name) for name in ("disc", "torus")},
        "alignment": alignment(first.phases),
        "grouped": 1 - (first.dead + first.unclear) / first.neurons,
    }
