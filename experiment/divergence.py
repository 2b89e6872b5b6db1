"""Whether training diverged, judged by the logged losses against the untrained model's.

A slow run stays near the untrained loss, and one that memorises has a low training loss, so neither meets the rule.
"""

from collections.abc import Sequence

from ..core.formatting import significant
from .run_folder import Row

# As multiples of the untrained model's loss.
WORSE_THAN_UNTRAINED, BLOWN_UP, RECOVERED = 1.2, 5, 0.25
NO_EVIDENCE = "Its figures are no evidence of what this model can learn."


def divergence(rows: Sequence[Row]) -> str:
    """Return how the loss in these rows of metrics.jsonl diverged, or "" if it did not.

    It did if the training and the held-out loss both end well above the untrained model's, or if the training loss
    blew up on the way and the model never learnt the task afterwards.
    """
    train, held_out = (
        {row["step"]: row[key] for row in rows if row.get(key) is not None} for key in ("train/loss", "held_out/loss")
    )
    if not train or not (untrained := held_out.get(0)):
        return ""
    last, peak = train[max(train)], max(train, key=train.__getitem__)
    start = f"from {significant(untrained)} untrained"
    if min(last, held_out[max(held_out)]) > WORSE_THAN_UNTRAINED * untrained:
        return f"its loss rose {start} to {significant(last)} at step {max(train):,}"
    if train[peak] > BLOWN_UP * untrained and last > RECOVERED * untrained:
        return f"its loss rose {start} to {significant(train[peak])} at step {peak:,}"
    return ""
