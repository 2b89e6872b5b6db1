"""Which modular addition a run trains on."""

from dataclasses import dataclass

from ..errors import UserError, check_range

LARGEST_MODULUS = 4096  # every pair is kept in memory, and scored at each probe


@dataclass(frozen=True)
class ModularConfig:
    """Problems (a + b) mod n.

    Args:
        n: The modulus, which need not be prime. The operands and the answer run from 0 to n - 1.
        held_out: The share of the unordered pairs that training never sees, the same ones for every seed.
    """

    n: int = 59
    held_out: float = 0.2

    def __post_init__(self) -> None:
        check_range("data.modular.n", self.n, 2, LARGEST_MODULUS)
        if not 0 <= self.held_out < 1:
            raise UserError(f"data.modular.held_out must be a share, at least 0 and below 1, not {self.held_out}.")
