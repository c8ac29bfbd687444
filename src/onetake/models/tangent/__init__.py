"""Layers with their own forward-mode rules.

MeanFlow needs the network's derivative along one direction. Torch's generic rules multiply by
the weights' zero tangent, and fused attention has no rule at all. Each function here is the
ordinary fused call on a plain tensor, and a short closed form on a dual one, so a network is
written once for both.
"""

from onetake.models.tangent.rules import (
    Linear,
    add_constant,
    convolve,
    dual,
    linear,
    linear_map,
    multiply_add,
    normalise,
    silu,
    with_constant_tangents,
)
from onetake.models.tangent.softmax_attention import attention
