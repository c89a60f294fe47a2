"""TV-L1 optical flow (Zach, Pock and Bischof, 2007), with the schedule and constants of OpenCV's `DualTVL1`.

An iteration is one compiled sweep down the picture, where OpenCV makes seven. Pictures are flat arrays in the sweep,
so that its loops fill the processor's vectors whatever the width. Nothing here holds the interpreter's lock for long,
so pairs of frames can run in threads.
"""

import cv2
import numba
import numpy as np

from pipeline.extractors.flow.median import median_filter
from pipeline.extractors.flow.tvl1_constants import (
    BICUBIC_SHARPNESS,
    FLAT_SLOPE,
    ITERATIONS,
    LAMBDA,
    LEVEL_RATIO,
    LEVELS,
    ROUNDS,
    TAU,
    THETA,
    TOLERANCE_PIXELS,
    WARPS,
)

_COUPLING, _MAX_PULL, _DUAL_STEP = np.float32(THETA), np.float32(LAMBDA * THETA), np.float32(TAU / THETA)
_ZERO, _ONE, _SHARPNESS, _FLAT = np.float32(0), np.float32(1), np.float32(BICUBIC_SHARPNESS), np.float32(FLAT_SLOPE)
_BORDER = 4  # of zeros, which holds all of a bicubic patch that lies outside the picture
_LAYERS = 4  # the picture, its two slopes, and a filler that makes them one short vector
_VECTOR = 16  # values in a cache line, and in the widest vector

numba.config.SLP_VECTORIZE = 1  # which treats a pixel's layers as one vector, and makes the warp three times as fast
_kernel = numba.njit(nogil=True, fastmath=True, error_model="numpy", cache=True)
# The warp rounds in the order that OpenCV does. TV-L1 multiplies any difference there a thousandfold.
_ordered_kernel = numba.njit(nogil=True, fastmath={"contract"}, error_model="numpy", cache=True)


def tvl1_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """uint8 [H, W] twice -> float32 [H, W, 2], in pixels."""
    if np.array_equal(first, second):  # a slow video's frames repeat on our clock
        return np.zeros((*first.shape, 2), np.float32)
    levels = list(zip(_pyramid(first), _pyramid(second), strict=True))
    flow = [np.zeros_like(levels[0][0])] * 2
    for source, target in levels:
        flow = _refined(source, target, [cv2.resize(part, source.shape[::-1]) * (1 / LEVEL_RATIO) for part in flow])
    return cv2.merge(flow)


def _pyramid(picture: np.ndarray) -> list[np.ndarray]:
    """The smallest first."""
    levels: list[np.ndarray] = [picture.astype(np.float32)]
    while len(levels) < LEVELS:
        levels.append(cv2.resize(levels[-1], None, fx=LEVEL_RATIO, fy=LEVEL_RATIO))
    return levels[::-1]


def _refined(source: np.ndarray, target: np.ndarray, start: list[np.ndarray]) -> list[np.ndarray]:
    height, width = source.shape
    slopes = [cv2.Sobel(target, -1, dx, 1 - dx, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE) for dx in (1, 0)]
    merged = cv2.merge([target, *slopes, target])
    layers = cv2.copyMakeBorder(merged, _BORDER, _BORDER, _BORDER, _BORDER, cv2.BORDER_CONSTANT).ravel()
    lead = _whole_vectors(width + 1)  # zeros before the dual, for the row above the picture
    planes = _aligned_zeros(12, lead + source.size)
    terms, dual, flow, spare = planes[:4], planes[4:8], planes[8:10], planes[10:]

    def pictures(flat: np.ndarray) -> list[np.ndarray]:
        return [part[: source.size].reshape(height, width) for part in flat]

    flow[:, : source.size] = [part.ravel() for part in start]
    for _ in range(WARPS):
        _linearise(source, layers, flow, terms)
        for _ in range(ROUNDS):
            for part, filtered in zip(pictures(flow), pictures(spare), strict=True):
                median_filter(part, filtered)
            flow, spare = spare, flow
            if _iterate(terms, flow, dual, source.size, width, lead):
                break
    return pictures(flow)


