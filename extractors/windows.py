"""Every conversion between seconds, frames, samples and rows. Frame `k` is shown at `k / fps` seconds."""

import math

import numpy as np

from data.features import Windowing

SAMPLE_RATE = 16_000
# Containers round timestamps, Matroska to a millisecond; a frame that late still counts as on time.
TIMESTAMP_SLACK_SECONDS = 0.002
SCENES = Windowing(fps=2, window=60, stride=60)  # the 30 seconds that one caption covers


def frame_count(duration_seconds: float, fps: float) -> int:
    return max(1, math.ceil((duration_seconds - TIMESTAMP_SLACK_SECONDS) * fps))


def shown_frames(source_seconds: np.ndarray, count: int, fps: float) -> np.ndarray:
    """For each of the clock's frames, the index of the source frame that a player has on screen."""
    instants = np.arange(count) / fps + TIMESTAMP_SLACK_SECONDS
    return np.maximum(np.searchsorted(source_seconds, instants, side="right") - 1, 0)


def window_starts(frames: int, windowing: Windowing) -> range:
    """Each row's first frame. A last partial window is kept, unless the one before reached the end."""
    last = max(0, math.ceil((frames - windowing.window) / windowing.stride)) * windowing.stride
    return range(0, min(last + 1, frames), windowing.stride)


def row_times(duration_seconds: float, windowing: Windowing) -> np.ndarray:
    """[T, 2]: each row's start and end in seconds."""
    starts = np.array(window_starts(frame_count(duration_seconds, windowing.fps), windowing))
    return np.minimum(np.stack([starts, starts + windowing.window], axis=1) / windowing.fps, duration_seconds)


def patch_starts(start_seconds: float, end_seconds: float, patch_samples: int, windowing: Windowing) -> list[int]:
    """First samples of the sound patches for a row: one centred on it, or as many as cover it."""
    count = math.ceil(round(windowing.window / windowing.fps * SAMPLE_RATE) / patch_samples)
    centres = start_seconds + (np.arange(count) + 0.5) / count * (end_seconds - start_seconds)
    return [round(centre * SAMPLE_RATE - patch_samples / 2) for centre in centres]
