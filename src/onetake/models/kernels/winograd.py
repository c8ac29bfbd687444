"""3x3 convolutions of (N, H, W, C) with a quarter of the multiplications (Lavin and Gray 2016).

A 4x4 tile of the result is a polynomial product, so it follows from 36 pointwise products:
    y = A [(G w) * (B d)]
where d is the 6x6 patch under the tile, and A, G and B are fixed matrices. Summed over channels, the
pointwise products become 36 matrix products. In fp32 the relative error is about 1e-6.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from onetake.models.kernels.products import mkl_is_slow

TILE, PATCH = 4, 6
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # and infinity. They round less than 0, ±1, ±2
MIN_WIDTH, MIN_TILES = 128, 128  # below these the transforms cost more than they save
TILES_PER_BLOCK = 256


def _evaluation(coefficients: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points, along both axes of a square."""
    along_one = np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])
    return np.kron(along_one, along_one)


A, G, B = (
    torch.from_numpy(matrix).float().contiguous()
    for matrix in (_evaluation(TILE).T, _evaluation(3), np.linalg.inv(_evaluation(PATCH)).T)
)


def suits(x: Tensor, weight: Tensor) -> bool:
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and not (torch.compiler.is_compiling() or mkl_is_slow())
        and weight.shape[2:] == (3, 3)
        and min(weight.shape[:2]) >= MIN_WIDTH
        and min(x.shape[1:3]) >= TILE
        and x.shape[:3].numel() >= MIN_TILES * TILE**2
    )


def _blocks(images: Tensor) -> tuple[Tensor, ...]:
    return images.split(max(1, TILES_PER_BLOCK * TILE**2 // images.shape[1:3].numel()))


def _each_tile(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Of (tiles, pixels, C). Many small products stay in cache, where one wide one would not."""
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles)


def _transformed(matrix: Tensor, images: Tensor, margin: int) -> Tensor:
    """(36, tiles, C): the matrix times each tile, taken with `margin` more pixels on every side."""
    _, height, width, channels = images.shape
    side = TILE + 2 * margin
    padding = (0, 0, margin, margin + -width % TILE, margin, margin + -height % TILE)
    squares = (F.pad(images, padding) if any(padding) else images).unfold(1, side, TILE).unfold(2, side, TILE)
    return _each_tile(matrix, squares.movedim(3, -1).reshape(-1, side**2, channels)).transpose(0, 1)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    count, height, width, _ = x.shape
    rows, columns, channels = -(-height // TILE), -(-width // TILE), len(weight)
    kernels = (G @ weight.transpose(0, 1).reshape(-1, 9).T).view(PATCH**2, -1, channels)
    bias = x.new_zeros(channels) if bias is None else bias
    result = x.new_empty(count, rows, TILE, columns, TILE, channels)
    blocks = _blocks(x)
    for images, out in zip(blocks, result.split(len(blocks[0])), strict=True):
        tiles = _each_tile(A, torch.bmm(_transformed(B, images, margin=1), kernels).transpose(0, 1))
        torch.add(tiles.view(-1, rows, columns, TILE, TILE, channels).transpose(2, 3), bias, out=out)
    return result.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous()


def _weight_gradient(x: Tensor, by_result: Tensor) -> Tensor:
    """G' [(A' dL/dy) * (B d)], summed over tiles."""
    total = x.new_zeros(PATCH**2, by_result.shape[-1], x.shape[-1])
    for images, by_images in zip(_blocks(x), _blocks(by_result), strict=True):
        total.baddbmm_(_transformed(A.T, by_images, margin=0).mT, _transformed(B, images, margin=1))
    return (total.flatten(1).T @ G).view(*total.shape[1:], 3, 3)


class Convolution(torch.autograd.Function):
    """At stride 1, padded with zeros to keep the size."""

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _convolve(x, weight, bias)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        return (
            _convolve(gradient, weight.flip(2, 3).transpose(0, 1), None) if wants_x else None,
            _weight_gradient(x, gradient) if wants_weight else None,
            gradient.sum((0, 1, 2)) if wants_bias else None,
        )
