"""A sweep's section `branches`: axes that apply from some step on. Each cell of the grid is then a trunk."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ..errors import UserError
from ..experiment.config import BUDGET_KEYS, Config
from ..experiment.inputs import PARENT
from ..experiment.run_writer import last_before_decay
from .grid import AxisValue, Cell, Layer, combinations, read_axes
from .run_names import refuse_shared_keys

STEP = "init.step"


@dataclass(frozen=True)
class Branches:
    """The branches that every trunk gets. A sweep without the section has none."""

    axes: dict[str, list[AxisValue]]
    forks: list[Cell]
    """The combinations of the axes."""
    keys: set[str]
    """The keys that the branches set. A flag for one of them leaves the trunks alone."""
    flags: Layer
    usual_step: int | None
    """The init.step in the sweep's `set`."""

    @classmethod
    def read(cls, section: Any, common: Mapping[str, Any], flags: Mapping[str, Any]) -> Self:
        """Read the section. `common` is the sweep's `set`."""
        if not (axes := read_axes(section or {}, "branches")):
            return cls({}, [], set(), Layer((), {}), None)
        keys = {STEP, *(key for choices in axes.values() for choice in choices for key in choice.layer.values)}
        if fixed := keys & {"seed", PARENT}:
            raise UserError(f"A branch gets its {fixed.pop()} from its trunk. Leave that key out of `branches`.")
        forks = combinations(axes, None, flags, seeds=1)
        refuse_shared_keys(forks, has_seeds=False)
        keys |= BUDGET_KEYS if keys & BUDGET_KEYS else set()
        return cls(axes, forks, keys, Layer.read(flags), Layer.read(common).values.get(STEP))

    def step_of(self, fork: Cell, trunk: Config) -> int:
        """Return the step at which a branch leaves its trunk, by default the last checkpoint before the decay."""
        if trunk.init.run:
            raise UserError("A sweep branches from init.run or, with `branches`, from its own runs. Leave one out.")
        given = (self.usual_step, *(choice.layer.values.get(STEP) for choice in fork), self.flags.values.get(STEP))
        step = next((each for each in reversed(given) if each is not None), last_before_decay(trunk) or None)
        if step is None:
            raise UserError("The trunk saves no checkpoint before its rate decays. Give the branches an init.step.")
        if step > trunk.steps:
            raise UserError(
                f"init.step is {step:,}, and the trunk ends at step {trunk.steps:,}. Branch earlier, or raise that."
            )
        return step

    def keeping_their_steps(self, trunk: Config, branches: Iterable[Config]) -> Config:
        """Return the trunk with a whole checkpoint for each branch, also for those that a flag leaves for later."""
        in_file = (choice.layer.values.get(STEP) for choices in self.axes.values() for choice in choices)
        steps = {self.usual_step, *in_file, *(branch.init.step for branch in branches)}
        kept = sorted({*trunk.checkpoint.keep_steps, *(step for step in steps if step and 0 < step <= trunk.steps)})
        return replace(trunk, checkpoint=replace(trunk.checkpoint, keep_steps=kept))
