"""OpenCV's DIS optical flow, and the light set's motion rows."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from pipeline.extractors.base import RowExtractor
from pipeline.extractors.flow.pairs import PairCache, grey
from pipeline.extractors.video.windows import Window

GRID = 4  # regions a side
DIRECTIONS = 8  # clockwise from rightwards, as the picture's y axis points down


class PooledFlow(RowExtractor):
    name, stream, width = "dis-pooled", "flow", GRID * GRID * DIRECTIONS

    @cached_property
    def pairs(self) -> PairCache:
        return PairCache()

    def prepare(self, window: Window) -> np.ndarray:
        """The root of the speed, in short sides a second, by region and direction. Every second frame suffices."""
        frames = grey([*window.frames[:-1:2], window.frames[-1]])
        moves = self.pairs.results([frames], lambda pairs: (direction_histogram(coarse_flow(*pair)) for pair in pairs))
        return np.sqrt(np.sum(moves, axis=0) * window.windowing.fps / window.windowing.window)


def dis_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """uint8 [H, W] twice -> float32 [H, W, 2], in pixels."""
    import cv2

    estimator: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return estimator.calc(first, second, None)


def coarse_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """uint8 [H, W] twice -> float32 [H / 2, W / 2, 2], in the smaller picture's pixels."""
    import cv2

    return _coarse_estimator().calc(cv2.pyrDown(first), cv2.pyrDown(second), None)


def direction_histogram(flow: np.ndarray) -> np.ndarray:
    """[H, W, 2] -> [GRID * GRID * DIRECTIONS]: each region's mean motion each way, in short sides."""
    import cv2

    cells = cv2.resize(flow, (8 * GRID, 8 * GRID), interpolation=cv2.INTER_AREA) / min(flow.shape[:2])
    return motion_along_directions(cells).reshape(GRID, 8, GRID, 8, DIRECTIONS).mean(axis=(1, 3)).ravel()


def motion_along_directions(flow: np.ndarray) -> np.ndarray:
    """[..., 2] -> [..., DIRECTIONS]: how far each vector goes each way, if it goes that way at all."""
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    return np.maximum(flow @ np.stack([np.cos(angles), np.sin(angles)]).astype(np.float32), 0)


@cache
def _coarse_estimator() -> Any:
    import cv2

    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    estimator.setVariationalRefinementIterations(0)  # pooling would average its gain away
    return estimator
