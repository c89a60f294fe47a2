"""The TV-L1 of `tvl1.py` for a GPU, with one Triton kernel for all the work at one level of the pyramid.

Each pair of frames is one program, which sweeps its pictures block by block and tests its own convergence. So the
host never waits for an iteration, a pair's flow does not depend on its batch, and some hundred pairs fill a card.
A pair's pictures are planes of `size` values, one after the other.
"""

import torch
import triton
import triton.language as tl
from torch import nn
from torch.nn import functional

from pipeline.extractors.flow import tvl1_constants as constants

BLOCK, WARPS_A_PROGRAM = 2048, 16  # pixels at once, and CUDA's warps that share them

# Triton's interpreter, which the tests use, takes these only on the right of a product.
_ROUNDS, _ITERATIONS = tl.constexpr(constants.ROUNDS), tl.constexpr(constants.ITERATIONS)
_COUPLING, _MAX_PULL = tl.constexpr(constants.THETA), tl.constexpr(constants.LAMBDA * constants.THETA)
_DUAL_STEP, _TOLERANCE = tl.constexpr(constants.TAU / constants.THETA), tl.constexpr(constants.TOLERANCE_PIXELS**2)
_SHARPNESS, _FLAT = tl.constexpr(constants.BICUBIC_SHARPNESS), tl.constexpr(constants.FLAT_SLOPE)


class TVL1(nn.Module):
    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        """uint8 [N, H, W] twice -> float32 [N, H, W, 2], in pixels."""
        levels = [torch.stack([first, second], dim=1).float()]
        while len(levels) < constants.LEVELS:
            levels.append(_shrunk(levels[-1]))
        flow = torch.zeros_like(levels[-1])
        for pair in reversed(levels):
            count, _, height, width = pair.shape
            flow = (functional.interpolate(flow, (height, width), mode="bilinear") / constants.LEVEL_RATIO).contiguous()
            pictures = torch.cat([pair, *_slopes(pair[:, 1:])], dim=1).contiguous()
            terms, dual = pair.new_empty(count, 3, height, width), torch.zeros_like(pictures)
            tensors = pictures, flow, torch.empty_like(flow), terms, dual
            refine[(count,)](*tensors, height, width, constants.WARPS, BLOCK, num_warps=WARPS_A_PROGRAM)
        return flow.movedim(1, -1)


def _shrunk(pictures: torch.Tensor) -> torch.Tensor:
    """OpenCV rounds the new size, and torch rounds it down."""
    height, width = (round(side * constants.LEVEL_RATIO) for side in pictures.shape[2:])
    padded = functional.pad(pictures, (0, 1, 0, 1), "replicate")
    return functional.interpolate(padded, scale_factor=constants.LEVEL_RATIO, mode="bilinear")[..., :height, :width]


