"""The frequencies that dominate the embeddings of a network that adds mod n."""

import numpy as np
from numpy.typing import ArrayLike

KEYS_LOGGED = 8
KEY_POWER_SHARE = 0.9


def key_frequency_metrics(embeddings: ArrayLike) -> dict[str, float]:
    """Return the metrics that a modular addition run logs about its [n, d] embeddings; none if they are constant.

    They are the 8 frequencies k with the largest power ‖F(k/n)‖², each one's fraction of the total power, and the
    number of frequencies that it takes to reach 90% of the total.
    """
    rows = np.asarray(embeddings, np.float64)
    k = np.arange(1, len(rows) // 2 + 1)
    # Each k also counts its mirror n - k, except k = n/2.
    powers = np.sum(np.abs(np.fft.rfft(rows - rows[0], axis=0)[k]) ** 2, axis=1) * np.where(2 * k == len(rows), 1, 2)
    if not powers.any():
        return {}
    order = np.argsort(-powers, kind="stable")
    shares = powers[order] / powers.sum()
    metrics: dict[str, float] = {"probe/key_frequencies": int(np.searchsorted(shares.cumsum(), KEY_POWER_SHARE)) + 1}
    for rank, (frequency, share) in enumerate(zip(k[order][:KEYS_LOGGED].tolist(), shares.tolist(), strict=False), 1):
        metrics |= {f"probe/key_frequency/{rank}": frequency, f"probe/key_share/{rank}": share}
    return metrics
