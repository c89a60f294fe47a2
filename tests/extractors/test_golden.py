"""Parity with the published network definitions."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.data.errors import UserError
from pipeline.data.features import Windowing
from pipeline.data.packed_weights import is_bfloat16_cpu
from pipeline.extractors import vggish
from pipeline.extractors.flow.tvl1 import tvl1_flow
from pipeline.extractors.i3d import network as i3d
from pipeline.extractors.i3d.fast import FastI3D
from pipeline.extractors.i3d.streams import RgbI3d, scaled_crop
from pipeline.extractors.registry import BUILT_IN
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.probe import probe


def relative_error(ours, golden):
    return np.linalg.norm(ours - golden) / np.linalg.norm(golden)


def network(name, folder):
    return BUILT_IN[name]().load([folder / BUILT_IN[name].weights[0].name], torch.device("cpu"))


def test_i3d_rgb_gives_the_golden_row(shared, paper_weights):
    golden = np.load(shared / "golden/i3d_rgb.npz")
    assert relative_error(network("i3d", paper_weights).rows([golden["frames"]])[0], golden["row"]) < 1e-4


def test_i3d_flow_gives_the_golden_row(shared, paper_weights):
    golden = np.load(shared / "golden/i3d_flow.npz")
    window = np.stack([scaled_crop(flow) for flow in golden["flow"].astype(np.float32)])
    assert relative_error(network("tvl1-i3d", paper_weights).rows([window])[0], golden["row"]) < 1e-4


def test_tvl1_gives_the_golden_flow(shared):
    golden = np.load(shared / "golden/i3d_flow.npz")
    flows = np.stack([tvl1_flow(*pair) for pair in pairwise(golden["grey"])])
    assert np.linalg.norm(flows - golden["flow"], axis=-1).mean() < 0.01


@pytest.mark.skipif(not is_bfloat16_cpu(torch.device("cpu")), reason="needs a CPU with AVX-512 BF16")
def test_i3d_in_bfloat16_stays_near_the_golden_row(shared, paper_weights):
    golden, extractor = np.load(shared / "golden/i3d_rgb.npz"), RgbI3d()
    extractor.may_round = True
    model = extractor.load([paper_weights / "rgb_imagenet.pt"], torch.device("cpu"))
    assert 1e-3 < relative_error(model.rows([golden["frames"]])[0], golden["row"]) < 0.012
    assert not model.is_exact


@pytest.mark.parametrize("frames", [1, 5, 18, 32])
def test_the_fast_i3d_equals_the_plain_one_for_any_window(frames, paper_weights):
    plain = i3d.load(paper_weights / "rgb_imagenet.pt", channels=3)
    windows = torch.rand(2, frames, 50, 64, 3, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        assert relative_error(FastI3D(plain)(windows), plain(windows)) < 1e-4


def test_log_mel_and_vggish_give_the_golden_values(shared, paper_weights):
    golden = np.load(shared / "golden/vggish.npz")
    patches = torch.from_numpy(golden["waveform"]).float().unfold(0, vggish.PATCH_SAMPLES, 96 * 160)
    assert relative_error(vggish.log_mel(patches).numpy(), golden["log_mel"]) < 1e-4
    rows = network("vggish", paper_weights).rows(list(patches[:, None].numpy()))
    assert relative_error(rows, golden["embedding"]) < 1e-4


def test_decoding_resizing_and_cropping_give_the_golden_frames(shared):
    clip = probe(shared / "clips/v_CricketShot_g04_c01.avi")
    third = list(sliding_windows(clip, Windowing()))[2]
    assert np.array_equal(RgbI3d().prepare(third), np.load(shared / "golden/i3d_rgb.npz")["frames"])


def test_class_names_are_in_logit_order(shared):
    golden = (shared / "golden/kinetics400_labels.txt").read_text().splitlines()
    assert i3d.CLASS_NAMES.read_text().splitlines() == golden


def test_a_file_in_the_published_layout_and_older_format_loads_unchanged(shared, tmp_path):
    layout = json.loads((shared / "golden/layouts.json").read_text())["rgb_imagenet.pt"]
    state = {key: torch.rand(shape) for key, shape in layout.items()}
    torch.save(state, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    loaded = i3d.load(tmp_path / "old.pt", channels=3).state_dict()
    assert all(torch.equal(loaded[key], value) for key, value in state.items())


def test_another_networks_weights_are_refused(paper_weights):
    with pytest.raises(UserError, match="other than this network's weights"):
        RgbI3d().load([paper_weights / "flow_imagenet.pt"], torch.device("cpu"))


def test_a_weight_file_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    torch.save({"weight": MakesAFolder()}, tmp_path / "rgb_imagenet.pt")
    with pytest.raises(UserError, match="damaged"):
        network("i3d", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_light_sound_rows_are_those_of_transformers_own_front_end_and_encoder():
    import transformers

    from pipeline.extractors.weights import WeightFinder

    extractor, patches = BUILT_IN["whisper"](), np.random.default_rng(0).normal(0, 0.1, (2, 10_240)).astype(np.float32)
    patches[1, 5000:] = 0
    path = Path(WeightFinder({}, None).find(extractor.weights[0], None).path)
    encoder = transformers.WhisperModel.from_pretrained(path.parent).encoder
    encoder.config.max_source_positions = 32
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:32])
    mel = transformers.WhisperFeatureExtractor()(patches, sampling_rate=16_000, padding="longest", return_tensors="pt")
    wanted = encoder(mel.input_features).last_hidden_state.mean(dim=1).detach().numpy()
    assert relative_error(extractor.load([path], torch.device("cpu")).rows(list(patches[:, None])), wanted) < 1e-4


@torch.no_grad()
def test_the_light_picture_rows_are_those_of_transformers_own_dinov2(shared):
    import transformers

    from pipeline.extractors.dinov2 import DEVIATION, EARLY_LAYER, MEAN, SIDE
    from pipeline.extractors.weights import WeightFinder

    extractor, pictures = BUILT_IN["dinov2"](), np.load(shared / "golden/i3d_rgb.npz")["frames"][::8, :SIDE, :SIDE]
    path = Path(WeightFinder({}, None).find(extractor.weights[0], None).path)
    values = torch.from_numpy((pictures / 255 - MEAN) / DEVIATION).float().movedim(-1, 1)
    output = transformers.Dinov2Model.from_pretrained(path.parent)(values, output_hidden_states=True)
    early = torch.nn.functional.layer_norm(output.hidden_states[EARLY_LAYER][:, 0], [384])
    wanted = torch.cat([output.pooler_output, early], dim=1).numpy()
    assert relative_error(extractor.load([path], torch.device("cpu")).rows(list(pictures)), wanted) < 1e-4
