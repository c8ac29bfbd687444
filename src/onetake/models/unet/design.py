"""What the U-Net's blocks share: the rules they are built by, and what conditions a pass."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

GROUPS = 32
MIN_GROUP_WIDTH = 4


@dataclass(frozen=True)
class Design:
    step_width: int
    imported: bool  # true for EchoLVFM's network

    def groups(self, width: int) -> int:
        # A norm over a single channel would erase the step embedding that is added just before it.
        return GROUPS if self.imported else math.gcd(GROUPS, width // MIN_GROUP_WIDTH)


class Conditioning(NamedTuple):
    step: Tensor  # (B, step_width), in fp32 and already through its activation
    context: Tensor | None  # (B, 1): the one token that an imported network attends to
    valid: Tensor | None  # (B, T); None if no frame is masked
