"""Parity with the published network definitions."""

import json
from itertools import pairwise

import numpy as np
import pytest
import torch
from torchvision.models.video import R3D_18_Weights

from data.errors import UserError
from data.features import Windowing
from extractors import i3d, inputs, vggish
from extractors.clip import sliding_windows
from extractors.i3d_fast import FastI3D
from extractors.networks import Network
from extractors.probe import probe
from extractors.table import EXTRACTORS
from extractors.tvl1 import tvl1_flow


def relative_error(ours, golden):
    return np.linalg.norm(ours - golden) / np.linalg.norm(golden)


def network(name, folder):
    return Network(EXTRACTORS[name], [folder / EXTRACTORS[name].weights.name], torch.device("cpu"))


def test_i3d_rgb_gives_the_golden_row(shared, paper_weights):
    golden = np.load(shared / "golden/i3d_rgb.npz")
    assert relative_error(network("i3d", paper_weights).rows([golden["frames"]])[0], golden["row"]) < 1e-4


def test_i3d_flow_gives_the_golden_row(shared, paper_weights):
    golden = np.load(shared / "golden/i3d_flow.npz")
    window = np.stack([inputs.scaled_crop(flow) for flow in golden["flow"].astype(np.float32)])
    assert relative_error(network("tvl1-i3d", paper_weights).rows([window])[0], golden["row"]) < 1e-4


def test_tvl1_gives_the_golden_flow(shared):
    golden = np.load(shared / "golden/i3d_flow.npz")
    flows = np.stack([tvl1_flow(*pair) for pair in pairwise(golden["grey"])])
    assert np.linalg.norm(flows - golden["flow"], axis=-1).mean() < 0.01


def test_the_gpus_way_to_the_flow_row_gives_the_golden_one(shared, paper_weights):
    golden = np.load(shared / "golden/i3d_flow.npz")
    ours = Network(EXTRACTORS["tvl1-i3d"].on_gpu, [paper_weights / "flow_imagenet.pt"], torch.device("cpu"))
    assert relative_error(ours.rows([golden["grey"]])[0], golden["row"]) < 1e-3
    flows = 20 * ours.flow.of([golden["grey"]], 4)[0].numpy()
    assert np.linalg.norm(flows - golden["flow"][:, 16:240, 58:282], axis=-1).mean() < 0.02


@pytest.mark.parametrize("frames", [1, 5, 18, 32])
def test_the_fast_i3d_equals_the_plain_one_for_any_window(frames, paper_weights):
    plain = i3d.load(paper_weights / "rgb_imagenet.pt", channels=3)
    windows = torch.rand(2, frames, 50, 64, 3, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        assert relative_error(FastI3D(plain)(windows), plain(windows)) < 1e-4


def test_log_mel_and_vggish_give_the_golden_values(shared, paper_weights):
    golden = np.load(shared / "golden/vggish.npz")
    patches = torch.from_numpy(golden["waveform"]).float().unfold(0, inputs.VGGISH_PATCH_SAMPLES, 96 * 160)
    assert relative_error(vggish.log_mel(patches).numpy(), golden["log_mel"]) < 1e-4
    rows = network("vggish", paper_weights).rows(list(patches[:, None].numpy()))
    assert relative_error(rows, golden["embedding"]) < 1e-4


def test_decoding_resizing_and_cropping_give_the_golden_frames(shared):
    clip = probe(shared / "clips/v_CricketShot_g04_c01.avi")
    third = list(sliding_windows(clip, Windowing()))[2]
    assert np.array_equal(inputs.cropped_frames()(third), np.load(shared / "golden/i3d_rgb.npz")["frames"])


def test_class_names_are_in_logit_order(shared):
    golden = (shared / "golden/kinetics400_labels.txt").read_text().splitlines()
    assert R3D_18_Weights.KINETICS400_V1.meta["categories"] == golden


def test_a_file_in_the_published_layout_and_older_format_loads_unchanged(shared, tmp_path):
    layout = json.loads((shared / "golden/layouts.json").read_text())["rgb_imagenet.pt"]
    state = {key: torch.rand(shape) for key, shape in layout.items()}
    torch.save(state, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    loaded = i3d.load(tmp_path / "old.pt", channels=3).state_dict()
    assert all(torch.equal(loaded[key], value) for key, value in state.items())


def test_another_networks_weights_are_refused(paper_weights):
    with pytest.raises(UserError, match="other than this network's weights"):
        Network(EXTRACTORS["i3d"], [paper_weights / "flow_imagenet.pt"], torch.device("cpu"))


def test_a_weight_file_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    torch.save({"weight": MakesAFolder()}, tmp_path / "rgb_imagenet.pt")
    with pytest.raises(UserError, match="damaged"):
        network("i3d", tmp_path)
    assert not (tmp_path / "ran").exists()
