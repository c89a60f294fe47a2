"""The siglip set, and other encoders as the rgb stream."""

import json
import shutil
from itertools import combinations, product

import numpy as np
import pytest
import torch
import transformers

from pipeline.api import extract_features
from pipeline.extractors import encoder, siglip
from pipeline.extractors.video.decoding import read_frames
from pipeline.extractors.video.probe import probe
from pipeline.training.word_vectors import word_vectors
from pipeline.workspace import Workspace
from tests.media import ffmpeg, write_clock_clip

TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
SQUARE = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}


def saved(folder, model, processor):
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture
def vit(tmp_path):
    """A classifier, whose checkpoint has no pooler."""
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY))
    return saved(tmp_path / "vit", model, transformers.ViTImageProcessor(size={"height": 32, "width": 32}))


@torch.no_grad()
def test_siglip_rows_are_the_models_own_embeddings_and_match_the_right_text(shared, tmp_path, monkeypatch):
    texts = {
        "v_CricketShot_g04_c01.avi": "playing cricket",
        "v_GGSY1Qvo990.mp4": "lifting a barbell",
        "v_ZNVhz7ctTq0.mp4": "walking a dog",
    }
    rows = [extract_features(shared / "clips" / name, "siglip", streams="rgb", work=tmp_path).rows for name in texts]
    model = transformers.AutoModel.from_pretrained(siglip.Siglip2.weights[0].repository)
    processor = transformers.AutoProcessor.from_pretrained(siglip.Siglip2.weights[0].repository)
    middle = list(read_frames(probe(shared / "clips/v_CricketShot_g04_c01.avi"), 10))[15]
    output = model(
        **processor(text=list(texts.values()), images=middle, padding="max_length", max_length=64, return_tensors="pt")
    )
    assert np.linalg.norm(rows[0][0] - output.image_embeds[0].numpy()) < 0.02
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    exact = extract_features(
        shared / "clips" / next(iter(texts)), "siglip", streams="rgb", work=tmp_path / "exact", device="cpu"
    )
    assert exact.rows[0] == pytest.approx(output.image_embeds[0].numpy(), abs=1e-4)
    assert [(part.mean(axis=0) @ output.text_embeds.numpy().T).argmax() for part in rows] == [0, 1, 2]


def test_sound_rows_hardly_move_with_a_delay_or_another_codec(cli, shared, tmp_path):
    ways = {"": "-c:a pcm_s16le", "-late": "-af adelay=5:all=1 -c:a pcm_s16le", "-opus": "-c:a libopus"}
    sources = sorted((shared / "clips").iterdir())
    for source in sources:
        for way, options in ways.items():
            ffmpeg(
                f"-i {{clip}} -t 3 -vf scale=64:48 {options}", tmp_path / f"videos/{source.stem}{way}.mkv", clip=source
            )
    cli("extract", "--videos", tmp_path / "videos", "--features", "siglip", "--streams", "audio")
    cli("export", "--output", tmp_path / "out")
    rows = {way: [np.load(tmp_path / f"out/audio/{source.stem}{way}.npy")[0] for source in sources] for way in ways}
    unrelated = min(np.linalg.norm(a - b) for a, b in combinations(rows[""], 2))
    late, opus = (np.linalg.norm(np.subtract(rows[way], rows[""]), axis=1).max() for way in ("-late", "-opus"))
    assert late < 0.1 * unrelated
    assert opus < 0.2 * unrelated


def test_silence_has_one_row_and_a_beep_is_heard_only_in_its_own_window(clock_clip, tmp_path):
    quiet = ffmpeg("-f lavfi -i testsrc2=s=64x48:d=32.5 -pix_fmt yuv420p", tmp_path / "quiet.mp4")
    silence = extract_features(quiet, "siglip", streams="audio", work=tmp_path).rows
    assert (silence == silence[0]).all()
    rows = extract_features(clock_clip, "siglip", streams="audio", window=15, work=tmp_path).rows
    assert [np.array_equal(row, silence[0]) for row in rows] == [True, False, True]
    long = ffmpeg("-i {clip} -f lavfi -i sine=d=32.5 -c:v copy", tmp_path / "long.mp4", clip=quiet)
    assert extract_features(long, "siglip", streams="audio", fps=1, window=40, work=tmp_path).rows.shape == (1, 384)


@torch.no_grad()
def test_an_image_encoder_by_name_gives_its_own_output(clock_clip, tmp_path):
    name = "facebook/dinov2-small"
    rows = extract_features(clock_clip, rgb_model=name, streams="rgb", work=tmp_path).rows
    frames = list(read_frames(probe(clock_clip), 10))
    pictures = transformers.AutoImageProcessor.from_pretrained(name)([frames[15], frames[35]], return_tensors="pt")
    assert rows == pytest.approx(
        transformers.AutoModel.from_pretrained(name)(**pictures).pooler_output.numpy(), abs=1e-3
    )


def video_encoders():
    t, clip = transformers, {"patch_size": 16, "num_frames": 4}
    text = {key: value for key, value in TINY.items() if key != "image_size"}
    mit = {f"mit_{key}": value for key, value in text.items()}
    joint = t.XCLIPConfig(text_config=text, vision_config=TINY | clip | mit, projection_dim=32, prompt_layers=1)
    jepa = t.VJEPA2Config(
        **text,
        crop_size=32,
        frames_per_clip=4,
        pred_hidden_size=24,
        pred_num_attention_heads=2,
        pred_num_hidden_layers=1,
    )
    return {
        "videomae": lambda: (
            t.VideoMAEForVideoClassification(t.VideoMAEConfig(**TINY, **clip)),
            t.VideoMAEImageProcessor(**SQUARE),
        ),
        "timesformer": lambda: (
            t.TimesformerModel(t.TimesformerConfig(**TINY, **clip)),
            t.VideoMAEImageProcessor(**SQUARE),
        ),
        "vivit": lambda: (
            t.VivitForVideoClassification(t.VivitConfig(**TINY, num_frames=4)),
            t.VivitImageProcessor(**SQUARE),
        ),
        "x-clip": lambda: (t.XCLIPModel(joint), t.VideoMAEImageProcessor(**SQUARE)),
        "v-jepa2": lambda: (t.VJEPA2Model(jepa), t.VJEPA2VideoProcessor(crop_size={"height": 32, "width": 32})),
    }


