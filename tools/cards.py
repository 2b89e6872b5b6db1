"""The peak rates of common GPUs, from the maker's data sheets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    flops: float
    """Dense bfloat16 FLOP/s."""
    float32_flops: float
    bandwidth: float
    """Bytes a second."""


# The first of these names that a device's name contains counts.
CARDS = {
    "H100 PCIe": Card(756e12, 51e12, 2.0e12),
    "H100 NVL": Card(835e12, 60e12, 3.9e12),
    "H200 NVL": Card(835e12, 60e12, 4.8e12),
    "H100": Card(989e12, 67e12, 3.35e12),
    "H200": Card(989e12, 67e12, 4.8e12),
    "A100": Card(312e12, 19.5e12, 2.0e12),
    "RTX 4090": Card(165e12, 83e12, 1.0e12),
}


def card_named(device: str) -> Card | None:
    return next((card for name, card in CARDS.items() if name in device), None)
