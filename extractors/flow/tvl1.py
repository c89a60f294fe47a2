"""TV-L1 optical flow (Zach, Pock and Bischof, 2007), with the schedule and constants of OpenCV's `DualTVL1`.

An iteration is one compiled sweep down the picture, where OpenCV makes seven. Nothing here holds the
interpreter's lock for long, so pairs of frames can run in threads.
"""

import cv2
import numba
import numpy as np

LEVELS, LEVEL_RATIO = 5, 0.8
WARPS = 5  # linearisations at each level
ROUNDS, ITERATIONS = 10, 30  # each round begins with a median filter
MEDIAN_SIDE = 5
TOLERANCE_PIXELS = 0.01  # the root-mean-square change at which a warp has converged
TAU, LAMBDA, THETA = 0.25, 0.15, 0.3

_COUPLING, _MAX_PULL, _DUAL_STEP = np.float32(THETA), np.float32(LAMBDA * THETA), np.float32(TAU / THETA)
_FLAT = np.finfo(np.float32).eps
_ZERO, _ONE = np.float32(0), np.float32(1)

_kernel = numba.njit(nogil=True, fastmath=True, error_model="numpy", cache=True)


def tvl1_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """uint8 [H, W] twice -> float32 [H, W, 2], in pixels."""
    if np.array_equal(first, second):  # a slow video's frames repeat on our clock
        return np.zeros((*first.shape, 2), np.float32)
    levels = list(zip(_pyramid(first), _pyramid(second), strict=True))
    flow = np.zeros((2, *levels[0][0].shape), np.float32)
    for level, (source, target) in enumerate(levels):
        if level:
            flow = np.stack([cv2.resize(part, source.shape[::-1]) for part in flow]) * np.float32(1 / LEVEL_RATIO)
        _refine(source, target, flow)
    return np.stack(list(flow), axis=-1)


def _pyramid(picture: np.ndarray) -> list[np.ndarray]:
    """The smallest first."""
    levels: list[np.ndarray] = [picture.astype(np.float32)]
    while len(levels) < LEVELS:
        levels.append(cv2.resize(levels[-1], None, fx=LEVEL_RATIO, fy=LEVEL_RATIO))
    return levels[::-1]


def _refine(source: np.ndarray, target: np.ndarray, flow: np.ndarray) -> None:
    height, width = source.shape
    slopes = [cv2.Sobel(target, -1, dx, 1 - dx, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE) for dx in (1, 0)]
    layers = cv2.merge([target, *slopes])
    places = np.indices((height, width), np.float32)[::-1]
    terms = np.empty((4, height, width), np.float32)
    dual = np.zeros((2, 2, height + 1, width + 1), np.float32)  # with a row and a column of zeros before it
    for _ in range(WARPS):
        across, down = places + flow
        _linearise(source, cv2.remap(layers, across, down, cv2.INTER_CUBIC), flow, terms)
        for _ in range(ROUNDS):
            for part in flow:
                part[:] = cv2.medianBlur(part, MEDIAN_SIDE)
            if _iterate(terms, flow, dual):
                break


@_kernel
def _linearise(source: np.ndarray, warped: np.ndarray, flow: np.ndarray, terms: np.ndarray) -> None:
    """`terms` gets the two slopes, the brightness error at zero flow, and 1 / the squared slope."""
    for y in range(source.shape[0]):
        for x in range(source.shape[1]):
            dx, dy = warped[y, x, 1], warped[y, x, 2]
            terms[0, y, x], terms[1, y, x] = dx, dy
            terms[2, y, x] = warped[y, x, 0] - dx * flow[0, y, x] - dy * flow[1, y, x] - source[y, x]
            terms[3, y, x] = _ONE / max(dx * dx + dy * dy, _FLAT)


@_kernel
def _iterate(terms: np.ndarray, flow: np.ndarray, dual: np.ndarray) -> bool:
    """One round. Returns whether it converged."""
    _, height, width = flow.shape
    pull = np.empty(width, np.float32)
    for _ in range(ITERATIONS):
        change = _ZERO
        for y in range(height):
            for x in range(width):
                error = terms[2, y, x] + terms[0, y, x] * flow[0, y, x] + terms[1, y, x] * flow[1, y, x]
                pull[x] = min(max(-error * terms[3, y, x], -_MAX_PULL), _MAX_PULL)
            for part in range(2):
                for x in range(width):
                    divergence = dual[part, 0, y + 1, x + 1] - dual[part, 0, y + 1, x]
                    divergence += dual[part, 1, y + 1, x + 1] - dual[part, 1, y, x + 1]
                    step = pull[x] * terms[part, y, x] + _COUPLING * divergence
                    flow[part, y, x] += step
                    change += step * step
                # The row above now has both its neighbours, and is still in the cache.
                if y:
                    _ascend(flow, dual, part, y - 1, y)
        for part in range(2):
            _ascend(flow, dual, part, height - 1, height - 1)
        if change <= TOLERANCE_PIXELS**2 * height * width:
            return True
    return False


@numba.njit(inline="always")
def _ascend(flow: np.ndarray, dual: np.ndarray, part: int, y: int, below: int) -> None:
    """The dual step for one row. Nothing lies beyond the last column, so the slope across it is zero."""
    last = flow.shape[2] - 1
    for x in range(last):
        dx, dy = flow[part, y, x + 1] - flow[part, y, x], flow[part, below, x] - flow[part, y, x]
        shrink = _ONE / (_ONE + _DUAL_STEP * np.sqrt(dx * dx + dy * dy))
        dual[part, 0, y + 1, x + 1] = (dual[part, 0, y + 1, x + 1] + _DUAL_STEP * dx) * shrink
        dual[part, 1, y + 1, x + 1] = (dual[part, 1, y + 1, x + 1] + _DUAL_STEP * dy) * shrink
    dy = _DUAL_STEP * (flow[part, below, last] - flow[part, y, last])
    dual[part, 1, y + 1, last + 1] = (dual[part, 1, y + 1, last + 1] + dy) / (_ONE + abs(dy))
