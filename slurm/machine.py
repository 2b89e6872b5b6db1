"""How the runs of a local sweep share this machine."""

import os
from dataclasses import dataclass, replace
from typing import Self

from .. import host
from .planning import Work

BYTES_A_PROCESS = 1 << 30  # torch and the rest, before any model


@dataclass(frozen=True)
class Machine:
    at_once: int
    cores: int
    gpus: list[str]
    """As CUDA_VISIBLE_DEVICES names them; empty where no run uses one."""
    devices: int
    """The most that a run takes."""

    @classmethod
    def sharing(cls, works: list[Work], at_once: int | None) -> Self:
        """Unless told, as many runs at a time as the GPUs hold, or else the cores and the memory."""
        import torch

        from ..training.gpu import require_gpus, was_given_gpus

        cores = host.cores()
        may_use_gpus = any(work.config.train.accelerator != "cpu" for work in works)
        if may_use_gpus and was_given_gpus():  # its runs will not know that they are in a job
            require_gpus(1)
        count = torch.cuda.device_count() if may_use_gpus else 0
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
        devices = max(work.config.train.devices for work in works)
        if at_once is None and gpus:
            at_once = len(gpus) // devices
        elif at_once is None:
            a_rank = BYTES_A_PROCESS + host.BYTES_A_PARAMETER * max(work.size.parameters for work in works)
            threads = max(work.config.train.threads or 1 for work in works)
            at_once = min(cores // threads, host.memory() // a_rank) // devices
        return cls(max(1, min(at_once, len(works))), cores, gpus, devices)

    @property
    def threads(self) -> int:
        return max(1, self.cores // (self.at_once * self.devices))

    def fit(self, work: Work) -> Work:
        train = replace(work.config.train, threads=work.config.train.threads or self.threads)
        return replace(work, config=replace(work.config, train=train))

    def gpus_of(self, slot: int) -> str:
        """With more slots than the GPUs can hold, they share in turn."""
        first = slot % max(1, len(self.gpus) // self.devices) * self.devices
        return ",".join(self.gpus[first : first + self.devices])

    def __str__(self) -> str:
        return f"{self.at_once} at a time, on {f'{len(self.gpus)} GPU(s)' if self.gpus else f'{self.cores} core(s)'}."
