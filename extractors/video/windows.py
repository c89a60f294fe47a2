"""Windows, and every conversion between seconds, frames, samples and rows. Frame `k` is shown at `k / fps` seconds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pipeline.data.features import Pictures, Windowing

if TYPE_CHECKING:
    from pipeline.extractors.video.sound import Sound

SAMPLE_RATE = 16_000
# Containers round timestamps, Matroska to a millisecond; a frame that late still counts as on time.
TIMESTAMP_SLACK_SECONDS = 0.002
SCENES = Windowing(fps=2, window=60, stride=60)  # the 30 seconds that one caption covers


@dataclass(frozen=True)
class Window:
    windowing: Windowing
    start_seconds: float
    end_seconds: float
    first_frame: int
    frames: list[np.ndarray]  # `window + 1` of uint8 RGB [H, W, 3]; flow needs the frame that follows
    sound: "Sound"
    clip_seconds: float = 0.0
    threads: int = 1  # that its preparation may use
    sharp_frames: Sequence[np.ndarray] = ()  # `frames` with a short side of up to 512, for an extractor that asks

    @property
    def is_last(self) -> bool:
        return self.end_seconds >= self.clip_seconds - TIMESTAMP_SLACK_SECONDS

    @property
    def shown_frames(self) -> list[np.ndarray]:
        """Without the frame that follows, and without the repeats that fill a last partial window."""
        return self.frames[: frame_count(self.end_seconds - self.start_seconds, self.windowing.fps)]

    @property
    def middle_frame(self) -> np.ndarray:
        return self.shown_frames[len(self.shown_frames) // 2]

    def pictures(self, count: int, start_seconds: float, end_seconds: float) -> Pictures:
        """Of `count` frames spread evenly between two times, those that lie in this window."""
        fps, instants = self.windowing.fps, np.linspace(start_seconds, end_seconds, 2 * count + 1)[1::2]
        places = np.unique((instants * fps).astype(int)) - self.first_frame
        places = places[(places >= 0) & (places < self.windowing.window)]
        return Pictures(np.stack(self.frames)[places], (self.first_frame + places) / fps)

    def samples(self, at_least: int = 0) -> np.ndarray:
        """float32 [samples] at 16 kHz: its own sound, which begins earlier if it is shorter than `at_least`."""
        end = round(self.end_seconds * SAMPLE_RATE)
        first = min(round(self.start_seconds * SAMPLE_RATE), end - at_least)
        return self.sound.samples(first, end - first)

    def patches(self, samples: int) -> np.ndarray:
        """float32 [patches, samples]"""
        starts = patch_starts(self.start_seconds, self.end_seconds, samples, self.windowing)
        return np.stack([self.sound.samples(first, samples) for first in starts])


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
