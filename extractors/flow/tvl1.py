"""TV-L1 optical flow (Zach, Pock and Bischof, 2007), with the schedule and constants of OpenCV's `DualTVL1`.

An iteration is one compiled sweep down the picture, where OpenCV makes seven. Pictures are flat arrays in the sweep,
so that its loops fill the processor's vectors whatever the width. Nothing here holds the interpreter's lock for long,
so pairs of frames can run in threads.
"""

import cv2
import numba
import numpy as np

from pipeline.extractors.flow.tvl1_constants import (
    BICUBIC_SHARPNESS,
    FLAT_SLOPE,
    ITERATIONS,
    LAMBDA,
    LEVEL_RATIO,
    LEVELS,
    MEDIAN_SIDE,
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
_BAND_ROWS = 16  # that the primal and the dual step share while they are in the cache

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
    terms = np.empty((4, source.size), np.float32)
    dual = np.zeros((2, 2, width + source.size), np.float32)  # with a row of zeros before it
    # The median filter writes from one into the other. The last pixel's right neighbour must be readable.
    flow, spare = np.zeros((2, 2, source.size + 1), np.float32)

    def pictures(flat: np.ndarray) -> list[np.ndarray]:
        return [part[:-1].reshape(height, width) for part in flat]

    flow[:, :-1] = [part.ravel() for part in start]
    for _ in range(WARPS):
        _linearise(source, layers, flow, terms)
        for _ in range(ROUNDS):
            for part, filtered in zip(pictures(flow), pictures(spare), strict=True):
                cv2.medianBlur(part, MEDIAN_SIDE, filtered)
            flow, spare = spare, flow
            if _iterate(terms, flow, dual, width):
                break
    return pictures(flow)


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
def _iterate(terms: np.ndarray, flow: np.ndarray, dual: np.ndarray, width: int) -> bool:
    """One round. Returns whether it converged."""
    size, band = terms.shape[1], _BAND_ROWS * width
    rates = np.full(band, _DUAL_STEP)
    rates[width - 1 :: width] = 0  # nothing lies beyond the last column, so the slope across it is zero
    for _ in range(ITERATIONS):
        change = _ZERO
        for first in range(0, size, band):
            end = min(size, first + band)
            change += _descend(terms, flow, dual, first, end, width)
            _ascend(flow, dual, rates, max(0, first - width), end - width, width, width)  # rows with a row below
        _ascend(flow, dual, rates, size - width, size, width, 0)
        if change <= TOLERANCE_PIXELS**2 * size:
            return True
    return False


@_kernel
def _descend(terms: np.ndarray, flow: np.ndarray, dual: np.ndarray, first: int, end: int, width: int) -> np.float32:
    """The primal step for some rows. Returns the sum of its squares."""
    change, one, row = _ZERO, np.uint64(1), np.uint64(width)
    for at in range(np.uint64(first), np.uint64(end)):
        dx, dy, u, v, here = terms[0, at], terms[1, at], flow[0, at], flow[1, at], at + row
        pull = min(max(-(terms[2, at] + dx * u + dy * v) * terms[3, at], -_MAX_PULL), _MAX_PULL)
        du = pull * dx + _COUPLING * (dual[0, 0, here] - dual[0, 0, here - one] + dual[0, 1, here] - dual[0, 1, at])
        dv = pull * dy + _COUPLING * (dual[1, 0, here] - dual[1, 0, here - one] + dual[1, 1, here] - dual[1, 1, at])
        flow[0, at], flow[1, at] = u + du, v + dv
        change += du * du + dv * dv
    return change


@_kernel
def _ascend(
    flow: np.ndarray, dual: np.ndarray, rates: np.ndarray, first: int, end: int, width: int, to_below: int
) -> None:
    """The dual step for some rows."""
    start, one, row, below = np.uint64(first), np.uint64(1), np.uint64(width), np.uint64(to_below)
    for part in range(2):
        for at in range(start, np.uint64(end)):
            dx = (flow[part, at + one] - flow[part, at]) * rates[at - start]
            dy = (flow[part, at + below] - flow[part, at]) * _DUAL_STEP
            shrink = _ONE / (_ONE + np.sqrt(dx * dx + dy * dy))
            dual[part, 0, at + row] = (dual[part, 0, at + row] + dx) * shrink
            dual[part, 1, at + row] = (dual[part, 1, at + row] + dy) * shrink
