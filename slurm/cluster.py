"""The cluster file: what a sweep's jobs ask of SLURM. slurm/cluster.yaml is an example."""

import re
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from annotated_types import Interval

from ..errors import UserError
from ..experiment.config import Config
from ..experiment.parsing import parsed_dataclass, read_yaml

USUAL_FILE = Path("cluster.yaml")
EXAMPLE = Path(__file__).with_name("cluster.yaml")
# Flags of sbatch that numscope sets itself: for every job, and for training jobs.
RESERVED = "array clusters dependency error job-name nodes ntasks ntasks-per-gpu ntasks-per-node open-mode output wait"
RESERVED_FOR_TRAINING = "cpus-per-task no-requeue signal time"
TIME = r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})"
GRES = "--gres="
GPU_FLAGS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
GPU_OPTION = re.compile(r"--gpus|--(gres|tres-per-task)=(.*,)?(gres[:/])?gpu([:=,]|$)")


@dataclass(frozen=True)
class Allocation:
    """The hardware of one element of a job array, and how many runs it trains. `tasks` and `gpus` are per node."""

    nodes: int
    tasks: int
    gpus: int
    cpus: int
    pack: int
    command: str = "train"
    """`train`, or `baseline`, which runs where the jobs without a GPU do."""

    def __str__(self) -> str:
        return f"{self.nodes} node(s), each with {self.gpus} GPU(s) and {self.tasks} task(s) of {self.cpus} CPU(s)"


@dataclass(frozen=True)
class GpuRequest:
    """A request for GPUs, as the site spells it: `--gpus-per-node=h100:4` has a flag, a type and a count."""

    flag: str = "gres"
    type: str | None = None
    count: int = 1

    @classmethod
    def parse(cls, option: str) -> Self:
        flag, _, value = option.removeprefix("--").partition("=")
        form = r"gpu(?::([\w.+-]+?))??(?::([0-9]{1,9}))?" if flag == "gres" else r"(?:([\w.+-]+):)?([0-9]{1,9})"
        if flag not in GPU_FLAGS or not (match := re.fullmatch(form, value)):
            raise UserError(
                f"numscope cannot give each GPU of {option} a task. Ask for one type of GPU, with "
                "--gres=gpu:[TYPE:]N, --gpus=[TYPE:]N, --gpus-per-node=[TYPE:]N or --gpus-per-task=[TYPE:]1."
            )
        return cls(flag, match[1], int(match[2] or 1))

    def sized_for(self, allocation: Allocation) -> Self:
        """Return the request for the allocation's GPUs, in this spelling."""
        counts = {"gpus": allocation.gpus * allocation.nodes, "gpus-per-task": 1}
        return replace(self, count=counts.get(self.flag, allocation.gpus))

    def __str__(self) -> str:
        parts = ["gpu" if self.flag == "gres" else None, self.type, str(self.count)]
        return f"--{self.flag}={':'.join(filter(None, parts))}"


