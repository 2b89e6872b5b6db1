import numpy as np
import pytest

from numscope.errors import UserError
from numscope.probes.manifolds import (
    Neurons,
    cka,
    homology,
    ideal_clouds,
    layer_manifolds,
    logit_manifolds,
    shape_of,
    wave,
)
from numscope.probes.projections import period_plane
from numscope.probes.table import Table
from support.manifolds import logits, waves


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize(("n", "frequency"), [(59, 7), (30, 3)])
@pytest.mark.parametrize(
    ("name", "betti", "rank"), [("disc", (1, 0, 0), 2), ("torus", (1, 2, 1), 4), ("circle", (1, 1, 0), 2)]
)
def test_noisy_neurons_give_their_shape(rng, n, frequency, name, betti, rank):
    (group,) = layer_manifolds("", waves(name, rng, n, frequency, noise=0.4)).groups
    shape = group.shape
    assert (group.frequency, shape.name, shape.homology.betti, shape.cloud.rank) == (frequency, name, betti, rank)
    assert max(shape.cka, key=shape.cka.get) == name


def test_a_lopsided_torus_is_no_circle(rng):
    values = ideal_clouds(31, 1)["torus"] * [1, 1, 0.3, 0.3] @ np.linalg.qr(rng.normal(size=(12, 4))).Q.T
    assert shape_of(Neurons.of(values.reshape(31, 31, -1)), {1: 1}).name == "torus"


@pytest.mark.parametrize("dimensions", [2, 4, 40])
def test_noise_gets_no_name_though_it_has_the_betti_numbers_of_a_disc(rng, dimensions):
    noise = rng.normal(size=(31, 31, dimensions))
    shape = shape_of(Neurons.of(noise), {7: 1})
    assert (shape.homology.betti, shape.name) == ((1, 0, 0), None)
    assert layer_manifolds("", noise).unclear == dimensions


def test_noise_in_the_logits_gets_no_name(rng):
    found = logit_manifolds(rng.normal(size=(12, 12, 12)))
    assert {found.whole.name, *(plane.shape.name for plane in found.planes)} == {None}


@pytest.mark.parametrize("name", ["disc", "torus", "circle"])
@pytest.mark.parametrize("frequency", [4, 6, 12])
def test_a_wave_of_few_steps_gets_no_name(rng, name, frequency):
    (group,) = layer_manifolds("", waves(name, rng, 24, frequency, noise=0)).groups
    assert group.shape.doubt == f"only {24 // frequency} steps"


def test_every_neuron_is_counted_once(rng):
    parts = [
        waves("disc", rng, 23, 2, count=10),
        3 * waves("torus", rng, 23, 5, count=3),
        rng.normal(size=(23, 23, 4)),
        5 + 1e-4 * waves("disc", rng, 23, 9, count=2),
    ]
    layer = layer_manifolds("", np.concatenate(parts, axis=2))
    assert (layer.neurons, layer.unclear, layer.dead) == (19, 4, 2)
    assert [(g.frequency, g.neurons, g.shape is None) for g in layer.groups] == [(5, 3, True), (2, 10, False)]
    assert layer.cka == pytest.approx(layer.groups[1].shape.cka)


def test_constant_activations_have_no_cloud():
    layer = layer_manifolds("", np.full((5, 5, 3), 0.1, np.float32))
    assert (layer.dead, layer.cka, logit_manifolds(np.full((5, 5, 5), 0.1)).whole) == (3, None, None)


@pytest.mark.parametrize("n", [2, 3, 8, 9])
def test_powers_are_those_of_the_two_dimensional_transform(rng, n):
    values = rng.normal(size=(n, n, 3))
    power = np.abs(np.fft.fft2(values, axes=(0, 1), norm="forward")) ** 2
    for f in range(1, n // 2 + 1):
        cells = {(j * f % n, k * f % n) for j in (-1, 0, 1) for k in (-1, 0, 1)} - {(0, 0)}
        assert Neurons.of(values).powers()[:, f].sum(axis=0) == pytest.approx(sum(power[cell] for cell in cells))


def test_phases_and_terms_are_those_put_in():
    a, b = 2 * np.pi * 3 / 20 * np.indices((20, 20))
    values = np.stack([np.cos(a + 0.5) + np.cos(b - 2), 2 * np.cos(a + b), np.cos(a - b)], axis=2)
    layer = layer_manifolds("", values)
    assert layer.phases == pytest.approx(np.array([[0.5, -2]]))
    assert layer.terms == pytest.approx({"a": 1 / 7, "b": 1 / 7, "a+b": 4 / 7, "a-b": 1 / 7})


def test_the_ideals_have_the_cka_of_their_closed_forms():
    disc, torus, circle = ideal_clouds(59, 7).values()
    assert [cka(disc, torus), cka(disc, circle), cka(torus, circle)] == pytest.approx([0.5**0.5, 0, 0])
    assert cka(disc * [2, 1], disc) == pytest.approx(5 / (2 * 17) ** 0.5)


def test_each_frequency_of_the_logits_is_a_circle_and_a_shared_offset_is_ignored(rng):
    found = logit_manifolds(logits([2, 7, 11], rng, 30) + 9 * rng.normal(size=(30, 30, 1)))
    assert {plane.frequency: plane.shape.name for plane in found.planes} == dict.fromkeys([2, 7, 11], "circle")
    assert [plane.share for plane in found.planes] == pytest.approx([1 / 3] * 3, abs=0.01)
    assert (found.whole.cloud.rank, found.whole.cka["circle"]) == (6, pytest.approx(1, abs=0.01))


def test_a_polygon_has_its_known_bar_at_any_scale():
    polygon = wave(2 * np.pi * np.arange(12) / 12)
    for points in (polygon, 1e-6 * polygon + 3):
        assert homology(points).diagrams[1] == pytest.approx(np.array([[2 * np.sin(np.pi / 12), 3**0.5]]))


def planted(rng, period, strength, n=600, dim=512):
    plane = np.linalg.qr(rng.normal(size=(dim, 2))).Q.T
    return rng.normal(size=(n, dim)) + strength * wave(2 * np.pi * np.arange(n) / period) @ plane


@pytest.mark.parametrize("period", [8, 10, 100])
def test_a_planted_period_is_a_circle_despite_odd_numbers_at_its_centre(rng, period):
    embeddings = planted(rng, period, 7)
    embeddings[:4] = 0
    assert period_plane(Table.of(embeddings), period).shape.name == "circle"


@pytest.mark.parametrize("period", [2, 3, 5])
def test_a_few_clusters_are_no_ring(rng, period):
    shape = period_plane(Table.of(planted(rng, period, 40)), period).shape
    assert (shape.homology.betti, shape.name) == ((period, 0, 0), None)


def test_noise_is_a_circle_only_in_a_plane_fitted_to_it(rng):
    noise, ideal = planted(rng, 10, 0, n=100, dim=4096), wave(2 * np.pi * np.arange(100) / 10)
    assert homology(noise @ noise.T @ ideal).betti == (1, 1, 0)
    shape = period_plane(Table.of(noise), 10).shape
    assert (shape.doubt, shape.homology.betti[1]) == ("not periodic", 0)


def test_exact_clusters_all_stay_and_a_single_column_is_no_plane():
    ring = wave(2 * np.pi * np.arange(200) / 10)
    assert period_plane(Table.of(ring), 10).shape.name == "circle"
    assert period_plane(Table.of(ring[:, :1]), 10).shape.name is None
    with pytest.raises(UserError, match="at most 66"):
        period_plane(Table.of(ring), 67)
