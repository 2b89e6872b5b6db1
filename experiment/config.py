"""Every setting of a run. The docstrings here are the text of `numscope train --help` and of the manual.

parsing.py checks a value against its field's type and limits, and `__post_init__` checks that values fit together.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from typing import Annotated, Any, Literal

from annotated_types import Interval

from ..core.plugins import CONTROLS, MIXERS, PluginRecord
from ..data.config import DataConfig
from ..errors import UserError, check_limit
from ..models.config import ModelConfig

# Keys, or whole sections, that change a result by rounding at most. A run may resume with other values of them.
OPERATIONAL = (
    "data.store",  # the store's fingerprint is compared instead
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

MOST_STEPS = 10**12
MOST_BATCH_TOKENS = 2**24  # the paper's batches have 2¹⁹
MOST_TOKENS_AHEAD = 2**27

Count = Annotated[int, Interval(ge=1, lt=2**63)]  # a large one costs nothing, and means "never" or "all"
Step = Annotated[int, Interval(ge=0, lt=2**63)]
Rate = Annotated[float, Interval(gt=0, le=1e30)]  # it must fit a float32
WeightDecay = Annotated[float, Interval(ge=0, le=1e30)]
Momentum = Annotated[float, Interval(ge=0, lt=1)]
Share = Annotated[float, Interval(ge=0, le=1)]


@dataclass(frozen=True)
class InitConfig:
    """What a run takes from another: its number embeddings, or as a branch, its whole state at some step.

    Args:
        embeddings: A finished run, a checkpoint or an .npy array, whose number embeddings this run starts with.
        frozen: Whether the number embeddings from init.embeddings or init.run stay fixed during training.
        run: The run to branch from. The branch takes its weights, optimizer state, place in the data and step
            numbers, so the budget includes the parent's steps.
        step: The step to branch at; null means the parent's last checkpoint before its learning rate decays.
    """

    embeddings: str | None = None
    frozen: bool = False
    run: str | None = None
    step: Step | None = None

    def __post_init__(self) -> None:
        if self.step is not None and self.run is None:
            raise UserError("init.step needs init.run, the run to branch from. In a sweep, `branches` will do too.")
        if self.frozen and self.embeddings is None and self.run is None:
            raise UserError("init.frozen needs init.embeddings. For random ones, name a run's embeddings/step-0.npy.")


@dataclass(frozen=True)
class OptimConfig:
    """The optimizer and its learning-rate schedule: a linear warm-up, a plateau and a linear decay.

    Args:
        name: adamw, or muon: Muon for the hidden matrices and AdamW for all other parameters.
        lr: The peak learning rate.
        muon_lr: The peak learning rate of Muon, whose updates are scaled to the size of AdamW's; null means optim.lr.
        weight_decay: Decoupled weight decay, applied to the hidden matrices and the embeddings.
        beta1: The decay rate of AdamW's first moment.
        beta2: The decay rate of AdamW's second moment.
        momentum: Muon's Nesterov momentum.
        warmup: The fraction of all steps, at the start, over which the learning rate rises from 0.
        decay: The fraction of all steps, at the end, over which the learning rate falls to 0.
        clip: The global gradient norm to clip to; null turns clipping off.
        embedding_lr: The peak learning rate of the embeddings and of an untied head; null means optim.lr.
        embedding_weight_decay: Their weight decay; null means optim.weight_decay.
    """

    name: Literal["adamw", "muon"] = "muon"
    lr: Rate = 3e-3
    muon_lr: Rate | None = None
    weight_decay: WeightDecay = 0.1
    beta1: Momentum = 0.9
    beta2: Momentum = 0.95
    momentum: Momentum = 0.95
    warmup: Share = 0.02
    decay: Share = 0.2
    clip: Annotated[float, Interval(gt=0)] | None = 1.0
    embedding_lr: Rate | None = None
    embedding_weight_decay: WeightDecay | None = None

    def __post_init__(self) -> None:
        if self.warmup + self.decay > 1:
            raise UserError(f"optim.warmup ({self.warmup}) and optim.decay ({self.decay}) add up to over 1.")


@dataclass(frozen=True)
class TrainConfig:
    """The length of training, the batch size and the hardware.

    Args:
        steps: The number of optimizer steps. Give this or train.tokens; the one given last counts.
        tokens: The number of tokens to train on, rounded up to whole steps.
        batch: The number of rows in one step, summed over all devices. A row has data.context tokens.
        micro_batch: The number of rows in one forward pass on one device; gradients accumulate over the passes.
            null means as many rows as keep a GPU busy and fit, and on a CPU as many as take about 3 GB. It is halved
            if GPU memory runs out.
        accelerator: auto, cpu or cuda. auto uses a GPU if there is one, and insists on a GPU in a SLURM job that
            holds one.
        devices: The number of GPUs, or of CPU processes, on each node.
        nodes: The number of nodes. More than 1 needs srun or torchrun.
        threads: The number of CPU threads in each process; null leaves it to torch.
        precision: auto, bfloat16 or float32: the type of matrix products. auto is bfloat16 on a GPU that supports
            it, and otherwise float32. The weights are always float32, and the LSTM always computes in float32.
        kernels: auto, fused or plain. fused insists on the fused GPU kernels of attention, Mamba-2 and Gated
            DeltaNet, and plain uses slower PyTorch code for all three. auto uses the fused ones where they run, and
            insists on them in a SLURM job that holds a GPU.
        compile: Whether to use torch.compile; null means true on a GPU and false on a CPU.
    """

    steps: Annotated[int, Interval(ge=1, le=MOST_STEPS)] | None = None
    tokens: Annotated[int, Interval(ge=1, le=10**16)] | None = None
    batch: Annotated[int, Interval(ge=1, le=2**23)] = 32
    micro_batch: Count | None = None
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: Annotated[int, Interval(ge=1, le=256)] = 1
    nodes: Annotated[int, Interval(ge=1, le=4096)] = 1
    threads: Annotated[int, Interval(ge=1, le=1024)] | None = None
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    kernels: Literal["auto", "fused", "plain"] = "auto"
    compile: bool | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.tokens is None):
            raise UserError("Give one of train.steps and train.tokens.")
        if self.batch < self.devices * self.nodes:
            raise UserError(
                f"train.batch ({self.batch}) must give a row to each of {self.devices * self.nodes} devices."
            )


@dataclass(frozen=True)
class LogConfig:
    """What is measured during training, and how often. The last step is always measured.

    Args:
        every_steps: The number of steps between log entries of the training loss and the speed.
        probe_every_steps: The number of steps between probes. Each one saves and probes the number embeddings, and
            evaluates the model on held-out data.
        held_out_rows: The number of held-out rows to evaluate on. They are the same rows each time.
        analyses: The analyses of `numscope probe` to run during training, each a name and its flags, such as
            "layers --periods 10".
        analyse_every_steps: The number of steps between those analyses, from step 0; null runs them only at the
            last step.
    """

    every_steps: Count = 10
    probe_every_steps: Count = 500
    held_out_rows: Count = 256
    analyses: list[str] = field(default_factory=list)
    analyse_every_steps: Count | None = None


@dataclass(frozen=True)
class CheckpointConfig:
    """Checkpoints. One is also written at the start, at the end, and when a signal stops the run.

    Args:
        every_steps: The number of steps between checkpoints.
        keep: How many of the latest checkpoints are kept with their optimizer state. Of the older ones, step 0 and
            the 1st, 2nd, 4th, 8th... keep their weights, and the rest are deleted.
        keep_steps: Steps at which a checkpoint is written and kept with its optimizer state, to branch from. The
            last checkpoint before the learning rate decays is always kept so.
    """

    every_steps: Count = 500
    keep: Count = 2
    keep_steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class WandbConfig:
    """Logging to Weights & Biases.

    Args:
        mode: auto, online, offline or disabled. auto is what wandb's own settings say, such as WANDB_MODE or
            `wandb offline`. Without an API key, online becomes offline.
        project: The W&B project; null means WANDB_PROJECT, or else numscope.
        entity: The W&B team; null means your default.
        group: The W&B group of this run. A sweep puts the seeds of each condition in one group.
        name: The run's name in W&B; null means the name of its folder.
        tags: The run's tags in W&B.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Config:
    """All the settings of one run.

    Args:
        seed: The seed of the initial weights, the order of the data, and a control's random draws.
    """

    seed: Annotated[int, Interval(ge=0, lt=2**63)] = 0
    model: ModelConfig = field(default_factory=ModelConfig)
    init: InitConfig = field(default_factory=InitConfig)
    data: DataConfig = field(default_factory=DataConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    train: TrainConfig = field(default_factory=lambda: TrainConfig(steps=1000))
    log: LogConfig = field(default_factory=LogConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    # This is no setting, and is never saved: the values from files that the user did not write, such as bundled ones.
    inherited: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.init.embeddings and self.model.number_embedding != "learned":
            raise UserError("init.embeddings and model.number_embedding both set the number embeddings. Drop one.")
        check_limit("train.batch × data.context", self.tokens_per_step, MOST_BATCH_TOKENS)
        check_limit("train.tokens / (train.batch × data.context)", self.steps, MOST_STEPS)
        self.check_starts_before_its_end(self.init.step or 0)
        tokens_ahead = self.data.workers * self.tokens_per_step
        check_limit("data.workers × train.batch × data.context", tokens_ahead, MOST_TOKENS_AHEAD)
        if self.data.task == "addition":  # the other tasks have only so many held-out rows
            check_limit(
                "log.held_out_rows × data.context", self.log.held_out_rows * self.data.context, MOST_BATCH_TOKENS
            )

    @property
    def tokens_per_step(self) -> int:
        return self.train.batch * self.data.context

    @property
    def steps(self) -> int:
        """The number of optimizer steps, whether the budget was given in steps or in tokens."""
        return self.train.steps or -(-(self.train.tokens or 0) // self.tokens_per_step)

    @property
    def decay_start(self) -> int:
        """The number of steps that are made before the learning rate begins to fall."""
        return self.steps + 1 - math.ceil(max(1, self.optim.decay * self.steps))

    def check_starts_before_its_end(self, step: int) -> None:
        """Raise if a branch from this step would have nothing to train."""
        if step >= self.steps:
            raise UserError(
                f"The branch starts at step {step:,}, and its budget of {self.steps:,} steps includes its parent's. "
                "Raise train.steps or train.tokens, or give an earlier init.step."
            )

    def plugins(self) -> list[PluginRecord]:
        """Return the plugins that supply this run's mixers and control."""
        records = [*map(MIXERS.record, self.model.mixers), *map(CONTROLS.record, self.data.perturbation.split("+"))]
        return [record for record in records if record]

    def to_dict(self) -> dict[str, Any]:
        return {key: _plain(value) for key, value in vars(self).items() if key != "inherited"}


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a nested mapping with dotted keys: `{"model": {"arch": "gdn"}}` becomes `{"model.arch": "gdn"}`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, int | float | str | None) or not isinstance(value, Mapping):  # the first test is quicker
            flat[f"{prefix}{key}"] = value
        else:
            flat |= flatten(value, f"{prefix}{key}.")
    return flat


def base_of(config: Mapping[str, Any]) -> int:
    """Return the base in which a run's numbers are written. `config` may be nested or have dotted keys."""
    flat = flatten(config)
    return flat.get("data.addition.base", 10) if flat.get("data.task") == "addition" else 10


@cache
def is_operational(key: str) -> bool:
    """Return True if the key does not change the result, other than by rounding."""
    return key in OPERATIONAL or key.partition(".")[0] in OPERATIONAL


def _plain(value: Any) -> Any:
    """Return a section as a dict. This is `dataclasses.asdict` without its deep copies, which slow a large sweep."""
    if isinstance(value, int | float | str | None):
        return value
    if is_dataclass(value):
        return {name: _plain(item) for name, item in vars(value).items()}
    return list(value) if isinstance(value, list) else value


DEFAULTS = flatten(Config().to_dict())
