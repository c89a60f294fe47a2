"""Vision-language models, as the starter and as backbones. SmolVLM2 has its real weights; the others are untrained."""

import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from pipeline import api
from pipeline.catalogue.update import hashed_videos
from pipeline.data.answers import read_answers
from pipeline.data.dialogues import Turn
from pipeline.data.packed_weights import is_bfloat16_cpu
from pipeline.extractors.frame_tokens import FrameEncoder, FrameTokens
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.probe import probe
from pipeline.extractors.video.stills import Stills
from pipeline.extractors.video.windows import SCENES
from pipeline.models.backbones.base import DialogueNetwork
from pipeline.models.losses import target_losses
from pipeline.models.packing import merge
from tests.media import ffmpeg
from tests.pipeline.tiny_families import FAMILIES, save_tiny

SMOLVLM2 = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
COLOURS = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def tiny(tiny_backbone, tmp_path_factory):
    return cache(lambda family: str(save_tiny(family, tiny_backbone, tmp_path_factory.mktemp(family))))


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    for colour in COLOURS:
        ffmpeg(f"-f lavfi -i color={colour}:s=64x48:r=2:d=2", folder / f"{colour}.mp4")
    (folder / "dialogs.csv").write_text("video,question,answer\n" + "".join(f"{c},what colour?,{c}\n" for c in COLOURS))
    return folder


@pytest.mark.parametrize("family", [SMOLVLM2, *FAMILIES])
def test_a_conversation_has_the_tokens_and_likelihoods_that_transformers_gives(family, tiny, cli, tmp_path):
    name, seconds = (tiny(family), 4) if family in FAMILIES else (family, 1)
    video = ffmpeg(f"-f lavfi -i testsrc2=s=96x64:r=2:d={seconds}", tmp_path / "a.mp4")
    model = api.load_model(vision_model=name, precision="float32", work=cli.work)
    model.extraction.require(clip := hashed_videos(model.workspace, [video]))
    features = model.workspace.store(model.card.feature_set).read(clip[0].sha256)
    chat = SimpleNamespace(model=model.loaded, features=features)
    texts = ["A caption.\nWhat colour is it?", "It is red.", "And the shape?", "It moves left."]
    history, last = [Turn("What colour is it?", (texts[1],))], Turn(texts[2], (texts[3],))
    example = chat.model.builder.response(len(chat.features.rows), "A caption.", history, last)
    with torch.inference_mode():
        ours = target_losses(chat.model.network, merge([example], chat.features.rows))["rlm"]

    processor = transformers.AutoProcessor.from_pretrained(name)
    [pictures] = [FrameTokens(4).prepare(window) for window in sliding_windows(probe(video), SCENES)]
    messages = [
        {"role": r, "content": [{"type": "text", "text": t}]}
        for r, t in zip(["user", "assistant"] * 2, texts, strict=True)
    ]
    messages[0]["content"].insert(0, {"type": "video"})
    clock = {"total_num_frames": 2 * seconds, "fps": 2, "duration": seconds}
    given = processor(
        text=[processor.apply_chat_template(messages).removesuffix("\n")],
        videos=[pictures.frames],
        video_metadata=[clock | {"frames_indices": (2 * pictures.seconds).astype(int).tolist()}],
        do_sample_frames=False,
        return_tensors="pt",
    )
    tokens = given.input_ids[0]
    assert tokens[len(chat.features.rows) : -1].tolist() == example.tokens[len(chat.features.rows) :]
    with torch.inference_mode():
        logits = transformers.AutoModelForImageTextToText.from_pretrained(name)(**given).logits[0]
    wanted = torch.nn.functional.cross_entropy(logits[-len(ours) - 1 : -1], tokens[-len(ours) :], reduction="none")
    assert ours.numpy() == pytest.approx(wanted.numpy(), abs=1e-3)
    typed = chat.model.builder.words(f"{processor.video_token}{processor.tokenizer.decode(chat.model.builder.eos)}")
    assert not set(typed) & {chat.model.builder.eos, processor.tokenizer.convert_tokens_to_ids(processor.video_token)}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_captions_and_follows_up_on_a_clip_of_one_frame(family, tiny, command_line, colours):
    cli = command_line(colours.with_name("one-frame"))  # one workspace, so that the timeline is made once
    video = ffmpeg("-f lavfi -i testsrc2=s=96x64:r=25 -frames:v 1", cli.work / "a.mp4")
    [described] = api.describe(video, "caption", vision_model=tiny(family), work=cli.work)["videos"]
    assert len(described["caption"]) == 1
    model = api.load_model(work=cli.work, max_tokens=4, precision="float32")
    cached, afresh = model.talk_about(video), model.talk_about(video)
    cached.ask("What is it?")
    afresh.history += cached.history
    assert cached.ask("What colour is it?") == afresh.ask("What colour is it?")


