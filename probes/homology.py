"""Persistent homology of a point cloud: count its connected components (H₀), loops (H₁) and voids (H₂).

Points are joined once they are within a distance that grows from 0. Each feature is a bar from the distance at which it
appears (birth) to that at which it closes (death), and long bars are real structure.

Every cloud is first scaled to a root-mean-square radius of 1, which is the unit of all lengths here. The thresholds
were chosen on synthetic discs, circles, tori and noise.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .table import Floats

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
