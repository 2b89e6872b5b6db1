"""The checks of `numscope doctor`. Each returns a summary and its measurements, or raises with the cause."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..data.tasks import open_task
from ..experiment.config import Config
from ..experiment.config_files import load_config
from ..experiment.environment import describe_environment
from ..models.language_model import LanguageModel
from ..models.selection import Selection, select
from ..training.gpu import driver_cuda_version, require_compiler, require_gpus
from ..training.hardware import compute_dtype
from ..training.micro_batch import first_micro_batch, halve_until_it_fits
from ..training.set_up import explained_failures
from .cards import card_named
from .contenders import SIZES, default_device, ours, random_store
from .timing import hours_for_10b_tokens, time_in_turn, warmed_up

ROUNDS = 3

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
        contender = warmed_up(ours(config, SIZES[device.type][1], device, compiled=on_gpu))
        (timing,) = time_in_turn([contender], ROUNDS, device)
    assert isinstance(contender.model, LanguageModel)
    card = card_named(torch.cuda.get_device_name(device)) if on_gpu else None
    share = card and timing.speed * contender.model.flops_per_token(config.data.context) / card.flops
    details = {
        "config": SIZES[device.type][0],
        "tokens_per_second": timing.speed,
        "share_of_peak": share,
        "peak_bytes": timing.peak_bytes,
        "micro_batch": contender.micro_batch,
        "hours_for_10b_tokens": hours_for_10b_tokens(timing.speed),
        **asdict(contender.selection),
    }
    summary = (
        f"{timing.speed:,.0f} tokens a second{f' ({share:.0%} of the peak)' if share else ''} in "
        f"{timing.peak_bytes / 2**30:.2f} GiB, {contender.micro_batch} rows at a time: "
        f"{details['hours_for_10b_tokens']:,.1f} hours for 10B tokens."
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
    name, vocabulary = SIZES[device.type]
    with tempfile.TemporaryDirectory() as folder:
        yield load_config([name], {"model.arch": arch, "data.store": random_store(Path(folder), vocabulary)} | keys)
