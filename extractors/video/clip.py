"""A clip as a stream of sliding windows, of which only one is in memory."""

from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from pipeline.data.features import Windowing
from pipeline.extractors.video.decoding import read_frames, resized
from pipeline.extractors.video.probe import Probe
from pipeline.extractors.video.sound import Sound
from pipeline.extractors.video.windows import SAMPLE_RATE, Window, frame_count, row_times, window_starts

_SOUND_MARGIN_SECONDS = 2  # a sound patch may reach this far before its window


def sliding_windows(
    clip: Probe, windowing: Windowing, with_frames: bool = True, threads: int = 1, sharp: bool = False
) -> Generator[Window, None, None]:
    if windowing.decoder_version == 1:
        clip = replace(clip, untagged_hd=False)  # BT.601, like the rows that the set already has
    starts = window_starts(frame_count(clip.duration_seconds, windowing.fps), windowing)
    times = row_times(clip.duration_seconds, windowing)
    held: deque[np.ndarray] = deque(maxlen=windowing.window + 1)
    taken = 0
    with closing(read_frames(clip, windowing.fps, sharp)) as frames, closing(Sound(clip)) as sound:
        for first, (start_seconds, end_seconds) in zip(starts, times, strict=True):
            while with_frames and taken <= first + windowing.window:
                frame = next(frames, None)
                held.append(held[-1] if frame is None else frame)
                taken += 1
            sound.forget_before(int((start_seconds - _SOUND_MARGIN_SECONDS) * SAMPLE_RATE))
            usual = [resized(frame, clip) for frame in held] if sharp else list(held)
            window = Window(windowing, start_seconds, end_seconds, first, usual, sound, clip.duration_seconds, threads)
            yield replace(window, sharp_frames=list(held)) if sharp else window
