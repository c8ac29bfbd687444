"""Matrix products by oneDNN. Torch gives them to MKL, which leaves AVX-512 unused on AMD processors."""

import torch
import torch.nn.functional as F
from torch import Tensor

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
IS_INTEL = "Intel" in str(torch.cpu.get_capabilities().get("cpu_name"))
MIN_MULTIPLICATIONS = 2**22  # below this, calling oneDNN costs more than it saves


def onednn_is_faster(x: Tensor) -> bool:
    is_usable = HAS_ONEDNN and x.is_cpu and not torch.compiler.is_compiling()
    return is_usable and not IS_INTEL and bool(torch.backends.mkldnn.enabled)


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """x weight' + bias, and `then` "sigmoid" of it before it is rounded. Records no gradient."""
    if not weight.T.is_contiguous():
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], "none")


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. In bf16 that reaches oneDNN by itself."""
    suits = x.dtype == torch.float32 and not torch.is_grad_enabled() and onednn_is_faster(x)
    is_large = suits and x.numel() * len(weight) >= MIN_MULTIPLICATIONS
    return onednn_product(x, weight, bias) if is_large else F.linear(x, weight, bias)
