"""The processes of a run, one for each device: who starts them, what they exchange, and how a failure ends them all.

Lightning Fabric starts the ranks and wraps the model in DDP. A run on one device needs neither, and is spared the
seconds that Lightning takes to import.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import pickle
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..core.signals import Stopped
from ..data.batch import Batch, share_of
from ..errors import Diverged, NumscopeError, UserError, in_a_line
from ..experiment.config import TrainConfig
from ..models.language_model import LanguageModel
from .devices import open_gpu, uses_gpus
from .set_up import as_tensors

if TYPE_CHECKING:
    from lightning.fabric import Fabric

COLLECTIVE_TIMEOUT = timedelta(minutes=15)
FIRST_RANK_TIMEOUT = timedelta(hours=12)
WATCH_SECONDS = 0.5
FIRST_RANK_PID = "NUMSCOPE_FIRST_RANK_PID"  # tells the ranks that we start from processes in a shell with LOCAL_RANK
LAUNCH_VARIABLES = ("LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
FAILURE, ENDED = "failure", "ended"  # keys of the process group's store

Launcher = Literal["torchrun", "srun", "first rank"]
T = TypeVar("T")

_waits = itertools.count()


def launcher() -> Launcher | None:
    """Return what started this process as one of several ranks, or None if nothing did."""
    if os.environ.get(FIRST_RANK_PID) == str(os.getppid()):
        return "first rank"
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return "torchrun"
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PROCID" in os.environ and not _in_srun_shell():
        return "srun"
    return None


def _in_srun_shell() -> bool:
    """Return True in the shell of `srun --pty bash`, whose other tasks do not run the commands typed into it."""
    task = os.environ.get("SLURM_TASK_PID", str(os.getpid()))
    return task != str(os.getpid()) and Path(f"/proc/{task}/fd/0").resolve().is_relative_to("/dev/pts")


def own_rank() -> int:
    """Return this process's rank among all nodes."""
    variables = {"torchrun": "RANK", "srun": "SLURM_PROCID", "first rank": "LOCAL_RANK"}
    return int(os.environ[variables[started_by]]) if (started_by := launcher()) else 0


@dataclass(frozen=True)
class Ranks:
    """This process's place among a run's ranks. Every rank must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    count: int = 1
    fabric: Fabric | None = None

    @classmethod
    def of(cls, config: TrainConfig) -> Self:
        """Choose this rank's device, and start nothing yet. Raise if the ranks or the GPUs cannot be had."""
        count, started_by = config.devices * config.nodes, launcher()
        _check_launch(config, started_by)
        local_rank = int(os.environ["SLURM_LOCALID" if started_by == "srun" else "LOCAL_RANK"]) if started_by else 0
        if not uses_gpus(config.accelerator):
            device = torch.device("cpu")
        elif started_by == "srun" and torch.cuda.device_count() == 1:  # as --gpus-per-task shows each task its own
            device = open_gpu(0)
        else:
            device = open_gpu(local_rank, of=config.devices)
        return cls(device, own_rank(), count, _fabric(config, device, started_by)) if count > 1 else cls(device)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @contextlib.contextmanager
    def launched(self, on_failure: Callable[[NumscopeError], object]) -> Iterator[None]:
        """Start or join the other ranks for a block. If it fails on any rank, they all end within seconds.

        Only the first rank reports a failure, since a launcher kills every rank as soon as one exits with an error.
        If another rank failed, the first may be stuck in a collective. So a thread of it calls `on_failure`, prints the
        cause and exits.
        """
        if self.fabric is None:
            yield
            return
        self.fabric.launch()
        # The watcher gets a client of its own, since one serves a single thread at a time.
        store, done = _store().clone(), threading.Event()  # type: ignore[attr-defined]
        watcher = threading.Thread(target=self._watch, args=(store, done, on_failure), name="watcher", daemon=True)
        watcher.start()
        try:
            yield
        except (Stopped, Diverged):  # all ranks raise these at the same step
            if self.is_first:
                raise
        except BaseException as error:
            done.set()
            _end_the_others() if self.is_first else self._hand_over(error)
            raise
        finally:
            done.set()
            watcher.join()

    def _watch(self, store: dist.Store, done: threading.Event, on_failure: Callable[[NumscopeError], object]) -> None:
        """Exit when another rank has failed, if this is the first rank, or else when the first rank has ended."""
        with contextlib.suppress(dist.DistError):  # the store is gone, and so is the first rank
            while not store.check([FAILURE if self.is_first else ENDED]):
                if done.wait(WATCH_SECONDS):
                    return
        if not self.is_first:
            os._exit(0)
        if not done.is_set():
            error = pickle.loads(store.get(FAILURE))
            try:
                print(f"\nnumscope: {error}", file=sys.stderr, flush=True)
                on_failure(error)
                store.set(ENDED, "")
            finally:
                os._exit(error.exit_status)

    def _hand_over(self, error: BaseException) -> NoReturn:
        """Tell the first rank why this one failed, and exit once it has ended."""
        kind, cause = (type(error), error) if isinstance(error, NumscopeError) else (NumscopeError, in_a_line(error))
        with contextlib.suppress(dist.DistError):
            store = _store()
            if not (store.check([ENDED]) or isinstance(error, NumscopeError | KeyboardInterrupt)):
                traceback.print_exception(error)
            store.compare_set(FAILURE, "", pickle.dumps(kind(f"Rank {self.rank} failed: {cause}")))  # type: ignore[arg-type]
            store.wait([ENDED], COLLECTIVE_TIMEOUT)
        os._exit(0)  # at a normal exit, NCCL would wait for the other ranks

    def share(self, rows: int) -> slice:
        """Return this rank's rows of a batch."""
        return share_of(rows, self.rank, self.count)

    def replicate(self, model: LanguageModel) -> Callable[[Batch], Tensor]:
        """Return the model's summed loss, under DDP. Load its weights first: DDP reads them on a stream of its own."""
        return self.fabric.setup_module(_Loss(model), move_to_device=False) if self.fabric else _Loss(model)

    def exchanging(self, replica: Any, exchange: bool) -> AbstractContextManager[object]:
        """Within this block, a pass through the `replica` adds up the ranks' gradients only if `exchange` is true."""
        return self.fabric.no_backward_sync(replica, not exchange) if self.fabric else contextlib.nullcontext()

    def backward(self, loss: Tensor, exchange: bool) -> None:
        """Add the gradient of this rank's loss, within `exchanging`."""
        if self.fabric is None:
            loss.backward()
            return
        try:
            self.fabric.backward(loss * self.count)  # DDP takes the ranks' mean, and we want their sum
        except torch.OutOfMemoryError as error:
            if exchange:  # a part has been sent already, so this rank cannot repeat the step alone
                raise NumscopeError(
                    "The GPU ran out of memory while the ranks exchanged gradients. "
                    "Resume with a lower --train.micro_batch, which does not change the result."
                ) from error
            raise

    def gather(self, values: Sequence[Tensor | float]) -> Tensor:
        """Return every rank's scalars as a [ranks, values] tensor on the host, which waits for the device once."""
        on_device = partial(torch.full, (), dtype=torch.float64, device=self.device)  # a copy would wait too
        gathered = torch.zeros(self.count, len(values), dtype=torch.float64, device=self.device)
        gathered[self.rank] = torch.stack([v.double() if isinstance(v, Tensor) else on_device(v) for v in values])
        return self._summed(gathered).cpu()

    def total(self, own: np.ndarray) -> np.ndarray:
        """Return the sum over the ranks of an array on the host."""
        return self._summed(torch.tensor(own, device=self.device)).cpu().numpy() if self.fabric else own

    def _summed(self, tensor: Tensor) -> Tensor:
        if self.fabric:
            dist.all_reduce(tensor)  # Fabric's own would make the host wait at a barrier first
        return tensor

    def broadcast(self, value: T) -> T:
        """Return the first rank's value."""
        return self.fabric.broadcast(value) if self.fabric else value

    def barrier(self) -> None:
        if self.fabric:
            self.fabric.barrier()

    def wait_for_first(self) -> None:
        """Wait for the first rank, for longer than a barrier would, unless it has failed."""
        if self.fabric and dist.is_initialized():
            key = f"wait {next(_waits)}"
            with contextlib.suppress(dist.DistNetworkError):  # it has exited already
                _store().set(key, "") if self.is_first else _store().wait([key], FIRST_RANK_TIMEOUT)


