import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.manifold import trustworthiness

from numscope.probes.manifolds import wave
from numscope.probes.projections import GRAPH_NEIGHBOURS, A, B, fuzzy_graph, neighbour_layout

REFERENCE = """
import sys, numpy as np
from scipy.spatial import KDTree
from umap.umap_ import find_ab_params, fuzzy_simplicial_set
points, count = np.load(sys.argv[1]), int(sys.argv[2])
distances, nearest = KDTree(points).query(points, count)
graph = fuzzy_simplicial_set(points, count, None, "euclidean", knn_indices=nearest, knn_dists=distances)[0]
np.savez(sys.argv[3], graph=graph.toarray(), curve=find_ab_params(1.0, 0.5))
"""


def test_the_layout_unfolds_a_curve_that_crosses_itself_in_the_first_two_components():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 300)
    points = np.hstack([wave(2 * angles), 0.8 * wave(angles)])
    assert trustworthiness(points, points[:, :2]) < 0.97 < 0.99 < trustworthiness(points, neighbour_layout(points))


@pytest.mark.slow
def test_the_graph_and_the_curve_are_those_of_umap_learn(tmp_path):
    np.save(tmp_path / "points.npy", points := np.random.default_rng(0).normal(size=(90, 4)))
    arguments = [tmp_path / "points.npy", str(GRAPH_NEIGHBOURS), tmp_path / "theirs.npz"]
    # Compiling it would take over a minute.
    subprocess.run(
        [sys.executable, "-c", REFERENCE, *arguments], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True
    )
    theirs = np.load(tmp_path / "theirs.npz")
    assert fuzzy_graph(points) == pytest.approx(theirs["graph"], abs=1e-4)
    assert theirs["curve"] == pytest.approx([A, B], abs=1e-3)
