"""What this machine offers: devices, bf16 and memory."""

import logging
from contextlib import AbstractContextManager
from typing import Any

import psutil
import torch

from onetake.errors import ConfigError

logger = logging.getLogger(__name__)


def pick_device(name: str | torch.device) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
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
        raise ConfigError(f"This machine has no device '{name}' that torch can use. Try --device auto.")
    return device


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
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
