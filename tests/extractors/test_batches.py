"""What a GPU does differently, tried on the CPU: mixed batches, flow on the device, half precision, little memory."""

from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pipeline.data.features import Windowing
from pipeline.extractors.base import RowExtractor
from pipeline.extractors.flow.dis import PooledFlow
from pipeline.extractors.flow.pairs import PairCache
from pipeline.extractors.i3d.streams import DeviceTvl1I3d, RgbI3d, Tvl1I3d
from pipeline.extractors.runner import Runner, _Batches
from pipeline.extractors.video.messages import Extracted, Failed, Progress
from tests.media import write_clock_clip

CPU = torch.device("cpu")


class Watched(torch.nn.Module):
    def __init__(self, work):
        super().__init__()
        self.work, self.sizes = work, []

    def forward(self, *inputs):
        self.sizes.append(len(inputs[0]))
        return self.work(*inputs)


class AnyWidth(RowExtractor):
    name, width, prepare = "any", 0, None


def network_that(work, **changes):
    inference = AnyWidth().load([], CPU)
    vars(inference).update(network=Watched(work), threads=None, **changes)
    return inference


def test_batches_that_span_videos_give_each_video_its_own_rows(tmp_path):
    paths = [write_clock_clip(tmp_path / f"{seconds}.mp4", seconds) for seconds in (2, 0.5, 3, 1)]
    videos = [(path, ["flow"]) for path in [*paths[:2], tmp_path / "gone.mp4", *paths[2:]]]
    extractor = PooledFlow()
    extractor.cpu_batch = extractor.gpu_batch = 5

    def results(device):
        model = network_that(lambda x: x)
        runner = Runner(Windowing(), lambda: torch.device(device), {"flow": (extractor, [])}, 1, models={"flow": model})
        return {index: e for index, e in runner.run(videos) if not isinstance(e, Progress)}, model.network.sizes

    (wanted, apart), (found, mixed) = results("cpu"), results("cuda")
    assert (apart, mixed) == ([4, 1, 5, 2], [5, 5, 2])
    assert [type(found[index]) for index in range(5)] == [Extracted, Extracted, Failed, Extracted, Extracted]
    for index in (0, 1, 3, 4):
        assert np.array_equal(found[index].tracks["flow"].rows, wanted[index].tracks["flow"].rows)


def test_flow_on_the_device_takes_any_sizes_and_computes_each_pair_once():
    estimator = Watched(lambda first, second: torch.stack([first, second], dim=-1).float())
    wide, tall = (np.arange(7, dtype=np.uint8).repeat(256 * 300).reshape(7, *s) for s in [(256, 300), (300, 256)])
    network = SimpleNamespace(estimator=estimator, pairs=PairCache())
    DeviceTvl1I3d().to_device(network, [wide[:4], tall[:4], wide[1:5]], CPU)
    later = DeviceTvl1I3d().to_device(network, [wide[2:6], tall[[3, 4, 4, 4]]], CPU)
    assert estimator.sizes == [4, 3, 1, 1]
    assert (20 * later[:, :, 0, 0]).round().tolist() == [[[2, 3], [3, 4], [4, 5]], [[3, 4], [0, 0], [0, 0]]]


def test_on_a_gpu_windows_arrive_while_a_batch_runs_and_a_failed_video_leaves_no_rows():
    may_end = Event()
    extractor = SimpleNamespace(name="held", gpu_batch=2, takes_arrays=False, begin=lambda model: [])
    extractor.compute = lambda model, windows: may_end.wait(60) and windows
    batches = _Batches(extractor, None, on_cpu=False)
    for job, window in [(0, "a"), (1, "b"), (0, "c")]:
        batches.add(job, window, is_last=False)
    assert not batches.results and batches.has_pending(1)
    batches.drop(1)
    may_end.set()
    batches.run(batches.waiting)
    batches.collect()
    assert batches.results == {0: ["a", "c"]} and not batches.has_pending(0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which Triton cannot run")
def test_where_triton_cannot_run_the_decoders_compute_the_flow():
    assert type(Runner(Windowing(), lambda: torch.device("cuda"))._variant_for_device(Tvl1I3d())) is Tvl1I3d


def test_a_batch_that_does_not_fit_is_halved_until_it_does():
    def fitting(most):
        def work(windows):
            if len(windows) > most:
                raise torch.OutOfMemoryError
            return windows

        return network_that(work, batch=16)

    windows, network = np.arange(11.0, dtype=np.float32)[:, None], fitting(5)
    assert np.array_equal(network.rows(windows), windows)
    assert network.network.sizes == [11, 8, 4, 4, 3]
    with pytest.raises(torch.OutOfMemoryError):
        fitting(0).rows(windows)


@pytest.mark.parametrize(("offset", "half"), [(0, True), (300, False), (1e5, False)])
def test_half_precision_is_kept_only_if_the_rows_stay_close(offset, half):
    network = network_that(lambda x: (x + offset) @ torch.eye(8) - offset, half=True)
    windows = np.random.default_rng(0).random((3, 8), np.float32)
    exact = network.rows(windows)
    assert np.array_equal(exact, (windows + np.float32(offset)) - np.float32(offset))
    assert np.array_equal(network.rows(windows), exact) != half


def test_a_later_batch_that_overflows_half_precision_is_done_again():
    network = network_that(lambda x: x @ torch.eye(2), half=True)
    network.rows(np.ones((1, 2), np.float32))
    assert network.rows(np.full((1, 2), 1e6, np.float32)).tolist() == [[1e6, 1e6]]


def test_half_precision_that_passed_on_silence_is_tried_again():
    network = network_that(lambda x: (301 * x) @ torch.eye(8) - 300 * x, half=True)
    network.rows(np.zeros((1, 8), np.float32))
    for _ in range(16):
        assert network.half
        network.rows(np.random.default_rng(0).random((1, 8), np.float32))
    assert not network.half


def test_trained_i3d_stays_within_a_hundredth_in_half_precision(shared, paper_weights):
    network = RgbI3d().load([paper_weights / "rgb_imagenet.pt"], CPU)
    windows = [np.load(shared / "golden/i3d_rgb.npz")["frames"][:6, 80:144, 80:144]]
    network.half = True
    exact = network.rows(windows)
    assert 0 < np.linalg.norm(network.rows(windows) - exact) < 1e-2 * np.linalg.norm(exact)