def _slopes(picture: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    padded = functional.pad(picture, (1, 1, 1, 1), "replicate")
    return (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2, (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2


# Without `do_not_specialize`, sizes that divide by 16 would be compiled apart.
@triton.jit(do_not_specialize=["height", "width", "warps"])
def refine(
    pictures: tl.tensor,  # the source, the target and its two slopes
    flow: tl.tensor,
    spare: tl.tensor,  # as large as the flow
    terms: tl.tensor,  # the warped slopes, and the brightness error at zero flow
    dual: tl.tensor,  # across and down, for each part of the flow
    height: tl.tensor,
    width: tl.tensor,
    warps: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    size = height * width
    before = tl.program_id(0).to(tl.int64) * size
    pictures, terms, dual = pictures + 4 * before, terms + 3 * before, dual + 4 * before
    flow, spare, block = flow + 2 * before, spare + 2 * before, tl.arange(0, BLOCK)
    for _warp in range(warps):
        for first in range(0, size, BLOCK):
            _linearise(pictures, flow, terms, first + block, height, width)
        done, change = tl.full((), 0, tl.int32), tl.full((), float("inf"), tl.float32)
        while (change > size * _TOLERANCE) & (done < _ROUNDS * _ITERATIONS):
            if done % _ITERATIONS == 0:
                _filter(flow, spare, block, height, width, BLOCK)
            tl.debug_barrier()  # each sweep reads what other threads wrote in the one before
            squares = tl.zeros([BLOCK], tl.float32)
            for first in range(0, size, BLOCK):
                squares += _descend(terms, flow, dual, first + block, size, width)
            tl.debug_barrier()
            for first in range(0, size, BLOCK):
                _ascend(flow, dual, first + block, size, width)
                _ascend(flow + size, dual + 2 * size, first + block, size, width)
            done, change = done + 1, tl.sum(squares)
        tl.debug_barrier()


@triton.jit
def _linearise(
    pictures: tl.tensor, flow: tl.tensor, terms: tl.tensor, at: tl.tensor, height: tl.tensor, width: tl.tensor
) -> None:
    size = height * width
    inside = at < size
    u, v = tl.load(flow + at, inside, 0.0), tl.load(flow + size + at, inside, 0.0)
    x, y = at % width + u, at // width + v
    warped, dx, dy = tl.zeros_like(u), tl.zeros_like(u), tl.zeros_like(u)
    for tap in range(16):
        column, row = tl.floor(x) + (tap % 4 - 1), tl.floor(y) + (tap // 4 - 1)
        is_there = inside & (column >= 0) & (column < width) & (row >= 0) & (row < height)
        weight = _bicubic(tl.abs(x - column)) * _bicubic(tl.abs(y - row))
        pixel = pictures + row.to(tl.int32) * width + column.to(tl.int32)
        warped += weight * tl.load(pixel + size, is_there, 0.0)
        dx += weight * tl.load(pixel + 2 * size, is_there, 0.0)
        dy += weight * tl.load(pixel + 3 * size, is_there, 0.0)
    tl.store(terms + at, dx, inside)
    tl.store(terms + size + at, dy, inside)
    tl.store(terms + 2 * size + at, warped - dx * u - dy * v - tl.load(pictures + at, inside, 0.0), inside)


@triton.jit
def _bicubic(distance: tl.tensor) -> tl.tensor:
    near = (distance * (_SHARPNESS + 2) - (_SHARPNESS + 3)) * distance * distance + 1
    return tl.where(distance <= 1, near, (distance - 1) * (distance - 2) * (distance - 2) * _SHARPNESS)


@triton.jit
def _descend(
    terms: tl.tensor, flow: tl.tensor, dual: tl.tensor, at: tl.tensor, size: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """The primal step. Returns its squares."""
    inside = at < size
    dx, dy = tl.load(terms + at, inside, 0.0), tl.load(terms + size + at, inside, 0.0)
    u, v = tl.load(flow + at, inside, 0.0), tl.load(flow + size + at, inside, 0.0)
    error = tl.load(terms + 2 * size + at, inside, 0.0) + dx * u + dy * v
    pull = tl.minimum(tl.maximum(-error / tl.maximum(dx * dx + dy * dy, _FLAT), -_MAX_PULL), _MAX_PULL)
    du = pull * dx + _divergence(dual, at, size, width) * _COUPLING
    dv = pull * dy + _divergence(dual + 2 * size, at, size, width) * _COUPLING
    tl.store(flow + at, u + du, inside)
    tl.store(flow + size + at, v + dv, inside)
    return du * du + dv * dv


@triton.jit
def _divergence(dual: tl.tensor, at: tl.tensor, size: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Left of a row's first pixel lies the last of the row above, whose dual across is always zero."""
    inside, across, down = at < size, dual + at, dual + size + at
    own = tl.load(across, inside, 0.0) + tl.load(down, inside, 0.0)
    return own - tl.load(across - 1, inside & (at > 0), 0.0) - tl.load(down - width, inside & (at >= width), 0.0)


@triton.jit
def _ascend(part: tl.tensor, dual: tl.tensor, at: tl.tensor, size: tl.tensor, width: tl.tensor) -> None:
    """The dual step, for one part of the flow."""
    inside = at < size
    here = tl.load(part + at, inside, 0.0)
    dx = (tl.load(part + at + 1, inside & (at % width < width - 1), here) - here) * _DUAL_STEP
    dy = (tl.load(part + at + width, at + width < size, here) - here) * _DUAL_STEP
    shrink = 1 / (1 + tl.sqrt(dx * dx + dy * dy))
    tl.store(dual + at, (tl.load(dual + at, inside, 0.0) + dx) * shrink, inside)
    tl.store(dual + size + at, (tl.load(dual + size + at, inside, 0.0) + dy) * shrink, inside)


@triton.jit
def _filter(
    flow: tl.tensor, spare: tl.tensor, block: tl.tensor, height: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Each value of the flow becomes the median of its 5 x 5 patch."""
    size = height * width
    for first in range(0, 2 * size, BLOCK):
        at = tl.minimum(first + block, 2 * size - 1)
        tl.store(spare + at, _median(flow + at // size * size, at % size, height, width), first + block < 2 * size)
    tl.debug_barrier()
    for first in range(0, 2 * size, BLOCK):
        inside = first + block < 2 * size
        tl.store(flow + first + block, tl.load(spare + first + block, inside), inside)


@triton.jit
def _median(picture: tl.tensor, at: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    """With its columns and rows in order, a patch's median is that of three values from the middle diagonals."""
    x, y = at % width, at // width
    a, b = _column(picture, x - 2, y, height, width), _column(picture, x - 1, y, height, width)
    c, d = _column(picture, x, y, height, width), _column(picture, x + 1, y, height, width)
    e = _column(picture, x + 2, y, height, width)
    p, q = _sorted(a[0], b[0], c[0], d[0], e[0]), _sorted(a[1], b[1], c[1], d[1], e[1])
    r, s = _sorted(a[2], b[2], c[2], d[2], e[2]), _sorted(a[3], b[3], c[3], d[3], e[3])
    t = _sorted(a[4], b[4], c[4], d[4], e[4])
    above = tl.maximum(tl.maximum(p[3], q[2]), tl.maximum(r[1], s[0]))
    below = tl.minimum(tl.minimum(q[4], r[3]), tl.minimum(s[2], t[1]))
    low, high = _ordered(above, below)
    return tl.minimum(tl.maximum(_sorted(p[4], q[3], r[2], s[1], t[0])[2], low), high)


@triton.jit
def _column(
    picture: tl.tensor, x: tl.tensor, y: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The five values around a row, in order. The picture's edge is repeated."""
    column, last = picture + tl.minimum(tl.maximum(x, 0), width - 1), height - 1
    return _sorted(
        tl.load(column + tl.maximum(y - 2, 0) * width),
        tl.load(column + tl.maximum(y - 1, 0) * width),
        tl.load(column + y * width),
        tl.load(column + tl.minimum(y + 1, last) * width),
        tl.load(column + tl.minimum(y + 2, last) * width),
    )


@triton.jit
def _sorted(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, e: tl.tensor) -> tuple[tl.tensor, ...]:
    """At each pixel, by a sorting network."""
    a, b = _ordered(a, b)
    d, e = _ordered(d, e)
    c, e = _ordered(c, e)
    c, d = _ordered(c, d)
    a, d = _ordered(a, d)
    a, c = _ordered(a, c)
    b, e = _ordered(b, e)
    b, d = _ordered(b, d)
    b, c = _ordered(b, c)
    return a, b, c, d, e


@triton.jit
def _ordered(a: tl.tensor, b: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.minimum(a, b), tl.maximum(a, b)
