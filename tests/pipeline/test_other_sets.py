"""The sets with RAFT and the I3D ResNet-50 give what those libraries' networks give, here with untrained weights."""

import sys

import numpy as np
import pytest
import torch
from pytorchvideo.models.hub import i3d_r50
from torchvision.models.optical_flow import Raft_Large_Weights, raft_large

from pipeline.extractors.i3d import network as i3d
from pipeline.extractors.i3d.resnet import I3D_R50
from pipeline.extractors.i3d.streams import I3D_FLOW, RAFT
from pipeline.extractors.video.decoding import read_frames
from pipeline.extractors.video.probe import probe
from tests.media import ffmpeg


@pytest.fixture
def clip(tmp_path):
    torch.manual_seed(0)
    return ffmpeg("-f lavfi -i testsrc2=s=260x256:r=25:d=0.64 -pix_fmt yuv420p", tmp_path / "videos/a.mp4")


def frames_of(clip):
    return torch.from_numpy(np.stack(list(read_frames(probe(clip), 25)))).movedim(-1, 1)


def assert_exported(cli, folder, stream, wanted):
    cli("export", "--output", folder / "out")
    assert np.linalg.norm(np.load(folder / "out" / stream / "a.npy")[0] - wanted.numpy()) < 1e-4 * wanted.norm()


@torch.no_grad()
def test_r50_rows_are_the_mean_of_its_last_feature_map(cli, clip, tmp_path, monkeypatch):
    network = i3d_r50().eval()
    torch.save({"epoch": 1, "model_state": network.state_dict()}, tmp_path / I3D_R50.name)
    assert I3D_R50.is_genuine(tmp_path / I3D_R50.name)
    command = ["extract", "--videos", clip, "--features", "paper-r50", "--streams", "rgb", "--weights", tmp_path]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pytorchvideo", None)
        assert "pip install 'pytorchvideo>=0.1.5'" in cli.error(*command)
    cli(*command)
    x = (frames_of(clip)[1::2, :, 16:240, 18:242].transpose(0, 1)[None] / 255 - 0.45) / 0.225
    for block in network.blocks[:-1]:
        x = block(x)
    assert_exported(cli, tmp_path, "rgb", x.mean(dim=(0, 2, 3, 4)))


@torch.no_grad()
def test_raft_flow_reaches_i3d_cropped_and_scaled_and_both_files_are_in_the_key(cli, clip, tmp_path):
    assert RAFT.url == Raft_Large_Weights.DEFAULT.url
    raft, network = raft_large().eval(), i3d.I3D(2).eval()
    for weight in network.parameters():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight)  # or the input fades away from layer to layer
    torch.save(raft.state_dict(), tmp_path / RAFT.name)
    torch.save(network.state_dict(), tmp_path / I3D_FLOW.name)
    command = ["extract", "--videos", clip, "--features", "paper-raft", "--streams", "flow", "--weights", tmp_path]
    cli(*command, "--window", 1, "--stride", 16, "--precision", "float32")
    pair = torch.nn.functional.pad(frames_of(clip)[:2].float() / 255, (0, 4, 0, 0), "replicate").split(1)
    flow = raft(*Raft_Large_Weights.DEFAULT.transforms()(*pair))[-1][..., 16:240, 18:242].movedim(1, -1)
    assert_exported(cli, tmp_path, "flow", network(flow[None].clamp(-20, 20) / 20)[0])
    torch.save(raft_large().state_dict(), tmp_path / RAFT.name)
    assert cli.json(*command, "--window", 1, "--stride", 16)["computed"] == 1
