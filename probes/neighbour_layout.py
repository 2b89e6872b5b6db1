"""A force-directed 2-D layout of a nearest-neighbour graph, for a picture of up to about a thousand points.

The graph and the forces come from UMAP (McInnes, Healy and Melville, arXiv 1802.03426), but this is not UMAP, and its
pictures should not be called that. It starts from two principal components instead of a spectral embedding, and moves
all points at once in each epoch instead of one edge at a time. umap-learn is not used because it compiles for over a
minute on first use, far longer than a whole analysis takes.
"""

import numpy as np

from .table import Floats

# UMAP's defaults, 15 neighbours and min_dist = 0.1, break a surface up into threads.
NEIGHBOURS = 40
EPOCHS = 300
NEGATIVES = 5
# The similarity of two points at distance d in the layout is 1 / (1 + A d^2B). These fit min_dist = 0.5 and spread = 1.
A, B = 0.583, 1.334
MAX_STEP = 4.0
EXTENT = 10.0


def fuzzy_graph(points: Floats) -> Floats:
    """Return the symmetric [points, points] edge weights of the nearest-neighbour graph, from 0 to 1.

    A neighbour at distance d has the weight exp(-(d - ρ) / σ), where ρ is the distance to the nearest one and σ makes
    the weights sum to log₂ of the number of neighbours. An edge's two directions combine as w + w' - w·w'.
    """
    from scipy.spatial import KDTree

    count = min(NEIGHBOURS, len(points))
    distances, nearest = (found[:, 1:] for found in KDTree(points).query(points, k=count))
    beyond = distances - distances[:, :1]
    low, high = np.zeros((len(points), 1)), np.full((len(points), 1), 10 * distances.max() or 1.0)
    for _ in range(40):
        sigma = (low + high) / 2
        weights = np.exp(-beyond / sigma)
        too_wide = weights.sum(axis=1, keepdims=True) > np.log2(count)
        low, high = np.where(too_wide, low, sigma), np.where(too_wide, sigma, high)
    graph = np.zeros((len(points), len(points)))
    np.put_along_axis(graph, nearest, weights, axis=1)
    return graph + graph.T - graph * graph.T


def neighbour_layout(points: Floats) -> Floats:
    """Return [points, 2] positions that keep neighbours close. The columns of `points` must be principal components."""
    graph, rng = fuzzy_graph(points), np.random.default_rng(0)
    heads, tails = np.nonzero(graph)
    weights = graph[heads, tails]
    # A position in the plane is stored as a complex number.
    positions = points[:, :2] @ np.array([1, 1j])[: points.shape[1]]
    positions = EXTENT / 2 * positions / np.abs(positions).max() + 1e-3 * np.exp(
        2j * np.pi * rng.random(len(positions))
    )
    for rate in np.linspace(1, 0, EPOCHS, endpoint=False):
        drawn = rng.random(len(weights)) < weights
        pulled, pushed = heads[drawn], heads[drawn].repeat(NEGATIVES)
        near = positions[pulled] - positions[tails[drawn]]
        far = positions[pushed] - positions[rng.integers(len(positions), size=len(pushed))]
        near2, far2 = np.abs(near) ** 2 + 1e-9, np.abs(far) ** 2
        pull = -2 * A * B * near2 ** (B - 1) / (1 + A * near2**B) * near
        push = 2 * B / ((0.001 + far2) * (1 + A * far2**B)) * far
        for moved, force, ends in ((pulled, pull, 2), (pushed, push, 1)):  # an edge moves both of its ends
            x, y = (np.bincount(moved, f.clip(-MAX_STEP, MAX_STEP), len(positions)) for f in (force.real, force.imag))
            # Simultaneous steps add up, and at the full rate they would overshoot.
            positions += rate / NEGATIVES * ends * (x + 1j * y)
    return np.column_stack([positions.real, positions.imag])
