"""Motion for the siglip set: how the camera moves, and how things move against it, wherever they are.

Speeds are in short sides a second, so a row depends on neither the picture's size nor its frame rate.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pipeline.extractors.base import RowExtractor
from pipeline.extractors.flow.dis import DIRECTIONS, coarse_flow, motion_along_directions
from pipeline.extractors.video.windows import Window

WIDTH = 72
_CELLS = 36  # a side of the grid that flow is averaged to
_REGIONS = 3  # a side, for the few values that do say where
_SPEEDS = 0.01 * 2.0 ** np.arange(8)
_PATCH_CELLS = 5  # a side of the smallest thing whose direction counts in full
_SLOW = 0.02  # below this speed, a direction is mostly noise
_STILL = 0.002  # about what compression alone makes of a still picture


class MotionStatistics(RowExtractor):
    name, stream, width = "dis-motion72", "flow", WIDTH

    def __init__(self) -> None:
        self.recent: dict[int, np.ndarray] = {}  # frames, by their place on the clock

    def prepare(self, window: Window) -> np.ndarray:
        """A last window of under a second takes in the frames before it, since one frame shows no motion."""
        fps, first, shown = window.windowing.fps, window.first_frame, len(window.shown_frames)
        while first - 1 in self.recent and window.first_frame + shown - first < fps and window.is_last:
            first -= 1
        frames = [*(self.recent[k] for k in range(first, window.first_frame)), *window.frames[: shown + 1]]
        self.recent = dict(enumerate(frames, start=first))
        return motion_row(frames, fps)


class FirstMotionStatistics(MotionStatistics):
    """For stored sets that have only the first 64 values."""

    name, width = "dis-motion", 64

    def prepare(self, window: Window) -> np.ndarray:
        return super().prepare(window)[: self.width]


def motion_row(frames: Sequence[np.ndarray], fps: float) -> np.ndarray:
    """uint8 [H, W, 3] at `fps` -> float32 [72]. docs/extraction.md lists the values."""
    import cv2

    ticks = _distinct_frames(frames, fps)
    if len(ticks) < 2:
        return np.zeros(WIDTH, np.float32)
    grey, seconds = [cv2.cvtColor(frames[k], cv2.COLOR_RGB2GRAY) for k in ticks], np.diff(ticks) / fps
    velocity = np.stack([_displacement(*pair) for pair in pairwise(grey)]) / seconds[:, None, None, None]
    change = np.array([cv2.absdiff(*pair).mean() / 255 for pair in pairwise(grey)])
    shares = seconds / seconds.sum()

    def over_time(values: np.ndarray) -> np.ndarray:
        return np.tensordot(shares, values, axes=1)

    camera, own = _split_off_camera(velocity, aspect=grey[0].shape[1] / grey[0].shape[0])
    own_speed = np.linalg.norm(own, axis=-1)
    directions = over_time(motion_along_directions(own)).mean(axis=(0, 1))
    regions = over_time(own_speed).reshape(_REGIONS, _CELLS // _REGIONS, _REGIONS, -1).mean(axis=(1, 3))
    faster = [
        over_time((speed[..., None] > _SPEEDS).mean(axis=(1, 2)))
        for speed in (np.linalg.norm(velocity, axis=-1), own_speed)
    ]
    amounts = np.concatenate(
        [over_time(np.maximum(np.hstack([camera, -camera]), 0)), directions, *faster, regions.ravel()]
    )
    steadiness = [value for part in (camera[:, :2], own) for value in _steadiness(part, shares)]
    parts = [
        np.sqrt(amounts),  # the root keeps slow motion from vanishing beside fast
        _signed_root(over_time(camera)),
        _signed_root(over_time(own).mean(axis=(0, 1))),
        directions / (directions.sum() + _STILL) * DIRECTIONS / 2,
        steadiness,
        np.sqrt([over_time(change), change.max(), change.std()]),
        _steadiest_patches(over_time(velocity / (np.linalg.norm(velocity, axis=-1, keepdims=True) + _SLOW))),
    ]
    return np.concatenate(parts).astype(np.float32)


def _distinct_frames(frames: Sequence[np.ndarray], fps: float) -> list[int]:
    """A video slower than the clock repeats its frames. Only a frame held for a second counts as standing still."""
    ticks = [0]
    for k in range(1, len(frames)):
        if k - ticks[-1] >= fps or not np.array_equal(frames[k], frames[k - 1]):
            ticks.append(k)
    return ticks


def _displacement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[cells, cells, 2], in short sides."""
    import cv2

    flow = coarse_flow(first, second)
    return cv2.resize(flow, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA) / min(flow.shape[:2])


def _split_off_camera(velocity: np.ndarray, aspect: float) -> tuple[np.ndarray, np.ndarray]:
    """[T, cells, cells, 2] -> the whole picture's shift right and down, zoom and roll, [T, 4]; and what is left.

    These are medians, so that they follow the background and not a thing that crosses it.
    """
    line = (np.arange(_CELLS) + 0.5) / _CELLS - 0.5
    places = (line[None, :] * aspect + 1j * line[:, None]) / min(aspect, 1)
    field = velocity[..., 0] + 1j * velocity[..., 1]

    def median(values: np.ndarray) -> np.ndarray:
        return np.median(values.real, axis=(1, 2), keepdims=True) + 1j * np.median(
            values.imag, axis=(1, 2), keepdims=True
        )

    # As complex numbers, a zoom and a roll multiply each place by one factor. Opposite cells cancel the shift.
    factor = median((field - field[:, ::-1, ::-1]) / (2 * places))
    shift = median(field - factor * places)
    own = field - factor * places - shift
    camera = np.column_stack([part.ravel() for part in (shift.real, shift.imag, factor.real, factor.imag)])
    return camera, np.stack([own.real, own.imag], axis=-1)


def _steadiest_patches(headings: np.ndarray) -> np.ndarray:
    """[cells, cells, 2] -> [DIRECTIONS]: how steadily any one patch goes each way. A mean would lose a small thing."""
    import cv2

    return motion_along_directions(cv2.blur(headings, (_PATCH_CELLS, _PATCH_CELLS))).max(axis=(0, 1))


def _steadiness(velocity: np.ndarray, shares: np.ndarray) -> list[float]:
    """For [T, ..., 2]: how far the motion keeps its direction, how much its speed varies, and how it jerks."""
    velocity = velocity.reshape(len(velocity), -1, 2)
    speeds = np.linalg.norm(velocity, axis=-1).mean(axis=1)
    net = np.linalg.norm(np.tensordot(shares, velocity, axes=1), axis=-1).mean()
    jerk = np.linalg.norm(np.diff(velocity, axis=0), axis=-1).mean() if len(velocity) > 1 else 0.0
    return [float(value / (shares @ speeds + _STILL)) for value in (net, speeds.std(), jerk)]


def _signed_root(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.sqrt(np.abs(values))
