"""The siglip set's motion stream."""

import cv2
import numpy as np
import pytest

from pipeline.data.features import Windowing
from pipeline.extractors.flow.motion import MotionStatistics, motion_row
from pipeline.extractors.video.windows import Window
from tests.media import sliding_texture

CAMERA, OWN, REGIONS = slice(41, 45), slice(45, 47), slice(32, 41)  # as docs/extraction.md lists them


def coloured(frames):
    return [cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB) for frame in frames]


def speeds(values):
    return np.sign(values) * values**2


def thing_moving(top, left, step):
    frames = sliding_texture(11, (0, 0))
    for index, frame in enumerate(frames):
        frame[top : top + 64, left + step * index :][:, :64] = sliding_texture(1, (0, 0), (64, 64), seed=1)[0]
    return motion_row(coloured(frames), 10)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_pan_has_its_true_speed_also_in_a_video_that_is_slower_than_the_clock(repeats):
    frames = sliding_texture(7, (-repeats, 2 * repeats)).repeat(repeats, axis=0)
    assert speeds(motion_row(coloured(frames), 10)[CAMERA]) == pytest.approx([20 / 256, -10 / 256, 0, 0], abs=0.008)


def test_a_zoom_and_a_roll_are_the_cameras():
    [still] = sliding_texture(1, (0, 0))
    frames = [cv2.warpAffine(still, cv2.getRotationMatrix2D((170, 128), -k, 1.02**k), (341, 256)) for k in range(6)]
    assert speeds(motion_row(coloured(frames), 10)[CAMERA]) == pytest.approx([0, 0, 0.2, np.radians(10)], abs=0.03)


def test_the_same_motion_anywhere_differs_only_in_the_values_that_say_where():
    here, there, back = thing_moving(16, 40, 4), thing_moving(170, 200, 4), thing_moving(16, 80, -4)
    assert (here[REGIONS].argmax(), there[REGIONS].argmax() // 3) == (0, 2)
    assert here[OWN][0] > 0 > back[OWN][0]
    assert np.linalg.norm(np.delete(here - there, REGIONS)) < 0.2 * np.linalg.norm(np.delete(here - back, REGIONS))


def test_a_frozen_picture_counts_as_standing_still():
    frames = coloured(sliding_texture(11, (0, 3)))
    assert speeds(motion_row(frames + frames[-1:] * 20, 10)[CAMERA])[0] == pytest.approx(10 / 256, rel=0.1)
    assert np.abs(motion_row(frames[:1] * 31, 10)).max() < 0.01


def test_a_last_window_of_one_frame_has_the_motion_that_led_up_to_it():
    frames, prepare, clock = (
        coloured(sliding_texture(31, (0, 3))),
        MotionStatistics().prepare,
        Windowing(fps=10, window=30),
    )
    whole = prepare(Window(clock, 0, 3, 0, frames, None, 3.05))
    assert prepare(Window(clock, 3, 3.05, 30, frames[-1:] * 31, None, 3.05))[CAMERA][0] == pytest.approx(
        whole[CAMERA][0], rel=0.05
    )


@pytest.mark.parametrize(("step", "direction"), [(3, 0), (-3, 4)])
def test_a_small_slow_thing_shows_its_direction_before_a_shaking_background(step, direction):
    [still], [thing] = sliding_texture(1, (0, 0)), sliding_texture(1, (0, 0), (64, 64), seed=1)
    frames = np.stack([np.roll(still, 6 * (index % 2), axis=1) for index in range(11)])
    for index, frame in enumerate(frames):
        frame[100:164, 140 + step * index :][:, :64] = thing
    steadiest = motion_row(coloured(frames), 10)[64:]
    assert steadiest.argmax() == direction
    assert steadiest[direction] > 2 * steadiest[4 - direction]