@pytest.mark.parametrize("family", ["videomae", "timesformer", "vivit", "x-clip", "v-jepa2"])
def test_a_video_encoder_sees_more_of_a_window_than_its_middle(family, tmp_path):
    torch.manual_seed(0)
    folder, rows = saved(tmp_path / family, *video_encoders()[family]()), []
    for index, flash in enumerate(["", ",negate=enable='gt(t,2)'"]):
        clip = ffmpeg(f'-f lavfi -i "testsrc2=s=96x64:d=3{flash}" -c:v ffv1', tmp_path / f"{index}.mkv")
        rows.append(extract_features(clip, rgb_model=str(folder), streams="rgb", work=tmp_path).rows)
    assert rows[0].shape == (1, 32)
    assert np.abs(rows[0] - rows[1]).max() > 1e-3


def test_rows_are_repeatable_and_do_not_depend_on_the_other_videos(vit, cli, videos, tmp_path, monkeypatch):
    ffmpeg("-f lavfi -i testsrc2=s=64x96:d=1 -pix_fmt yuv420p", videos / "tall.mp4")
    command = ["extract", "--videos", videos, "--rgb-model", vit, "--streams", "rgb"]
    cli(*command)
    cli("export", "--output", tmp_path / "out")
    alone = extract_features(videos / "tall.mp4", rgb_model=str(vit), streams="rgb", work=tmp_path / "other").rows
    assert np.array_equal(np.load(tmp_path / "out/rgb/tall.npy"), alone)
    monkeypatch.setattr(encoder.ImageEncoder, "load_network", None)
    assert cli.json(*command)["reused"] == cli.json(*command[:3])["reused"] == 3


def test_a_model_chats_through_its_own_encoder_and_no_other(vit, cli, videos, tiny_backbone, command_line, tmp_path):
    (videos / "dialogs.csv").write_text("video,question,answer\na,what?,red\nsub/b,what?,blue")
    cli("extract", "--videos", videos, "--rgb-model", vit, "--streams", "rgb,flow")
    cli("train", "--backbone", tiny_backbone, "--max-steps", 1)
    elsewhere, new = command_line(tmp_path / "elsewhere"), write_clock_clip(tmp_path / "new.mp4", seconds=2)
    chat = ["chat", "--video", new, "--run", cli.work / "runs/default/model", "--question", "what?"]
    shutil.copytree(vit, tmp_path / "kept/vit")
    settings = vit / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"image_mean": [0, 0, 0]}))
    assert "has changed or gone" in elsewhere.error(*chat)
    assert elsewhere.json(*chat, "--weights", tmp_path / "kept") == cli.json(*chat, "--weights", tmp_path / "kept")
    assert cli.json("extract", "--videos", videos, "--rgb-model", vit)["computed"] == 2


def test_a_masked_autoencoder_sees_the_whole_picture(clock_clip, tmp_path):
    model, processor = (
        transformers.ViTMAEModel(transformers.ViTMAEConfig(**TINY)),
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
    )
    folder = str(saved(tmp_path / "mae", model, processor))
    first, second = (
        extract_features(clock_clip, rgb_model=folder, streams="rgb", work=tmp_path / w).rows for w in "ab"
    )
    assert first == pytest.approx(second, abs=1e-5)


def test_a_model_that_is_no_encoder_is_refused_by_name(cli, clock_clip, tiny_backbone, vit):
    command = ["extract", "--videos", clock_clip, "--streams", "rgb", "--rgb-model"]
    assert "is no image or video encoder" in cli.error(*command, tiny_backbone)
    shutil.copy(tiny_backbone / "model.safetensors", vit)
    assert "weights are missing" in cli.error(*command, vit)


def test_training_on_siglip_rows_asks_the_text_side_once_for_each_word(cli, tiny_backbone, tmp_path, monkeypatch):
    rows = ["video,question,answer"]
    for colour, seconds in product(["red", "blue"], [1, 2, 3]):
        ffmpeg(f"-f lavfi -i color={colour}:s=64x48:d={seconds}", tmp_path / f"videos/{colour}{seconds}.mp4")
        rows.append(f"{colour}{seconds},what?,{colour}")
    (dialogs := tmp_path / "videos/dialogs.csv").write_text("\n".join(rows))
    cli("extract", "--videos", dialogs.parent, "--features", "siglip", "--streams", "rgb")
    command = ["train", "--backbone", tiny_backbone, "--max-steps", 1, "--valid", dialogs]
    cli(*command)
    monkeypatch.delattr(siglip, "TextEncoder")
    cli(*command, "--run", "again")
    workspace = Workspace(cli.work)
    words = word_vectors(workspace, workspace.feature_set(), torch.device("cpu"), ["red", "blue"])
    pictures = [extract_features(dialogs.with_name(f"{name}1.mp4"), work=cli.work).rows[0] for name in ("red", "blue")]
    assert (pictures @ words.T).argmax(axis=1).tolist() == [0, 1]
