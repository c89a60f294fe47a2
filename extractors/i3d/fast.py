"""I3D rearranged for speed. It computes what `network.py` defines, up to rounding.

Tensors are [N, time, height, width, channels] throughout. Batch norm is folded into the weights, a block's
three opening convolutions are one, pooling goes axis by axis, and the 3 x 3 x 3 convolutions take Winograd's
short cut along time. After `narrow` it computes in bfloat16, which is too coarse for that short cut.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from pipeline.data.packed_weights import FusedLinear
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


def _rounded(weight: torch.Tensor) -> torch.Tensor:
    """[outputs, inputs] in bfloat16. Each rounding error is carried over to the next input.

    After a ReLU all inputs are positive, so errors that do not cancel would shift every output alike.
    """
    columns, carried = weight.T.contiguous(), weight.new_zeros(len(weight))
    result = torch.empty_like(columns, dtype=torch.bfloat16)
    for column, rounded in zip(columns, result, strict=True):
        carried += column
        carried -= rounded.copy_(carried)
    return result.T


class _Convolution(nn.Module):
    def __init__(self, unit: i3d.Unit) -> None:
        super().__init__()
        self.conv, self.padding = _folded(unit), [unit.kernel // 2 if unit.stride == 1 else 0] * 3
        self.is_narrow, self.packed = False, dict[torch.Size, torch.Tensor]()  # the best layout depends on the input

    def narrow(self) -> None:
        self.is_narrow = True

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, conv, onednn = x.movedim(-1, 1), self.conv, torch.ops.mkldnn
        if not self.is_narrow:
            return conv(x).movedim(1, -1).relu_()
        geometry = self.padding, conv.stride, conv.dilation, conv.groups
        if x.shape not in self.packed:
            self.packed[x.shape] = onednn._reorder_convolution_weight(conv.weight.bfloat16(), *geometry, x.shape)
        x = x.bfloat16().contiguous(memory_format=torch.channels_last_3d)
        # torch's own convolution would round the bias too, which does more harm than all else.
        return onednn._convolution_pointwise(x, self.packed[x.shape], conv.bias, *geometry, "relu", [], "").movedim(
            1, -1
        )


def _pool(x: torch.Tensor, kernel: i3d.Triple, stride: i3d.Triple) -> torch.Tensor:
    """SAME max pooling. torch's own also tracks where each maximum was, at several times the cost."""
    if x.dtype == torch.bfloat16:  # after a ReLU, the bits have the order of the values, and are quicker to compare
        return _pool(x.view(torch.int16), kernel, stride).view(x.dtype)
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
        weights, biases = [part.weight.flatten(1) for part in parts], [part.bias for part in parts]
        self.linear = FusedLinear(torch.cat(weights), torch.cat(biases), "relu")

    def narrow(self) -> None:
        self.linear.weight = _rounded(self.linear.weight)
        self.linear.pack(torch.bfloat16)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.linear(x).split(self.widths, dim=-1)


class _Cubic(_Convolution):
    """A 3 x 3 x 3 convolution."""

    @cached_property
    def planes(self) -> list[torch.Tensor]:
        planes = torch.einsum("pt,oithw->poihw", torch.from_numpy(_TAPS), self.conv.weight.double()).float()
        return [plane.contiguous(memory_format=torch.channels_last) for plane in planes]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        count, frames, height, width, _ = x.shape
        if frames % _TILE or self.is_narrow or x.is_cuda:  # cuDNN has short cuts of its own
            return super().forward(x)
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
        self.first = _Convolution(plain.Conv3d_1a_7x7)
        self.second, self.third = _Pointwise(plain.Conv3d_2b_1x1), _Cubic(plain.Conv3d_2c_3x3)
        self.stages = nn.ModuleList(nn.Sequential(*map(_Mixed, stage)) for stage in plain.stages())
        self.logits = plain.logits

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        x = i3d.pad_same(i3d.scaled(windows).movedim(-1, 1), (7, 7, 7), (2, 2, 2)).movedim(1, -1)
        x = self.third(*self.second(_pool(self.first(x), *i3d.POOLS[0])))
        for stage, pool in zip(self.stages, i3d.POOLS[1:], strict=True):
            x = stage(_pool(x, *pool))
        return i3d.as_rows(x.float().mean(dim=(2, 3)).transpose(1, 2))

    def narrow(self) -> None:
        """For a CPU."""
        for layer in self.modules():
            if isinstance(layer, _Convolution | _Pointwise):
                layer.narrow()

    labels = i3d.I3D.labels