@dataclass(frozen=True)
class Cluster:
    """The settings of a cluster file. slurm/cluster.yaml explains each one."""

    partition: str | None = None
    account: str | None = None
    gpus: Annotated[int, Interval(ge=0, le=256)] | None = None
    gpu_type: str | None = None
    nodes: Annotated[int, Interval(ge=1, le=4096)] = 1
    cpus: Annotated[int, Interval(ge=1, le=1024)] = 8
    memory: str | None = None
    time: str = "24:00:00"
    warning: Annotated[int, Interval(ge=1, le=65_535)] = 300  # the limit is SLURM's own
    at_once: Annotated[int, Interval(ge=1, le=10**9)] | None = None
    pack: Annotated[int, Interval(ge=1, le=10**9)] = 1
    options: list[str] = field(default_factory=list)
    cpu_partition: str | None = None
    cpu_options: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    python: str = sys.executable

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if isinstance(value, str) and not (value and value.isprintable()):
                raise UserError(f"{key} takes one value on one line, not {value!r}.")
        if 2 * self.warning > (seconds := _seconds(self.time)):
            raise UserError(
                f"time ({self.time}) leaves too little before the warning, {self.warning} seconds from its end. "
                f"Raise time, or set warning to {seconds // 2} or less."
            )
        for option in self.options + self.cpu_options:
            if not (match := re.fullmatch(r"--([a-z-]+)(=.+)?", option)):
                raise UserError(f"Write the option {option!r} as --name or --name=value.")
            if match[1] in RESERVED.split() or (option in self.options and match[1] in RESERVED_FOR_TRAINING.split()):
                raise UserError(f"numscope sets --{match[1]} itself. Remove it from the options.")
        self._check_gpu_options()
        if self.pack > 1 and self.tasks_per_node * self.nodes > 1:
            raise UserError("pack is for small runs, on one device each. Set gpus to 1 or 0 and nodes to 1.")

    def _check_gpu_options(self) -> None:
        if not (asking := self._gpu_options):
            return
        if len(asking) > 1:
            raise UserError(f"{' and '.join(asking)} both ask for GPUs. Keep one.")
        request, usual = self.gpu_request, self.usual_allocation
        if request != request.sized_for(usual):
            raise UserError(
                f"{asking[0]} does not give one GPU to each of {usual.tasks} task(s) on {usual.nodes} node(s). "
                "Make gpus, nodes and the option agree."
            )
        if self.gpu_type not in (None, request.type):
            raise UserError(f"{asking[0]} and gpu_type ({self.gpu_type}) name different GPUs. Keep one type.")

    @classmethod
    def read(cls, path: Path) -> Self:
        given = read_yaml(path)
        try:
            if ":" in str(given.get("warning")) and re.fullmatch(TIME, str(given["warning"])):
                given["warning"] = _seconds(given["warning"])
            return parsed_dataclass(cls, given)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None

    @classmethod
    def find(cls, path: Path | None) -> Self | None:
        """Read the given file, or else ./cluster.yaml. Return None if there is neither."""
        return cls.read(path or USUAL_FILE) if path or USUAL_FILE.is_file() else None

    @property
    def _gpu_options(self) -> list[str]:
        return list(filter(GPU_OPTION.match, _split_gres(self.options)))

    @property
    def gpu_request(self) -> GpuRequest:
        """How to ask for GPUs: as one of the options does, or else with --gres."""
        request = next(map(GpuRequest.parse, self._gpu_options), GpuRequest())
        return replace(request, type=request.type or self.gpu_type)

    @property
    def gpus_per_node(self) -> int:
        """The value of `gpus`. If that is 0 or left out, an option that asks for GPUs gives the count."""
        if self.gpus or (self.gpus == 0 and not self._gpu_options):
            return self.gpus
        request = self.gpu_request
        return request.count // self.nodes if request.flag == "gpus" else request.count

    @property
    def tasks_per_node(self) -> int:
        return max(1, self.gpus_per_node)

    @property
    def usual_allocation(self) -> Allocation:
        """The allocation of a run whose config leaves the hardware to the cluster file."""
        return Allocation(self.nodes, self.tasks_per_node, self.gpus_per_node, self.cpus, self.pack)

    @property
    def baseline_allocation(self) -> Allocation:
        return Allocation(nodes=1, tasks=1, gpus=0, cpus=self.cpus, pack=1, command="baseline")

    def fit(self, config: Config, given: Collection[str] = ()) -> Config:
        """Return the config with the cluster's hardware wherever the run has not chosen its own.

        A count of 1 is the default, and counts as a choice only if its key is in `given`. On GPUs the config insists on
        CUDA and on the fused kernels, so that a faulty node fails instead of crawling for days.
        """
        devices, nodes = config.train.devices, config.train.nodes
        accelerator = config.train.accelerator
        if accelerator == "auto":
            accelerator = "cuda" if self.gpus_per_node else "cpu"
        unwatched = accelerator == "cuda" and config.train.kernels == "auto"  # nobody would read the warning
        train = replace(
            config.train,
            devices=devices if devices > 1 or "train.devices" in given else self.tasks_per_node,
            nodes=nodes if nodes > 1 or "train.nodes" in given else self.nodes,
            threads=config.train.threads or self.cpus,
            accelerator=accelerator,
            kernels="fused" if unwatched else config.train.kernels,
        )
        return replace(config, train=train)

    def allocation(self, fitted: Config) -> Allocation:
        """Return the allocation for a config from `fit`: a task for each rank, and a CPU for each thread."""
        train = fitted.train
        gpus = train.devices if train.accelerator == "cuda" else 0
        pack = self.pack if train.devices * train.nodes == 1 else 1
        return Allocation(train.nodes, train.devices, gpus, max(self.cpus, train.threads or 0), pack)

    def training_options(self, allocation: Allocation) -> list[str]:
        """Return `options` with exactly one request for the allocation's GPUs, or with none if it has none."""
        options = [option for option in _split_gres(self.options) if not GPU_OPTION.match(option)]
        if allocation.gpus:
            options.insert(0, str(self.gpu_request.sized_for(allocation)))
        return _join_gres(options)


def _split_gres(options: list[str]) -> list[str]:
    """Give each resource in a --gres an option of its own, since GPUs may be listed beside others."""
    resources = [item for option in options if option.startswith(GRES) for item in option.removeprefix(GRES).split(",")]
    return [GRES + item for item in resources] + [option for option in options if not option.startswith(GRES)]


def _join_gres(options: list[str]) -> list[str]:
    """List the resources of every --gres in one, since sbatch would keep only the last."""
    resources = [option.removeprefix(GRES) for option in options if option.startswith(GRES)]
    others = [option for option in options if not option.startswith(GRES)]
    return [GRES + ",".join(resources), *others] if resources else others


def _seconds(time: str) -> int:
    """Convert a SLURM time limit to seconds. Its forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (match := re.fullmatch(TIME, time)):
        raise UserError(f"time is written as 12:00:00 or 2-00:00:00, not {time!r}.")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
