"""Freeze parts of a network, or swap them for others."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm  # the one base of 1-D, 2-D, 3-D and synchronised

from onetake.errors import ConfigError

Freezable = TypeVar("Freezable", bound=nn.Module | Tensor)


def freeze_module(m: Freezable) -> Freezable:
    """Turn gradients off and, for a module, eval mode on."""
    m.requires_grad_(False)
    if isinstance(m, nn.Module):
        m.eval()
    return m


def unfreeze_module(m: Freezable) -> Freezable:
    """Turn gradients and, for a module, training mode on. This also undoes `freeze_bn`."""
    m.requires_grad_(True)
    if isinstance(m, nn.Module):
        for norm in _batch_norms(m):
            vars(norm).pop("train", None)
        m.train()
    return m


def freeze_bn(m: nn.Module) -> nn.Module:
    """Hold every batch norm in eval mode, through later calls of `train()`. Affine weights still learn."""
    for norm in _batch_norms(m):
        # A partial, unlike a closure, follows the module through deepcopy and pickle.
        vars(norm)["train"] = partial(_stay_in_eval, norm)
        norm.eval()
    return m


def _batch_norms(m: nn.Module) -> list[_BatchNorm]:
    return [module for module in m.modules() if isinstance(module, _BatchNorm)]


def _stay_in_eval(norm: nn.Module, mode: bool = True) -> nn.Module:
    return nn.Module.train(norm, False)


def replace_submodules(
    root: nn.Module, predicate: Callable[[nn.Module], bool], func: Callable[[nn.Module], nn.Module]
) -> nn.Module:
    """Replace each match by `func(match)`, in place and innermost first. Returns the root or its replacement.

    A module used twice is replaced once and stays shared. What `func` returns is not searched again.
    """
    results: dict[nn.Module, nn.Module] = {}

    def visit(module: nn.Module) -> nn.Module:
        if module not in results:
            matches = predicate(module)
            # named_children() would skip a child's second name.
            for name, child in list(module._modules.items()):
                if child is not None and visit(child) is not child:
                    setattr(module, name, results[child])
            results[module] = func(module) if matches else module
        return results[module]

    return visit(root)


def bn_to_gn(m: nn.Module, group_ratio: int = 16, device: torch.device | str | None = None) -> nn.Module:
    """Turn batch norm into group norm, keeping its affine weights. They move only if `device` is given.

    The group count is the largest divisor of the width up to width // group_ratio, and at least 1.
    """
    if group_ratio < 1:
        raise ConfigError(f"group_ratio is the channels per group and must be 1 or more, not {group_ratio}.")

    def convert(norm: nn.Module) -> nn.Module:
        assert isinstance(norm, _BatchNorm)
        width = norm.num_features
        groups = next(count for count in range(max(width // group_ratio, 1), 0, -1) if width % count == 0)
        result = nn.GroupNorm(groups, width, eps=norm.eps, affine=norm.affine)
        # The same Parameter objects, so an optimizer that holds them goes on working.
        result.weight, result.bias = norm.weight, norm.bias
        return result.to(device=device).train(norm.training)

    return replace_submodules(m, lambda module: isinstance(module, _BatchNorm), convert)
