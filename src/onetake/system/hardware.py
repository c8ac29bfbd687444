"""What this machine offers: devices, bf16 and memory."""

import logging
import os
import platform
import shutil
import subprocess
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any

import psutil
import torch

from onetake.errors import ConfigError
from onetake.system.processors import cores

logger = logging.getLogger(__name__)

_TORCH = version("torch").partition("+")[0]
# The build for CUDA 12.6 is the last with kernels for V100, P100 and GTX 10xx, and takes older drivers.
OTHER_BUILD = (
    f"Install the build for your GPU: `pip install --force-reinstall torch=={_TORCH} "
    "--index-url https://download.pytorch.org/whl/cu126`, or with cu130 for a GPU from 2025 or later."
)


def pick_device(name: str | torch.device) -> torch.device:
    """`auto` is the accelerator if it works. One that is present and unusable is named, with its cure."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        if problem := _failure_on(accelerator) if accelerator else _unseen_gpu():
            logger.warning("%s The CPU is used instead, and --device cpu silences this.", problem)
        return accelerator if accelerator and not problem else torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ConfigError(f"'{name}' is no device. Give auto, cpu, cuda, cuda:1 or mps.") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if (
        not accelerator
        or accelerator.type != device.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        cure = (device.type == "cuda" and not accelerator and _unseen_gpu()) or "Try --device auto."
        raise ConfigError(f"This machine has no device '{name}' that torch can use. {cure}")
    if problem := _failure_on(device):
        raise ConfigError(problem)
    return device


def _failure_on(device: torch.device) -> str | None:
    """torch lists a GPU also if it has no kernel for it, so only running one tells."""
    if device.index is None and "LOCAL_RANK" in os.environ:  # or every process would take memory on the first
        device = torch.device(device.type, int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count())
    try:
        torch.ones(2, device=device).sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if is_out_of_memory(error) or device.type != "cuda":
            return f"torch cannot compute on {device.type}: {cause}."
        return f"torch cannot compute on the {torch.cuda.get_device_name(device)}: {cause}. {OTHER_BUILD}"
    return None


def _unseen_gpu() -> str | None:
    """An NVIDIA GPU that its driver lists, and torch does not."""
    if "CUDA_VISIBLE_DEVICES" in os.environ or not (tool := shutil.which("nvidia-smi")):
        return None
    query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    if listed.returncode or not listed.stdout.strip():
        return None
    gpu, _, driver = listed.stdout.splitlines()[0].rpartition(", ")
    build = f"needs a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
    return f"There is a GPU ({gpu}, driver {driver}), but this torch {build}. {OTHER_BUILD}"


def environment(device: torch.device) -> dict[str, str]:
    """What a result may depend on. It names no user and no host."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return {
        **{package: version(package) for package in ("onetake", "torch", "diffusers", "numpy", "av")},
        "python": platform.python_version(),
        "system": platform.platform(),
        "processor": f"{cores()} x {platform.machine()}, {torch.backends.cpu.get_cpu_capability()}",
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "device": name,
    }


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device)[0] >= 8  # Ampere or later
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Emulated bf16 is many times slower than fp32, so it is never used."""
    if precision == "fp32":
        return torch.float32
    if has_native_bf16(device):
        return torch.bfloat16
    if precision == "bf16":
        logger.warning("This %s has no native bf16, so the work is done in fp32.", device.type)
    return torch.float32


def allow_tf32(allowed: bool) -> None:
    """TF32 rounds as fp16 does. Where fp32 was asked for it must be off: Muon is unstable in it."""
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    torch.backends.cudnn.allow_tf32 = allowed


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    # Weights cached under no_grad, as in the MeanFlow target, would silently get no gradient.
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)


def check_fits(size: float, what: str, cure: str) -> None:
    """Refuse before allocating `size` bytes that the machine does not have."""
    total = psutil.virtual_memory().total
    if size > total:
        raise ConfigError(
            f"{what} needs {size / 2**30:,.0f} GiB, and this machine has {total / 2**30:.0f}. {cure}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(
        words in str(error) for words in ("can't allocate memory", "out of memory", "not enough memory")
    )