@pytest.mark.parametrize("family", [SMOLVLM2, *FAMILIES])
def test_frame_tokens_in_the_quicker_arithmetic_are_near_the_exact_ones(family, tiny, shared):
    name = tiny(family) if family in FAMILIES else family
    pictures = Stills(shared / "clips/v_ZNVhz7ctTq0.mp4").pictures([3.0], 512)
    exact, quick = (FrameEncoder(name, None, torch.device("cpu"), it).rows(pictures, 8) for it in (True, False))
    assert np.linalg.norm(quick - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize(("family", "rank"), [("qwen3_vl", 8), ("llava_onevision", 0)])
def test_fine_tuning_learns_from_frame_tokens_that_are_computed_once(
    family, rank, tiny, colours, cli, tmp_path, monkeypatch
):
    real, encoded, dialogs = FrameEncoder.rows, [], colours / "dialogs.csv"
    monkeypatch.setattr(FrameEncoder, "rows", lambda *given: encoded.append(1) or real(*given))
    settings = {"backbone": tiny(family), "lora_rank": rank, "learning_rate": 5e-3, "epochs": 60, "patience": 60}
    report = api.train(dialogs, dialogs, work=cli.work, precision="float32", dropout=0, **settings)
    scores = cli.json("evaluate", "--run", "default", "--references", dialogs)
    assert (scores["Accuracy"], scores["other"]["Accuracy"], len(encoded)) == (1, 0, len(COLOURS))
    assert "already trained" in cli("train", "--run", "default").stderr
    assert cli.json("status")["feature_sets"] == []
    elsewhere = shutil.copytree(report["model"], tmp_path / "model")
    new = ffmpeg("-f lavfi -i color=blue:s=64x48:r=4:d=2", tmp_path / "new.mp4")
    assert api.chat(new, run=elsewhere, work=tmp_path / "other").ask("what colour?") == "blue"


@pytest.mark.skipif(not is_bfloat16_cpu(torch.device("cpu")), reason="needs a CPU with AVX-512 BF16")
def test_frame_tokens_have_the_precision_of_the_run(tiny, colours, cli, tmp_path):
    dialogs = colours / "dialogs.csv"
    for precision, seconds in [("auto", 1), ("float32", 3)]:
        settings = {"backbone": tiny("qwen2_vl"), "lora_rank": 2, "max_steps": 1, "precision": precision}
        api.train(dialogs, dialogs, run=precision, work=cli.work, device="cpu", **settings)
        model = api.load_model(precision, work=cli.work, device="cpu")
        model.talk_about(new := ffmpeg(f"-f lavfi -i color=s=64x48:r=2:d={seconds}", tmp_path / f"{precision}.mp4"))
        store = model.workspace.store(model.card.feature_set)
        clips = hashed_videos(model.workspace, [colours / "red.mp4", new])
        assert [store.read(clip.sha256).is_exact for clip in clips] == [precision == "float32"] * 2


def test_answers_are_worked_out_again_only_when_exact_frame_tokens_replace_rounded_ones(tiny, colours, cli, tmp_path):
    def answers_key():
        api.generate(asked, output := tmp_path / "out.json", videos=new, overwrite=True, max_tokens=2, **where)
        return json.loads(output.read_text())["generated_with"]["key"]

    where, dialogs = {"work": cli.work, "device": "cpu"}, colours / "dialogs.csv"
    api.train(dialogs, dialogs, backbone=tiny("qwen2_vl"), lora_rank=2, max_steps=1, **where)
    new = ffmpeg("-f lavfi -i color=s=64x48:r=2:d=1", tmp_path / "new.mp4")
    (asked := tmp_path / "asked.csv").write_text("video,question\nnew,what colour?\n")
    assert answers_key() == answers_key(), "making the tokens leaves the key as it was"
    model, keys = api.load_model(**where), set()
    track, content = model.extraction.store.tracks["frames"], hashed_videos(model.workspace, [new])[0].sha256
    for is_exact in (False, True):
        track.write(content, replace(track.read(content), is_exact=is_exact))
        keys.add(answers_key())
    assert len(keys) == 2


def test_a_model_answers_from_more_frames_than_it_was_trained_on(tiny, colours, cli, tmp_path, monkeypatch):
    real, counts = FrameEncoder.rows, []
    monkeypatch.setattr(FrameEncoder, "rows", lambda *given: counts.append(len(given[1].frames)) or real(*given))
    (recipe := tmp_path / "recipe.toml").write_text(
        "[train]\nframes = 1\nlora_rank = 2\nlora_layers = 1\n[decode]\nframes = 3\nmax_tokens = 2\n"
    )
    new = ffmpeg("-f lavfi -i testsrc2=s=64x48:r=2:d=4", tmp_path / "new.mp4")
    (asked := tmp_path / "asked.csv").write_text("video,question,answer\nnew,what colour?,red\n")
    dialogs, backbone = colours / "dialogs.csv", tiny("llava_onevision")
    api.run(dialogs=dialogs, valid=dialogs, test=asked, config=recipe, backbone=backbone, max_steps=1, work=cli.work)
    assert counts == [1, 1, 1, 3]
    cli("chat", "--video", new, "--question", "what colour?", "--frames", 2)
    lengths = [len(api.load_model(work=cli.work, **it).talk_about(new).features.rows) for it in ({"frames": 2}, {})]
    assert counts == [1, 1, 1, 3, 2]
    assert lengths[0] < lengths[1]
    keys = set()
    for decode in ({"frames": 2}, {}):
        api.generate(asked, output := tmp_path / "out.json", overwrite=True, work=cli.work, **decode)
        keys.add(json.loads(output.read_text())["generated_with"]["key"])
    assert len(keys) == 2


def test_no_gradient_goes_below_the_adapted_layers_even_with_checkpointing(tiny, colours, cli, monkeypatch):
    real, has_gradient = DialogueNetwork.enable_gradient_checkpointing, []

    def watched(network):
        real(network)
        for layer in network.decoder.layers:
            layer.register_forward_hook(lambda *call: has_gradient.append(call[2].requires_grad))

    monkeypatch.setattr(DialogueNetwork, "enable_gradient_checkpointing", watched)
    settings = {"lora_rank": 2, "lora_layers": 1, "gradient_checkpointing": True, "max_steps": 1}
    api.train(dialogs := colours / "dialogs.csv", dialogs, backbone=tiny("llava_onevision"), work=cli.work, **settings)
    assert has_gradient[:2] == [False, True]


def test_generate_evaluate_and_run_take_the_starter(tiny, colours, cli, tmp_path):
    (labels := tmp_path / "project/labels").mkdir(parents=True)
    questions, output = shutil.copy(colours / "dialogs.csv", labels / "asked.csv"), tmp_path / "answers.jsonl"
    command = ["generate", "--dialogs", questions, "--output", output, "--vision-model", tiny("qwen2_vl")]
    assert "--run starter" in cli.error(*command)
    assert "--videos DIR" in cli.error(*command, "--run", "starter")
    cli(*command, "--run", "starter", "--videos", colours)
    answers = [json.loads(line)["answer"] for line in output.read_text().splitlines()]
    starter = api.load_model("starter", vision_model=tiny("qwen2_vl"), work=cli.work)
    assert answers == [starter.talk_about(colours / f"{colour}.mp4").ask("what colour?") for colour in COLOURS]
    assert len(set(answers)) > 1
    report = cli.json("run", "--run", "starter", "--test", questions, "--vision-model", tiny("qwen2_vl"))
    assert [item.texts[0] for item in read_answers(Path(report["answers_file"]))] == answers
    assert (report["run"], report["answers"]) == ("starter", 3)
    ffmpeg("-f lavfi -i color=d=1", tmp_path / "project/other/red.mp4")
    assert f"not the same file as {colours}" in cli.error(*command, "--run", "starter", "--videos", colours)


def test_a_model_that_reads_no_video_is_refused_by_name(tiny_backbone, colours, cli):
    assert "video-language model" in cli.error("chat", "--video", colours / "red.mp4", "--vision-model", tiny_backbone)
    assert "reads no video" in cli.error("describe", "--videos", colours, "--vision-model", tiny_backbone)
