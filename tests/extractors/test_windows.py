import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.features import Windowing
from pipeline.extractors.video.windows import (
    SAMPLE_RATE,
    TIMESTAMP_SLACK_SECONDS,
    frame_count,
    patch_starts,
    row_times,
    shown_frames,
)

durations = st.floats(0.01, 300)
rates = st.one_of(st.sampled_from([6, 23.976, 25, 29.97, 60]), st.floats(0.5, 120))


@st.composite
def gapless_windowings(draw):
    window = draw(st.integers(1, 64))
    return Windowing(fps=draw(rates), window=window, stride=draw(st.integers(1, window)))


def test_a_last_partial_window_is_kept():
    assert row_times(1.5, Windowing()).tolist() == [[0, 0.64], [0.64, 1.28], [1.28, 1.5]]
    assert [len(row_times(frames / 25, Windowing())) for frames in (1, 15, 16, 17)] == [1, 1, 1, 2]


@given(durations, gapless_windowings())
def test_every_instant_is_covered_and_no_row_is_spare(duration, windowing):
    starts, ends = row_times(duration, windowing).T
    assert starts[0] == 0
    assert duration - TIMESTAMP_SLACK_SECONDS - 1e-9 <= ends[-1] <= duration
    assert (starts[1:] <= ends[:-1] + 1e-9).all()
    assert (np.diff(ends) > 0).all()


@given(durations, rates, rates)
def test_each_tick_takes_the_frame_on_screen(duration, source_fps, fps):
    source_seconds = np.arange(frame_count(duration, source_fps)) / source_fps
    count = frame_count(duration, fps)
    age = np.arange(count) / fps - source_seconds[shown_frames(source_seconds, count, fps)]
    assert (age >= -TIMESTAMP_SLACK_SECONDS - 1e-9).all()
    assert (age < 1 / source_fps + 1e-9).all()


@given(durations, gapless_windowings(), st.sampled_from([10_240, 15_600]))
def test_sound_patches_are_centred_on_their_row_and_cover_it(duration, windowing, samples):
    start, end = row_times(duration, windowing)[-1]
    firsts = np.array(patch_starts(start, end, samples, windowing))
    assert abs(firsts.mean() + samples / 2 - (start + end) / 2 * SAMPLE_RATE) <= 1
    assert firsts[0] <= start * SAMPLE_RATE + 1
    assert firsts[-1] + samples >= end * SAMPLE_RATE - 1
    assert (np.diff(firsts) <= samples + 1).all()
