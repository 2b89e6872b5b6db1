"""Whether this node's devices can train, and if not, what is at fault: the wheel, driver, compiler or memory."""

import ctypes
import os
import platform
import shutil
import subprocess
import sysconfig
import warnings
from pathlib import Path

import torch
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from ..core import host
from ..errors import UserError, in_a_line

OLDEST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version
BYTES_PER_RANK = 300 << 20  # at least, for torch and the rest


def was_given_gpus() -> bool:
    """Return True if this process runs in a SLURM job that holds GPUs."""
    return any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))


def uses_gpus(accelerator: str) -> bool:
    """Return True if this train.accelerator means GPUs. A job that holds GPUs must use them or fail."""
    return accelerator == "cuda" or (accelerator == "auto" and (was_given_gpus() or torch.cuda.is_available()))


def driver_cuda_version() -> tuple[int, int] | None:
    """Return the newest CUDA that the node's driver supports, or None if there is no driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def require_gpus(devices: int) -> None:
    """Raise, with the cause, unless torch can use this many GPUs."""
    if cause := _why_cuda_does_not_start():
        raise UserError(f"No GPU can be used: {cause}. To train on CPUs instead, set train.accelerator to cpu.")
    if (gpus := torch.cuda.device_count()) < devices:
        raise UserError(f"train.devices asks for {devices} GPU(s), and torch sees {gpus} on this node.")


def open_gpu(index: int = 0, of: int = 1) -> torch.device:
    """Make this GPU the current one. Raise unless the node has `of` GPUs, and torch has code for the card."""
    require_gpus(of)
    cache_kernels_on_the_node()
    torch.cuda.set_device(device := torch.device("cuda", index))
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise UserError(f"{device} cannot be used ({in_a_line(error)}).") from error
        raise UserError(
            f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)}, only for "
            f"{', '.join(torch.cuda.get_arch_list())}. Install a build of torch that supports this card."
        ) from error
    return device


def compute_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Return the type of the matrix products on this device, for a value of train.precision."""
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if precision == "bfloat16" or (precision == "auto" and has_bfloat16) else torch.float32


def require_memory(device: torch.device, parameters: int, ranks_per_node: int) -> None:
    """Raise if the weights, the gradients and the optimizer state exceed the device's memory."""
    on_gpu = device.type == "cuda"
    memory = torch.cuda.get_device_properties(device).total_memory if on_gpu else host.memory_per_process()
    if (needed := parameters * host.BYTES_A_PARAMETER) > memory:
        raise UserError(
            f"{parameters:,} parameters take {needed / 1e9:,.0f} GB to train, and {device} has "
            f"{memory / 1e9:.0f} GB for this process. Lower model.width or model.depth."
        )
    if not on_gpu and (total := ranks_per_node * (needed + BYTES_PER_RANK)) > host.memory():
        raise UserError(
            f"{ranks_per_node} processes take over {total / 1e9:,.0f} GB, and this machine or job has "
            f"{host.memory() / 1e9:.0f} GB. Lower train.devices."
        )


def cache_kernels_on_the_node() -> None:
    """Give inductor and Triton a temporary folder that no other node uses, unless the user has named one.

    Triton's default is in the home folder and has no lock, so ranks that compile together on NFS break each other.
    """
    default = default_cache_dir()  # which torch writes into the variable when it is imported
    if os.environ.get("TORCHINDUCTOR_CACHE_DIR", default) == default:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(default, platform.node()))
    if "TRITON_HOME" not in os.environ:
        os.environ.setdefault("TRITON_CACHE_DIR", str(Path(default, platform.node(), "triton")))


def require_compiler() -> str:
    """Return the C compiler with which Triton builds its launchers. Raise if it is missing, or Python's headers are."""
    remedy = "or set train.compile to false and train.kernels to plain"
    named = os.environ.get("CC")
    compiler = shutil.which(named) if named else shutil.which("gcc") or shutil.which("clang")
    if compiler is None:
        missing = f"CC names {named}, which is not there" if named else "this node has neither gcc nor clang"
        raise UserError(f"Triton needs a C compiler, and {missing}. Load or install one, {remedy}.")
    command = [compiler, "-fsyntax-only", "-I", sysconfig.get_path("include"), "-x", "c", "-"]
    done = subprocess.run(command, input="#include <Python.h>\n", capture_output=True, text=True)
    if done.returncode:
        said = done.stderr.strip().partition("\n")[0] or f"exit status {done.returncode}"
        raise UserError(
            f"Triton needs a C compiler and Python's headers, and {compiler} fails on Python.h ({said}). "
            f"Install what is missing, such as python3-dev, {remedy}."
        )
    return compiler


def _why_cuda_does_not_start() -> str | None:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a wheel for CPUs alone. Install its build for CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except RuntimeError as error:
        needed, driver = int((torch.version.cuda or "0").partition(".")[0]), driver_cuda_version()
        if driver is None:
            return "this node has no NVIDIA driver (libcuda.so.1), or its container was started without it"
        if driver[0] < needed:
            return (
                f"the NVIDIA driver supports CUDA {driver[0]}.{driver[1]}, and torch {torch.__version__} needs CUDA "
                f"{needed} (driver {OLDEST_DRIVERS.get(needed, 'of that generation')} or later). "
                f"Upgrade the driver, or install torch's build for CUDA {driver[0]}"
            )
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return in_a_line(error).rstrip(".") + ("" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})")
    return None
