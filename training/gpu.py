"""Whether this node's GPUs can train, and if not, what is at fault: the wheel, the driver or the C compiler."""

import ctypes
import os
import shutil
import subprocess
import sysconfig
import warnings

import torch

from ..errors import UserError, in_a_line

OLDEST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version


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


def require_kernels_for(device: torch.device) -> None:
    """Raise unless this build of torch has code for the card."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise UserError(f"{device} cannot be used ({in_a_line(error)}).") from error
        raise UserError(
            f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)}, only for "
            f"{', '.join(torch.cuda.get_arch_list())}. Install a build of torch that supports this card."
        ) from error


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
