"""A GPU gives what the CPU gives. These need no download and no ffmpeg."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch

from extractors import i3d, vggish
from extractors.device_flow import DeviceFlow
from extractors.inputs import scaled_crop
from extractors.networks import Network
from extractors.table import EXTRACTORS
from extractors.tvl1 import tvl1_flow
from extractors.tvl1_torch import TVL1
from tests.media import sliding_texture

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

UNTRAINED = {
    "i3d": (lambda: i3d.I3D(3), lambda random: random.integers(0, 256, (16, 224, 224, 3), np.uint8)),
    "tvl1-i3d": (lambda: i3d.I3D(2), lambda random: random.uniform(-1, 1, (16, 224, 224, 2)).astype(np.float32)),
    "vggish": (vggish.VGGish, lambda random: random.uniform(-1, 1, (1, 15_600)).astype(np.float32)),
}


@pytest.mark.parametrize("name", UNTRAINED)
def test_rows_are_the_cpus(name, tmp_path):
    make_network, make_window = UNTRAINED[name]
    torch.manual_seed(0)
    state = make_network().state_dict()
    for value in state.values():
        if value.ndim > 1:
            torch.nn.init.kaiming_normal_(value)  # or the input fades away from layer to layer
    torch.save(state, tmp_path / "weights.pt")
    windows = [make_window(np.random.default_rng(seed)) for seed in range(3)]
    cpu, gpu = (Network(EXTRACTORS[name], [tmp_path / "weights.pt"], torch.device(d)) for d in ("cpu", "cuda"))
    wanted = cpu.rows(windows)
    for bound in (1e-4, 1e-2):  # the first batch is float32, and decides whether the next is half precision
        assert np.linalg.norm(gpu.rows(windows) - wanted) < bound * np.linalg.norm(wanted)
    assert list(gpu.labels(wanted)) == list(cpu.labels(wanted))


def test_flow_is_the_cpus():
    windows = [sliding_texture(3, (1, -2)), sliding_texture(3, (0, 3), size=(256, 455))]
    wanted = [[scaled_crop(tvl1_flow(*pair)) for pair in pairwise(frames)] for frames in windows]
    flows = DeviceFlow(TVL1(), torch.device("cuda")).of(windows, 64).cpu().numpy()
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
