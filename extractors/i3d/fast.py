"""I3D rearranged for speed. It computes what `network.py` defines, up to rounding.

Tensors are [N, time, height, width, channels] throughout. Batch norm is folded into the weights, a block's
three opening convolutions are one, pooling goes axis by axis, and the 3 x 3 x 3 convolutions take Winograd's
short cut along time.
"""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from pipeline.extractors.i3d import network as i3d

# Winograd's F(4, 3): four outputs of a three-tap filter from six products, where the plain way takes twelve.
_TILE = 4
_SPREAD = [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
           [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]]  # fmt: skip
_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_GATHER = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def _folded(unit: i3d.Unit) -> Any:
    """A `Conv3d` with a bias."""
    return fuse_conv_bn_eval(unit.conv3d, unit.bn).to(memory_format=torch.channels_last_3d)


def _convolve(conv: nn.Conv3d, x: torch.Tensor) -> torch.Tensor:
    return conv(x.movedim(-1, 1)).movedim(1, -1).relu_()


def _pool(x: torch.Tensor, kernel: i3d.Triple, stride: i3d.Triple) -> torch.Tensor:
    """SAME max pooling. torch's own also tracks where each maximum was, at several times the cost."""
    for axis, (extent, step) in enumerate(zip(kernel, stride, strict=True), start=1):
        if extent > 1:
            before = i3d.same_padding(x.shape[axis], extent, step)[0]
            source = x.movedim(axis, 0)
            result = source[::step].clone()
            for offset in set(range(-before, extent - before)) - {0}:
                first = int(offset < 0)  # the first output has nothing before it
                neighbours = source[offset + first * step :: step][: len(result) - first]
                reached = result[first : first + len(neighbours)]
                torch.maximum(reached, neighbours, out=reached)
            x = result.movedim(0, axis)
    return x


class _Pointwise(nn.Module):
    """The 1 x 1 x 1 convolutions of one input, as one."""

    def __init__(self, *units: i3d.Unit) -> None:
        super().__init__()
        parts = [_folded(unit) for unit in units]
        self.widths = [part.out_channels for part in parts]
        self.linear = nn.Linear(parts[0].in_channels, sum(self.widths), device="meta")
        self.linear.weight = nn.Parameter(torch.cat([part.weight.flatten(1) for part in parts]))
        self.linear.bias = nn.Parameter(torch.cat([part.bias for part in parts]))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.linear(x).relu_().split(self.widths, dim=-1)


class _Cubic(nn.Module):
    """A 3 x 3 x 3 convolution."""

    def __init__(self, unit: i3d.Unit) -> None:
        super().__init__()
        self.conv = _folded(unit)
        planes = torch.einsum("pt,oithw->poihw", torch.from_numpy(_TAPS), self.conv.weight.double()).float()
        self.planes = nn.ParameterList(plane.contiguous(memory_format=torch.channels_last) for plane in planes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        count, frames, height, width, _ = x.shape
        if frames % _TILE or x.is_cuda:  # cuDNN has short cuts of its own
            return _convolve(self.conv, x)
        tiles = frames // _TILE
        spread = x.new_zeros(len(self.planes), tiles, frames + 2)
        for tile in range(tiles):
            spread[:, tile, tile * _TILE : (tile + 1) * _TILE + 2] = x.new_tensor(_SPREAD)
        gather = x.new_tensor(_GATHER)
        results = []
        for window in x:
            mixed = (spread[..., 1:-1] @ window.flatten(1)).unflatten(-1, (height, width, -1))
            products = [
                functional.conv2d(part.movedim(-1, 1), plane, padding=1).movedim(1, -1).flatten(1)
                for part, plane in zip(mixed, self.planes, strict=True)
            ]
            results.append(gather @ torch.stack(products, dim=1))
        joined = results[0] if count == 1 else torch.stack(results)
        return joined.view(count, frames, height, width, -1).add_(self.conv.bias).relu_()


class _Mixed(nn.Module):
    def __init__(self, block: i3d.Mixed) -> None:
        super().__init__()
        self.opening, self.pooled = _Pointwise(block.b0, block.b1a, block.b2a), _Pointwise(block.b3b)
        self.wide, self.narrow = _Cubic(block.b1b), _Cubic(block.b2b)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        direct, wide, narrow = self.opening(x)
        pooled = self.pooled(_pool(x, (3, 3, 3), (1, 1, 1)))
        return torch.cat([direct, self.wide(wide), self.narrow(narrow), *pooled], dim=-1)


class FastI3D(nn.Module):
    def __init__(self, plain: i3d.I3D) -> None:
        super().__init__()
        self.first = _folded(plain.Conv3d_1a_7x7)
        self.second, self.third = _Pointwise(plain.Conv3d_2b_1x1), _Cubic(plain.Conv3d_2c_3x3)
        self.stages = nn.ModuleList(nn.Sequential(*map(_Mixed, stage)) for stage in plain.stages())
        self.logits = plain.logits

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        x = i3d.pad_same(i3d.scaled(windows).movedim(-1, 1), (7, 7, 7), (2, 2, 2)).movedim(1, -1)
        x = self.third(*self.second(_pool(_convolve(self.first, x), *i3d.POOLS[0])))
        for stage, pool in zip(self.stages, i3d.POOLS[1:], strict=True):
            x = stage(_pool(x, *pool))
        return i3d.as_rows(x.mean(dim=(2, 3)).transpose(1, 2))

    labels = i3d.I3D.labels
