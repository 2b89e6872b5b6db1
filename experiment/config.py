"""Every setting of a run. The docstrings here are the text of `numscope train --help`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ..data.config import DataConfig
from ..errors import UserError
from ..models.config import ModelConfig
from ..plugins import CONTROLS, MIXERS, PluginRecord

# Keys, or whole sections, that change a result by rounding at most. A run may resume with other values of them.
OPERATIONAL = (
    "data.store",  # what it holds is compared instead, by fingerprint
    "data.workers",
    "train.micro_batch",
    "train.accelerator",
    "train.devices",
    "train.nodes",
    "train.threads",
    "train.kernels",
    "train.compile",
    "log.every_steps",
    "log.probe_every_steps",
    "log.analyses",
    "log.analyse_every_steps",
    "checkpoint",
    "wandb",
)
BUDGET_KEYS = frozenset({"train.steps", "train.tokens"})


@dataclass(frozen=True)
class InitConfig:
    """What a run takes over from another.

    Args:
        embeddings: A run, a checkpoint or an .npy array, whose number embeddings this run starts from.
        frozen: Whether training leaves those rows as they are.
    """

    embeddings: str | None = None
    frozen: bool = False

    def __post_init__(self) -> None:
        if self.frozen and self.embeddings is None:
            raise UserError("init.frozen needs init.embeddings. For random ones, name a run's embeddings/step-0.npy.")


@dataclass(frozen=True)
class OptimConfig:
    """The optimizer and its schedule.

    Args:
        name: With muon, the hidden matrices get Muon, and the rest AdamW.
        lr: The peak learning rate.
        muon_lr: Muon's own peak rate; null is `lr`. Its updates are scaled to the size of AdamW's.
        weight_decay: Decoupled, for the hidden matrices and the embeddings.
        beta1: AdamW's decay of the first moment.
        beta2: AdamW's decay of the second moment.
        momentum: Muon's Nesterov momentum.
        warmup: The share of the steps over which the rate rises from 0.
        decay: The share of the steps, at the end, over which it falls to 0.
        clip: The largest norm of the whole gradient; null clips nothing.
    """

    name: Literal["adamw", "muon"] = "muon"
    lr: float = 3e-3
    muon_lr: float | None = None
    weight_decay: float = 0.1
    beta1: float = 0.9
    beta2: float = 0.95
    momentum: float = 0.95
    warmup: float = 0.02
    decay: float = 0.2
    clip: float | None = 1.0

    def __post_init__(self) -> None:
        _require("optim", self, "lr muon_lr clip", "above 0", lambda value: 0 < value < math.inf)
        _require("optim", self, "weight_decay", "0 or more", lambda value: 0 <= value < math.inf)
        _require("optim", self, "beta1 beta2 momentum", "at least 0 and below 1", lambda value: 0 <= value < 1)
        _require("optim", self, "warmup decay", "a share of the steps, from 0 to 1", lambda value: 0 <= value <= 1)
        if self.warmup + self.decay > 1:
            raise UserError(f"optim.warmup ({self.warmup}) and optim.decay ({self.decay}) add up to over 1.")


@dataclass(frozen=True)
class TrainConfig:
    """The budget and the hardware.

    Args:
        steps: The number of updates. Give this or `tokens`; the one given last counts.
        tokens: The budget in tokens, rounded up to whole steps.
        batch: The rows in the global batch, whatever the number of devices.
        micro_batch: The rows that a device takes at a time; null is as many as fit a GPU, and all on a CPU.
        accelerator: auto is cuda where there is one.
        devices: The GPUs, or CPU processes, on each node.
        nodes: The number of nodes.
        threads: The CPU threads of each process; null leaves it to torch.
        precision: Of matrix products. auto is bfloat16 on a GPU that has it, and otherwise float32.
        kernels: auto uses the fused kernels that run on the GPU, fused insists on them, and plain uses none.
        compile: Whether torch.compile takes the blocks; null is on a GPU alone.
    """

    steps: int | None = None
    tokens: int | None = None
    batch: int = 32
    micro_batch: int | None = None
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: int = 1
    nodes: int = 1
    threads: int | None = None
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    kernels: Literal["auto", "fused", "plain"] = "auto"
    compile: bool | None = None

    def __post_init__(self) -> None:
        _require("train", self, "steps tokens batch micro_batch devices nodes threads", "at least 1", _is_count)
        if (self.steps is None) == (self.tokens is None):
            raise UserError("Give one of train.steps and train.tokens.")
        if self.batch < self.devices * self.nodes:
            raise UserError(
                f"train.batch ({self.batch}) must give a row to each of {self.devices * self.nodes} devices."
            )


@dataclass(frozen=True)
class LogConfig:
    """What is measured, and when. The last step is always measured.

    Args:
        every_steps: Between records of the training loss and the speed.
        probe_every_steps: Between probes, which come with the held-out scores and the saved embeddings.
        held_out_rows: The rows of held-out data that are scored, the same ones each time.
        analyses: Analyses of probe.py, each a name and its flags, such as "layers --periods 10".
        analyse_every_steps: Between those analyses, from the start on; null is at the last step alone.
    """

    every_steps: int = 10
    probe_every_steps: int = 500
    held_out_rows: int = 256
    analyses: list[str] = field(default_factory=list)
    analyse_every_steps: int | None = None

    def __post_init__(self) -> None:
        _require(
            "log", self, "every_steps probe_every_steps held_out_rows analyse_every_steps", "at least 1", _is_count
        )


@dataclass(frozen=True)
class CheckpointConfig:
    """Checkpoints. One is also written at the start, at the end, and when a signal stops the run.

    Args:
        every_steps: Between checkpoints.
        keep: How many of the latest stay whole. Of the older ones, log-spaced weights stay.
    """

    every_steps: int = 500
    keep: int = 2

    def __post_init__(self) -> None:
        _require("checkpoint", self, "every_steps keep", "at least 1", _is_count)


@dataclass(frozen=True)
class WandbConfig:
    """Weights & Biases.

    Args:
        mode: auto follows WANDB_MODE, and otherwise is online if there is a key and offline if not.
        project: The project's name; null is WANDB_PROJECT, or numscope.
        entity: The team; null is your default.
        group: The group of runs.
        name: The run's name; null is its folder's.
        tags: The run's tags.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Config:
    """A run.

    Args:
        seed: Decides the initial weights and the order of the data.
    """

    seed: int = 0
    model: ModelConfig = field(default_factory=ModelConfig)
    init: InitConfig = field(default_factory=InitConfig)
    data: DataConfig = field(default_factory=DataConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    train: TrainConfig = field(default_factory=lambda: TrainConfig(steps=1000))
    log: LogConfig = field(default_factory=LogConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    # No setting, and never saved: the old and the new value of each key that came from a bundled config and was
    # different in an earlier release.
    revised: dict[str, tuple[Any, Any]] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise UserError(f"seed must be from 0 to 2⁶³ - 1, not {self.seed}.")

    @property
    def tokens_per_step(self) -> int:
        return self.train.batch * self.data.context

    @property
    def steps(self) -> int:
        return self.train.steps or -(-(self.train.tokens or 0) // self.tokens_per_step)

    def plugins(self) -> list[PluginRecord]:
        """Return the plugins that supply this run's mixer and control."""
        records = [MIXERS.record(self.model.arch), *map(CONTROLS.record, self.data.perturbation.split("+"))]
        return [record for record in records if record]

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "revised"}


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"model": {"arch": "gdn"}}` to `{"model.arch": "gdn"}`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each key that differs, and bears on the result.

    A key that is newer than a saved config had its default there.
    """
    old, new = DEFAULTS | flatten(old), DEFAULTS | flatten(new)
    pairs = {key: (old.get(key), new.get(key)) for key in {**old, **new} if not is_operational(key)}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def base_of(config: Mapping[str, Any]) -> int:
    """That of a run's numbers, from its saved config, nested or by dotted key."""
    flat = flatten(config)
    return flat.get("data.addition.base", 10) if flat.get("data.task") == "addition" else 10


def is_operational(key: str) -> bool:
    return key in OPERATIONAL or key.partition(".")[0] in OPERATIONAL


def _is_count(value: int) -> bool:
    return value >= 1


def _require(section: str, config: object, names: str, wanted: str, holds: Callable[[Any], bool]) -> None:
    for name in names.split():
        if (value := getattr(config, name)) is not None and not holds(value):
            raise UserError(f"{section}.{name} must be {wanted}, not {value}.")


DEFAULTS = flatten(Config().to_dict())
