"""What the U-Net's blocks share: the rules they are built by, and what conditions a pass."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

MAX_GROUPS = 32


@dataclass(frozen=True)
class Design:
    step_width: int
    width_unit: int = 4  # widths are multiples of it

    def groups(self, width: int) -> int:
        # A norm over a single channel would erase the step embedding that is added just before it.
        return math.gcd(MAX_GROUPS, width // self.width_unit)

    def cross_attention(self, width: int) -> dict[str, nn.Module]:
        """Further modules of each transformer layer. `attn2` among them is given the context."""
        return {}


class Conditioning(NamedTuple):
    step: Tensor  # (B, step_width), in fp32 and already through its activation
    context: Tensor | None  # for `Design.cross_attention`
    valid: Tensor | None  # (B, T); None if no frame is masked
