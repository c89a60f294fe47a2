"""Where in a sound somebody speaks, by Silero VAD. Its weights come with its package, so nothing is downloaded."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from pipeline.extractors.video.windows import SAMPLE_RATE

MAX_STRETCH_SECONDS = 28  # longer speech is cut at its longest pause, to fit the 30 seconds that Whisper hears
_MIN_SPEECH_MS = 150  # a quick "no"
_MARGIN_MS = 200  # the detector is late for a word's first sound, and early for its last
_USUAL_PEAK, _MAX_GAIN = 0.25, 100
_GAIN_REACH_SECONDS = 4


class Stretch(NamedTuple):
    """Speech without a pause, in samples."""

    first: int
    end: int


class VoiceDetector:
    """It has a state while it listens, so threads cannot share one."""

    def __init__(self) -> None:
        with _one_thread():  # importing it sets one thread for good, which would slow every other model
            import silero_vad

        self._find = _one_thread()(silero_vad.get_speech_timestamps)
        with warnings.catch_warnings(action="ignore"):  # about its use of torch.jit and importlib
            self._model = silero_vad.load_silero_vad()

    def stretches(self, samples: np.ndarray) -> list[Stretch]:
        # The detector takes the very start of many a sound for a word, so it first hears the opening second backwards.
        primed = np.pad(samples * _gain(samples), (SAMPLE_RATE, 0), "symmetric").clip(-1, 1)
        found = self._find(
            primed.astype(np.float32),
            self._model,
            sampling_rate=SAMPLE_RATE,
            min_speech_duration_ms=_MIN_SPEECH_MS,
            max_speech_duration_s=MAX_STRETCH_SECONDS,
            speech_pad_ms=_MARGIN_MS,
        )
        stretches = (Stretch(max(0, each["start"] - SAMPLE_RATE), each["end"] - SAMPLE_RATE) for each in found)
        return [stretch for stretch in stretches if stretch.end > _MARGIN_MS * SAMPLE_RATE / 1000]


@contextmanager
def _one_thread() -> Iterator[None]:
    """The detector's steps are so small that a second thread makes it three times slower."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _gain(samples: np.ndarray) -> np.ndarray:
    """For each sample, by the level around it. The detector misses quiet speech, which Whisper understands well."""
    starts, reach = np.arange(0, len(samples), SAMPLE_RATE), _GAIN_REACH_SECONDS * SAMPLE_RATE
    peaks = [np.percentile(np.abs(samples[max(0, at - reach) : at + SAMPLE_RATE + reach]), 99.9) for at in starts]
    gains = np.clip(_USUAL_PEAK / np.maximum(peaks, 1e-6), 1, _MAX_GAIN)
    return np.interp(np.arange(len(samples)), starts + SAMPLE_RATE / 2, gains)