ALONE = Ranks(torch.device("cpu"))


class _Loss(nn.Module):
    """A model whose forward pass is its summed loss, as DDP needs. DDP leaves a Batch on the host, where we want it."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> Tensor:
        return self.model.loss(*as_tensors(batch))


def _check_launch(config: TrainConfig, started_by: Launcher | None) -> None:
    """Raise unless the launcher has started the ranks that the config asks for, or this process can start them."""
    if started_by in ("torchrun", "srun"):
        in_all, per_node, flag = {
            "torchrun": ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "--nproc-per-node"),
            "srun": ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE", "--ntasks-per-node"),
        }[started_by]
        for name, size in {in_all: config.devices * config.nodes, per_node: config.devices}.items():
            if (found := os.environ.get(name, "not set")) != str(size):
                raise UserError(
                    f"{started_by} started this process, and {name} is {found}, not {size}. For train.devices "
                    f"{config.devices} and train.nodes {config.nodes}, give it {flag}={config.devices} on each node."
                )
    elif config.nodes > 1:
        raise UserError(f"train.nodes is {config.nodes}: start the run with srun or torchrun, a task for each device.")
    elif config.devices > 1 and hasattr(sys, "ps1"):
        raise UserError(f"train.devices is {config.devices}, and a notebook cannot start ranks. Use `numscope train`.")


def _fabric(config: TrainConfig, device: torch.device, started_by: Launcher | None) -> Fabric:
    """Return a Fabric that joins the launcher's ranks, or else starts its own by running this program again."""
    from lightning.fabric import Fabric
    from lightning.fabric.plugins import environments
    from lightning.fabric.strategies import DDPStrategy

    for name in ("lightning.fabric", "lightning.pytorch.utilities.rank_zero"):  # Fabric logs through both
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")  # advice on parts of it that we do not use
    if started_by is None and not dist.is_initialized():
        for name in LAUNCH_VARIABLES:  # a container or an earlier launch has left them
            os.environ.pop(name, None)
        os.environ[FIRST_RANK_PID] = str(os.getpid())
    cluster = {"torchrun": environments.TorchElasticEnvironment, "srun": environments.SLURMEnvironment}
    strategy = DDPStrategy(
        parallel_devices=[device] * config.devices,  # each rank looks at its own entry alone
        timeout=COLLECTIVE_TIMEOUT,
        gradient_as_bucket_view=True,
    )
    environment = cluster.get(started_by or "", environments.LightningEnvironment)()
    return Fabric(accelerator=device.type, strategy=strategy, devices=1, num_nodes=config.nodes, plugins=[environment])


def _store() -> dist.Store:
    assert dist.group.WORLD is not None
    return dist.group.WORLD.get_group_store()


def _end_the_others() -> None:
    """Tell the other ranks to exit, and drop the process group, which NCCL would otherwise wait to close at exit."""
    with contextlib.suppress(dist.DistError):
        _store().set(ENDED, "")
    dist.distributed_c10d._abort_process_group()
