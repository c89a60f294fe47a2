"""Optical flow between neighbouring frames."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import cv2
import numpy as np

from extractors.clip import Window

GRID = 4  # regions a side
DIRECTIONS = 8  # clockwise from rightwards, as the picture's y axis points down


class PairCache:
    """Applies `compute` to each pair of grey frames once, however many windows share the pair."""

    def __init__(self, compute: Callable[[np.ndarray, np.ndarray], np.ndarray], threads: int = 1) -> None:
        self._compute, self._threads = compute, threads
        self._results: dict[int, np.ndarray] = {}

    def of(self, window: Window) -> list[np.ndarray]:
        grey = dict(enumerate((cv2.cvtColor(f, cv2.COLOR_RGB2GRAY) for f in window.frames), window.first_frame))
        wanted = list(grey)[:-1]
        new = [index for index in wanted if index not in self._results]
        with ThreadPoolExecutor(self._threads) as pool:
            self._results.update(zip(new, pool.map(lambda i: self._compute(grey[i], grey[i + 1]), new), strict=True))
        self._results = {index: self._results[index] for index in wanted}
        return list(self._results.values())


def dis_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """uint8 [H, W] twice -> float32 [H, W, 2], in pixels."""
    estimator: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return estimator.calc(first, second, None)


def coarse_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """uint8 [H, W] twice -> float32 [H / 2, W / 2, 2], in the smaller picture's pixels."""
    return _coarse_estimator().calc(cv2.pyrDown(first), cv2.pyrDown(second), None)


def direction_histogram(flow: np.ndarray) -> np.ndarray:
    """[H, W, 2] -> [GRID * GRID * DIRECTIONS]: each region's mean motion each way, in short sides."""
    cells = cv2.resize(flow, (8 * GRID, 8 * GRID), interpolation=cv2.INTER_AREA) / min(flow.shape[:2])
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    along = np.maximum(cells @ np.stack([np.cos(angles), np.sin(angles)]).astype(np.float32), 0)
    return along.reshape(GRID, 8, GRID, 8, DIRECTIONS).mean(axis=(1, 3)).ravel()


@cache
def _coarse_estimator() -> Any:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    return estimator
