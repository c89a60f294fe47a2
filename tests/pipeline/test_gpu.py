"""A GPU gives what the CPU gives. These need no download and no ffmpeg."""

import json
import shutil
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pipeline.extractors import vggish
from pipeline.extractors.flow.pairs import PairCache
from pipeline.extractors.flow.tvl1 import tvl1_flow
from pipeline.extractors.i3d import network as i3d
from pipeline.extractors.i3d.streams import DeviceTvl1I3d, DisI3d, RgbI3d, scaled_crop
from tests.media import sliding_texture

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

UNTRAINED = {
    RgbI3d: (lambda: i3d.I3D(3), lambda random: random.integers(0, 256, (16, 224, 224, 3), np.uint8)),
    DisI3d: (lambda: i3d.I3D(2), lambda random: random.uniform(-1, 1, (16, 224, 224, 2)).astype(np.float32)),
    vggish.Vggish: (vggish.untrained_vggish, lambda random: random.uniform(-1, 1, (1, 15_600)).astype(np.float32)),
}


@pytest.mark.parametrize("extractor", UNTRAINED)
def test_rows_are_the_cpus(extractor, tmp_path):
    make_network, make_window = UNTRAINED[extractor]
    torch.manual_seed(0)
    state = make_network().state_dict()
    for value in state.values():
        if value.ndim > 1:
            torch.nn.init.kaiming_normal_(value)  # or the input fades away from layer to layer
    torch.save(state, tmp_path / "weights.pt")
    windows = [make_window(np.random.default_rng(seed)) for seed in range(3)]
    cpu, rounding = extractor().load([tmp_path / "weights.pt"], torch.device("cpu")), extractor()
    rounding.may_round = True
    gpu = rounding.load([tmp_path / "weights.pt"], torch.device("cuda"))
    wanted = cpu.rows(windows)
    assert np.linalg.norm(wanted[0] - wanted[1]) > 1e-3 * np.linalg.norm(wanted[0]), "the rows ignore their input"
    exact = gpu.rows(windows)  # the first batch is float32, and decides whether the next is half precision
    assert np.linalg.norm(exact - wanted) < 1e-4 * np.linalg.norm(wanted)
    assert gpu.half
    assert 0 < np.linalg.norm(gpu.rows(windows) - exact) < 1e-2 * np.linalg.norm(wanted)
    labels = [extractor().labels(model.network, wanted) for model in (gpu, cpu)]
    assert labels[0] == pytest.approx(labels[1], abs=1e-3)
    assert len(labels[0]) == (3 if extractor is RgbI3d else 0)


def test_flow_is_the_cpus():
    assert DeviceTvl1I3d().runs_on(torch.device("cuda"))
    windows = [sliding_texture(3, (1, -2)), sliding_texture(3, (0, 3), size=(256, 455))]
    wanted = [[scaled_crop(tvl1_flow(*pair)) for pair in pairwise(frames)] for frames in windows]
    network = SimpleNamespace(estimator=DeviceTvl1I3d().load_estimator([]), pairs=PairCache())
    flows = DeviceTvl1I3d().to_device(network, windows, torch.device("cuda")).cpu().numpy()
    assert 20 * np.linalg.norm(flows - wanted, axis=-1).mean() < 0.05


def test_mixed_precision_learns_the_video_and_the_model_answers_alike_on_a_cpu(imported, corpus, tmp_path):
    imported("train", *corpus.training, "--tasks", "rlm,vasm,clm", "--device", "cuda")
    answers = {}
    for device in ("cuda", "cpu"):
        shutil.rmtree(imported.work / "answers", ignore_errors=True)
        output = tmp_path / f"{device}.json"
        imported("generate", "--dialogs", corpus.folder / "questions.json", "--output", output, "--device", device)
        answers[device] = [entry["dialog"][-1]["answer"] for entry in json.loads(output.read_text())["dialogs"]]
    assert answers["cuda"] == answers["cpu"]
    assert corpus.accuracy(answers["cuda"]) >= 0.9
    output = tmp_path / "bfloat16.json"
    imported("generate", "--dialogs", corpus.folder / "questions.json", "--output", output, "--precision", "auto")
    assert (
        corpus.accuracy([entry["dialog"][-1]["answer"] for entry in json.loads(output.read_text())["dialogs"]]) >= 0.9
    )
