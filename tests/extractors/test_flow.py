from pathlib import Path

import cv2
import numpy as np
import pytest

from pipeline.data.features import Windowing
from pipeline.extractors.flow import tvl1
from pipeline.extractors.flow.dis import DIRECTIONS, PooledFlow, coarse_flow, direction_histogram
from pipeline.extractors.flow.median import median_filter
from pipeline.extractors.flow.pairs import PairCache
from pipeline.extractors.registry import BUILT_IN
from pipeline.extractors.video.windows import Window
from tests.media import sliding_texture


@pytest.mark.parametrize(("shift", "direction"), [((0, 3), 0), ((3, 0), 2), ((0, -3), 4), ((-3, 0), 6)])
def test_pooled_flow_gives_the_direction_and_speed(shift, direction):
    pooled = direction_histogram(coarse_flow(*sliding_texture(2, shift))).reshape(-1, DIRECTIONS)
    assert (pooled.argmax(axis=1) == direction).all()
    assert pooled[:, direction].mean() == pytest.approx(3 / 256, rel=0.1)


@pytest.mark.parametrize("window", [1, 4, 5])
def test_a_light_row_holds_the_speed_for_any_window(window):
    frames = list(np.repeat(sliding_texture(window + 1, (0, 2))[..., None], 3, axis=3))
    row = PooledFlow().prepare(Window(Windowing(window=window), 0, window / 25, 0, frames, None))
    assert np.square(row[::DIRECTIONS]).mean() == pytest.approx(2 * 25 / 256, rel=0.1)


def test_overlapping_windows_compute_each_frame_pair_once():
    frames, pairs, computed = np.arange(40, dtype=np.uint8).reshape(40, 1, 1), PairCache(), []

    def compute(new):
        computed.extend(firsts := [first.item() for first, _ in new])
        return firsts

    for first in range(0, 24, 4):
        assert pairs.results([frames[first : first + 17]], compute) == list(range(first, first + 16))
    assert computed == list(range(36))


@pytest.mark.parametrize("width", [64, 85])
def test_tvl1_is_opencvs_up_to_the_edges(width, monkeypatch):
    """The file has two pictures, and what OpenCV 5.1's `DualTVL1OpticalFlow.create(nscales=2, warps=1)` gives."""
    # Few steps, because each warp multiplies differences in rounding.
    monkeypatch.setattr(tvl1, "LEVELS", 2)
    monkeypatch.setattr(tvl1, "WARPS", 1)
    stored = np.load(Path(__file__).with_name("opencv_tvl1.npz"))
    texture, wanted = stored[f"picture_{width}"], stored[f"flow_{width}"]
    pair = texture, np.roll(texture, (1, -2), (0, 1))
    assert np.abs(tvl1.tvl1_flow(*pair) - wanted).max() < 0.005


@pytest.mark.parametrize("size", [(300, 301), (3, 7)])
def test_the_median_from_minima_and_maxima_is_opencvs(size):
    picture = np.random.default_rng(0).random(size, np.float32)
    median_filter(picture, filtered := np.empty_like(picture))
    assert np.array_equal(filtered, cv2.medianBlur(picture, 5))


@pytest.mark.parametrize("name", ["tvl1-i3d", "dis-i3d"])
def test_i3d_gets_the_motion_in_twentieths_of_a_pixel(name):
    texture = cv2.resize(np.random.default_rng(0).integers(0, 255, (32, 43, 3), np.uint8), (341, 256))
    frames = [np.roll(texture, (-index, 3 * index), (0, 1)) for index in range(3)]
    flow = BUILT_IN[name]().prepare(Window(Windowing(window=2), 0, 0.08, 0, frames, None))
    assert flow.shape == (2, 224, 224, 2)
    assert np.abs(20 * flow - [3, -1]).mean() < 0.1
