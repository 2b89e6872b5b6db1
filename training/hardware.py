"""The devices that a run gets, and the Lightning trainer that drives them."""

import logging
import os
import sys
import warnings
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only

from .. import host
from ..errors import UserError
from ..experiment.config import TrainConfig
from .gpu import require_gpus, require_kernels_for, uses_gpus

COLLECTIVE_TIMEOUT = timedelta(minutes=15)
FIRST_RANK_TIMEOUT = timedelta(hours=12)
BYTES_A_RANK = 300 << 20  # at least, for torch and the rest


@dataclass(frozen=True)
class Hardware:
    """This rank's device, the type of its matrix products, and its Lightning trainer."""

    trainer: Trainer
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def from_config(cls, config: TrainConfig, folder: Path) -> Self:
        """Choose this rank's device and make its trainer. Raise if the GPUs asked for cannot be used."""
        on_gpu = uses_gpus(config.accelerator)
        if on_gpu:
            require_gpus(config.devices)
        if config.threads:
            torch.set_num_threads(config.threads)
        trainer = _trainer(config, "cuda" if on_gpu else "cpu", folder)
        device = trainer.strategy.root_device
        if on_gpu:
            torch.cuda.set_device(device)
            require_kernels_for(device)
        return cls(trainer, device, compute_dtype(device, config.precision))

    def require_room(self, parameters: int) -> None:
        """Raise if the weights, the gradients and the optimizer state exceed the device's memory."""
        on_gpu = self.device.type == "cuda"
        memory = torch.cuda.get_device_properties(self.device).total_memory if on_gpu else host.memory()
        if (needed := parameters * host.BYTES_A_PARAMETER) > memory:
            raise UserError(
                f"{parameters:,} parameters take {needed / 1e9:,.0f} GB to train, and {self.device} has "
                f"{memory / 1e9:.0f} GB. Lower model.width or model.depth."
            )
        if not on_gpu and (processes := self.trainer.num_devices) * (needed + BYTES_A_RANK) > memory:
            raise UserError(
                f"{processes} processes take over {processes * (needed + BYTES_A_RANK) / 1e9:,.0f} GB, and this "
                f"machine has {memory / 1e9:.0f} GB. Lower train.devices."
            )

    def describe(self) -> dict[str, Any]:
        """Return the device, the number of ranks and the precision, as run.json stores them."""
        return {
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            "ranks": self.trainer.world_size,
            "precision": str(self.dtype).removeprefix("torch."),
        }


def is_first_rank() -> bool:
    """Return True unless training has made this process one of the other ranks."""
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def compute_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Return the type of the matrix products on this device, for a value of train.precision."""
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if precision == "bfloat16" or (precision == "auto" and has_bfloat16) else torch.float32


def wait_for_first_rank(name: str) -> None:
    """Make every rank wait for the first, under a name that is used only once.

    This waits on the process group's store, since a barrier would time out after COLLECTIVE_TIMEOUT.
    """
    if not (torch.distributed.is_initialized() and (group := torch.distributed.group.WORLD)):
        return
    if group.rank() == 0:
        group.get_group_store().set(name, "done")
    else:
        group.get_group_store().wait([name], FIRST_RANK_TIMEOUT)


def _trainer(config: TrainConfig, accelerator: str, folder: Path) -> Trainer:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")  # advice on parts of it that we do not use
    many, launcher = config.devices * config.nodes > 1, _launcher(config)
    trainer = Trainer(
        accelerator=accelerator,
        devices=config.devices,
        num_nodes=config.nodes,
        strategy=DDPStrategy(timeout=COLLECTIVE_TIMEOUT, gradient_as_bucket_view=True) if many else "auto",
        plugins=[launcher],
        default_root_dir=folder,
        max_epochs=1,
        use_distributed_sampler=False,
        barebones=True,  # the logging, progress and checkpoints are ours
    )
    # Lightning's SIGTERM handler talks to the other ranks in mid-step, saves nothing and exits with 0.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    # The rest of its teardown would copy the weights and the optimizers' state to the host, after we have saved them.
    trainer.strategy.teardown = launcher.teardown  # type: ignore[method-assign]
    return trainer


def _launcher(config: TrainConfig) -> ClusterEnvironment:
    """Return the Lightning environment of whatever starts the ranks: torchrun, srun, or Lightning itself."""
    ranks = config.devices * config.nodes
    environment: ClusterEnvironment
    if TorchElasticEnvironment.detect():
        name, environment = "torchrun", TorchElasticEnvironment()
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PROCID" in os.environ:
        name, environment = "srun", SLURMEnvironment(auto_requeue=False)
    elif config.nodes > 1:
        raise UserError(
            f"train.nodes is {config.nodes}: start the run with srun or torchrun, one task for each device."
        )
    elif ranks > 1 and hasattr(sys, "ps1"):
        raise UserError(f"train.devices is {ranks}, and a notebook cannot start several ranks. Use `numscope train`.")
    else:
        return LightningEnvironment()
    if environment.world_size() != ranks:
        raise UserError(f"{name} started {environment.world_size()} ranks, but train.devices × train.nodes is {ranks}.")
    return environment
