import cv2
import numpy as np
import pytest
import torch

from data.features import Windowing
from extractors import inputs, tvl1
from extractors.clip import Window, sliding_windows
from extractors.flow import DIRECTIONS, PairCache, coarse_flow, direction_histogram
from extractors.probe import probe
from extractors.table import EXTRACTORS
from extractors.tvl1_torch import TVL1, median_filtered
from tests.media import sliding_texture


@pytest.mark.parametrize(("shift", "direction"), [((0, 3), 0), ((3, 0), 2), ((0, -3), 4), ((-3, 0), 6)])
def test_pooled_flow_gives_the_direction_and_speed(shift, direction):
    pooled = direction_histogram(coarse_flow(*sliding_texture(2, shift))).reshape(-1, DIRECTIONS)
    assert (pooled.argmax(axis=1) == direction).all()
    assert pooled[:, direction].mean() == pytest.approx(3 / 256, rel=0.1)


@pytest.mark.parametrize("window", [1, 4, 5])
def test_a_light_row_holds_the_speed_for_any_window(window):
    frames = list(np.repeat(sliding_texture(window + 1, (0, 2))[..., None], 3, axis=3))
    row = inputs.pooled_flow()(Window(Windowing(window=window), 0, window / 25, 0, frames, None))
    assert np.square(row[::DIRECTIONS]).mean() == pytest.approx(2 * 25 / 256, rel=0.1)


def test_overlapping_windows_compute_each_frame_pair_once(clock_clip):
    calls = []
    pairs = PairCache(lambda first, second: calls.append(1) or len(calls) - 1)
    results = [pairs.of(window) for window in sliding_windows(probe(clock_clip), Windowing(stride=4))]
    assert results == [list(range(first, first + 16)) for first in range(0, 85, 4)]


@pytest.mark.parametrize("shape", [(64, 85), (85, 64)])
def test_tvl1_is_opencvs_up_to_the_edges(shape, monkeypatch):
    # Few steps, because each warp multiplies differences in rounding.
    monkeypatch.setattr(tvl1, "LEVELS", 2)
    monkeypatch.setattr(tvl1, "WARPS", 1)
    texture = cv2.resize(np.random.default_rng(0).integers(0, 255, (16, 16), np.uint8), shape)
    pair = texture, np.roll(texture, (1, -2), (0, 1))
    wanted = cv2.optflow.DualTVL1OpticalFlow.create(nscales=2, warps=1).calc(*pair, None)
    assert np.abs(tvl1.tvl1_flow(*pair) - wanted).max() < 0.005


@pytest.mark.parametrize("size", [(87, 64), (64, 85)])
def test_batched_tvl1_is_the_compiled_one_for_pairs_that_converge_at_different_times(size, monkeypatch):
    monkeypatch.setattr(tvl1, "LEVELS", 2)
    monkeypatch.setattr(tvl1, "WARPS", 2)
    pairs = np.stack([sliding_texture(2, shift, size) for shift in [(0, 1), (0, 0), (2, -3), (1, 0)]])
    flows = TVL1()(*torch.from_numpy(pairs).unbind(1)).numpy()
    errors = np.abs(flows - [tvl1.tvl1_flow(*pair) for pair in pairs])
    assert errors.mean(axis=(1, 2, 3)).max() < 1e-3


def test_the_median_from_minima_and_maxima_is_opencvs():
    picture = np.random.default_rng(0).random((300, 301), np.float32)
    assert np.array_equal(median_filtered(torch.from_numpy(picture)[None, None])[0, 0], cv2.medianBlur(picture, 5))


@pytest.mark.parametrize("name", ["tvl1-i3d", "dis-i3d"])
def test_i3d_gets_the_motion_in_twentieths_of_a_pixel(name):
    texture = cv2.resize(np.random.default_rng(0).integers(0, 255, (32, 43, 3), np.uint8), (341, 256))
    frames = [np.roll(texture, (-index, 3 * index), (0, 1)) for index in range(3)]
    flow = getattr(inputs, EXTRACTORS[name].prepare)()(Window(Windowing(window=2), 0, 0.08, 0, frames, None))
    assert flow.shape == (2, 224, 224, 2)
    assert np.abs(20 * flow - [3, -1]).mean() < 0.1
