"""What the decoder makes of a clock clip."""

from contextlib import closing

import numpy as np

from pipeline.extractors.video.decoding import read_frames
from pipeline.extractors.video.probe import probe
from pipeline.extractors.video.sound import Sound
from pipeline.extractors.video.windows import SAMPLE_RATE
from tests.media import time_shown

TICKS = np.arange(100) / 25


def times_shown(path):
    return np.array([time_shown(frame) for frame in read_frames(probe(path), 25)])


def sound_of(path):
    clip = probe(path)
    with closing(Sound(clip)) as sound:
        return sound.samples(0, round(clip.duration_seconds * SAMPLE_RATE))


def beep_seconds(path):
    return np.argmax(np.abs(sound_of(path)) > 0.2) / SAMPLE_RATE
