"""The checks of `numscope doctor`. Each returns a summary and its measurements, or raises with the cause."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..data.tasks import open_task
from ..errors import NumscopeError
from ..experiment.config import Config
from ..experiment.config_files import TIMED_CONFIGS, load_config
from ..experiment.environment import describe_environment
from ..experiment.run import Run
from ..models.checks import Selection, select
from ..models.language_model import LanguageModel
from ..training.devices import compute_dtype, driver_cuda_version, require_compiler, require_gpus
from ..training.set_up import explained_failures, first_micro_batch, halve_until_it_fits
from .counting import card_named
from .timing import default_device, ours, random_store, time_in_turn, warmed_up

ROUNDS = 3
RANKS_TIME_LIMIT = 200  # seconds for each of its two runs, so that a hang leaves no process behind the stage
TINY_RUN = {
    "train.steps": 3,
    "train.precision": "float32",
    "train.kernels": "plain",
    "train.compile": False,
    "wandb.mode": "disabled",
}

Finding = tuple[str, dict[str, Any]]


def node() -> Finding:
    """Check the driver, the card and the compiler. A machine without a driver is checked as a CPU."""
    details: dict[str, Any] = describe_environment() | {
        "device": "cpu",
        "driver_cuda": None,
        "torch_cuda": torch.version.cuda,
    }
    if driver := driver_cuda_version():
        require_gpus(1)
    if (device := default_device()).type == "cpu":
        return f"No GPU here, so this checks the CPU path, at laptop size, with torch {torch.__version__}.", details
    card = torch.cuda.get_device_properties(device)
    details |= {
        "device": card.name,
        "gpus": torch.cuda.device_count(),
        "memory_bytes": card.total_memory,
        "driver_cuda": driver and f"{driver[0]}.{driver[1]}",
        "compiler": require_compiler(),
    }
    summary = (
        f"{details['gpus']} × {card.name} with {card.total_memory / 2**30:.0f} GiB. The driver supports CUDA "
        f"{details['driver_cuda']}. torch {torch.__version__}, Triton {details['packages'].get('triton')}, "
        f"{details['compiler']}."
    )
    return summary, details


def ranks() -> Finding:
    """Train a tiny model on two devices and on one, as `numscope train` does, and compare the last gradients."""
    accelerator, norms = default_device().type, {}
    with tempfile.TemporaryDirectory() as folder:
        for devices in (2, 1):
            run = Run(Path(folder, str(devices)))
            keys = TINY_RUN | {"train.devices": devices, "train.accelerator": accelerator}
            command = [sys.executable, "-P", "-m", "numscope", "train", "laptop/modular-addition", f"--out={run.path}"]
            command += [f"--{key}={value}" for key, value in keys.items()]
            done = subprocess.run(command, capture_output=True, text=True, timeout=RANKS_TIME_LIMIT)
            if done.returncode:
                last_line = done.stderr.strip().rpartition("\n")[2]
                raise NumscopeError(f"A run on {devices} device(s) ended with status {done.returncode}. {last_line}")
            norms[devices] = run.rows[-1]["train/grad_norm"]
    backend = "NCCL" if accelerator == "cuda" else "gloo"
    if not math.isclose(norms[1], norms[2], rel_tol=1e-3):
        raise NumscopeError(f"Two ranks over {backend} give a gradient of norm {norms[2]}, and one rank {norms[1]}.")
    return f"Two ranks over {backend} give the gradient that one gives.", {"backend": backend, "grad_norms": norms}


def kernels(arch: str) -> Finding:
    """Check the fused kernel against its plain form at the paper's size, on whole rows and on segments."""
    device, found = default_device(), {}
    for layout, control in {"whole rows": "none", "segments": "isolate-8"}.items():
        with _config(device, arch, {"model.depth": 1, "data.perturbation": control}) as config:
            found[layout] = _selected(config, device)
    summary = "; ".join(
        f"on {layout}, {selection.in_use[name]} is {check.error:.1%} off float32 ({check.allowed:.1%} allowed)"
        for layout, selection in found.items()
        for name, check in selection.checks.items()
    )
    return f"{summary[:1].upper()}{summary[1:]}.", {layout: asdict(selection) for layout, selection in found.items()}


def speed(arch: str) -> Finding:
    """Time whole updates of the bundled config, set up as `numscope train` would."""
    device = default_device()
    on_gpu = device.type == "cuda"
    with _config(device, arch, {"train.kernels": "fused" if on_gpu else "auto"}) as config, explained_failures():
        contender = warmed_up(ours(config, TIMED_CONFIGS[device.type][1], device, compiled=on_gpu))
        (timing,) = time_in_turn([contender], ROUNDS, device)
    card = card_named(torch.cuda.get_device_name(device)) if on_gpu else None
    share = card and timing.flops / card.flops
    details = {
        "config": TIMED_CONFIGS[device.type][0],
        "tokens_per_second": timing.speed,
        "share_of_peak": share,
        "peak_bytes": timing.peak_bytes,
        "micro_batch": contender.micro_batch,
        "hours_for_10b_tokens": timing.hours_for_10b_tokens,
        **asdict(contender.selection),
    }
    summary = (
        f"{timing.speed:,.0f} tokens a second{f' ({share:.0%} of the peak)' if share else ''} in "
        f"{timing.peak_bytes / 2**30:.2f} GiB, {contender.micro_batch} rows at a time: "
        f"{timing.hours_for_10b_tokens:,.1f} hours for 10B tokens."
    )
    return summary, details


def _selected(config: Config, device: torch.device) -> Selection:
    with device:
        model = LanguageModel(config.model, 1, config.data.context)
    model.compute_dtype = compute_dtype(device)
    ids = torch.from_numpy(open_task(config.data, rows=config.train.batch, seed=0).batch(0).segments)
    return halve_until_it_fits(
        lambda rows: select(model, "fused", ids[:rows]), first_micro_batch(config, len(ids), device)
    )[0]


@contextmanager
def _config(device: torch.device, arch: str, keys: dict[str, Any]) -> Iterator[Config]:
    """Yield the bundled config for this device, on random text."""
    name, vocabulary = TIMED_CONFIGS[device.type]
    with tempfile.TemporaryDirectory() as folder:
        yield load_config([name], {"model.arch": arch, "data.store": random_store(Path(folder), vocabulary)} | keys)