def _whole_vectors(count: int) -> int:
    return -(-count // _VECTOR) * _VECTOR


def _aligned_zeros(count: int, length: int) -> np.ndarray:
    """float32 [count, at least `length`]. Each row starts a cache line, or every vector would lie across two."""
    memory = np.zeros(count * _whole_vectors(length) + _VECTOR, np.float32)
    skipped = -memory.ctypes.data // memory.itemsize % _VECTOR
    return memory[skipped : skipped - _VECTOR].reshape(count, -1)


@_kernel
def _linearise(source: np.ndarray, layers: np.ndarray, flow: np.ndarray, terms: np.ndarray) -> None:
    """`terms` gets the warped target's two slopes, the brightness error at zero flow, and 1 / the squared slope."""
    height, width = source.shape
    warped, weights = np.empty(width * _LAYERS, np.float32), np.empty((8, width), np.float32)
    corners, row_length = np.empty(width, np.uint32), _LAYERS * (width + 2 * _BORDER)
    for y in range(height):
        row = slice(y * width, (y + 1) * width)
        across, down = flow[0, row], flow[1, row]
        for x in range(width):
            left, weights[0, x], weights[1, x], weights[2, x], weights[3, x] = _taps(np.float32(x) + across[x], width)
            top, weights[4, x], weights[5, x], weights[6, x], weights[7, x] = _taps(np.float32(y) + down[x], height)
            corners[x] = top * row_length + left * _LAYERS
        _interpolate(layers, row_length, corners, weights, warped)
        slopes_across, slopes_down, errors, inverses = terms[0, row], terms[1, row], terms[2, row], terms[3, row]
        for x in range(width):
            dx, dy = warped[_LAYERS * x + 1], warped[_LAYERS * x + 2]
            slopes_across[x], slopes_down[x] = dx, dy
            errors[x] = warped[_LAYERS * x] - dx * across[x] - dy * down[x] - source[y, x]
            inverses[x] = _ONE / max(dx * dx + dy * dy, _FLAT)


@_ordered_kernel
def _taps(place: np.float32, side: int) -> tuple[np.int32, np.float32, np.float32, np.float32, np.float32]:
    """Along one axis: the first of a bicubic patch's four pixels, counted from the border, and their weights."""
    place = min(max(place, np.float32(-2)), np.float32(side + 1))
    after = place - np.floor(place)
    before = _ONE - after
    first, last = _SHARPNESS * (after * (before * before)), _SHARPNESS * (after * after * before)
    second = after * after * ((_SHARPNESS + np.float32(2)) * after - (_SHARPNESS + np.float32(3))) + _ONE
    return np.int32(np.floor(place)) + _BORDER - 1, first, second, _ONE - first - second - last, last


@_ordered_kernel
def _interpolate(
    layers: np.ndarray, row_length: int, corners: np.ndarray, weights: np.ndarray, warped: np.ndarray
) -> None:
    """OpenCV's `remap` takes three times as long. Unsigned indices spare numba its check for negative ones."""
    for x in range(len(corners)):
        a = b = c = d = _ZERO
        for down in range(4):
            row_a = row_b = row_c = row_d = _ZERO
            for across in range(4):
                at, weight = np.uint64(corners[x]) + np.uint64(down * row_length + across * _LAYERS), weights[across, x]
                row_a += weight * layers[at]
                row_b += weight * layers[at + np.uint64(1)]
                row_c += weight * layers[at + np.uint64(2)]
                row_d += weight * layers[at + np.uint64(3)]
            weight = weights[4 + down, x]
            a, b, c, d = a + weight * row_a, b + weight * row_b, c + weight * row_c, d + weight * row_d
        warped[_LAYERS * x], warped[_LAYERS * x + 1], warped[_LAYERS * x + 2], warped[_LAYERS * x + 3] = a, b, c, d


@_kernel
def _iterate(terms: np.ndarray, flow: np.ndarray, dual: np.ndarray, size: int, width: int, lead: int) -> bool:
    """One round. Returns whether it converged. `dual` has across and down for each part of the flow."""
    band = _VECTOR * width  # the primal and the dual step share these rows while they are in the cache
    rates = np.full(band + lead + width, _DUAL_STEP)
    rates[width - 1 :: width] = 0  # nothing lies beyond the last column, so the slope across it is zero
    for _ in range(ITERATIONS):
        change, ascended = _ZERO, 0
        for first in range(0, size, band):
            end = min(size, first + band)
            change += _descend(terms, flow, dual, first, end, width, lead)
            ready = end - (width if end == size else lead)  # the pixels up to here have a new neighbour below
            _ascend(flow, dual, rates[ascended % width :], ascended, ready, width, lead)
            ascended = ready
        _ascend(flow, dual, rates, ascended, size, 0, lead)
        if change <= TOLERANCE_PIXELS**2 * size:
            return True
    return False


@_kernel
def _descend(
    terms: np.ndarray, flow: np.ndarray, dual: np.ndarray, first: int, end: int, width: int, lead: int
) -> np.float32:
    """The primal step for some pixels. Returns the sum of its squares."""
    change = _ZERO
    for at in range(np.uint64(first), np.uint64(end)):
        here, left, above = at + np.uint64(lead), at + np.uint64(lead - 1), at + np.uint64(lead - width)
        dx, dy, u, v = terms[0, at], terms[1, at], flow[0, at], flow[1, at]
        pull = min(max(-(terms[2, at] + dx * u + dy * v) * terms[3, at], -_MAX_PULL), _MAX_PULL)
        du = pull * dx + _COUPLING * (dual[0, here] - dual[0, left] + dual[1, here] - dual[1, above])
        dv = pull * dy + _COUPLING * (dual[2, here] - dual[2, left] + dual[3, here] - dual[3, above])
        flow[0, at], flow[1, at] = u + du, v + dv
        change += du * du + dv * dv
    return change


@_kernel
def _ascend(
    flow: np.ndarray, dual: np.ndarray, rates: np.ndarray, first: int, end: int, to_below: int, lead: int
) -> None:
    """The dual step for some pixels."""
    for part in range(2):
        values, across, down = flow[part], dual[2 * part, lead:], dual[2 * part + 1, lead:]
        for at in range(np.uint64(first), np.uint64(end)):
            dx = (values[at + np.uint64(1)] - values[at]) * rates[at - np.uint64(first)]
            dy = (values[at + np.uint64(to_below)] - values[at]) * _DUAL_STEP
            shrink = _ONE / (_ONE + np.sqrt(dx * dx + dy * dy))
            across[at], down[at] = (across[at] + dx) * shrink, (down[at] + dy) * shrink
