"""Captions, transcripts and the starter model, with the real pretrained models at their smallest."""

import json
import shutil

import numpy as np
import pytest

from pipeline import api
from pipeline.data.texts import Line, joined
from pipeline.extractors.frame_tokens import FrameTokens
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.probe import probe
from pipeline.extractors.video.windows import SCENES
from pipeline.models import generation
from pipeline.tracks.captions import Captions
from tests.media import ffmpeg

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
SPEECH = "-f lavfi -i \"flite=text='The train to Boston leaves tomorrow.':voice=slt\""


def test_a_long_video_is_covered_from_start_to_end(tmp_path):
    clip = probe(ffmpeg("-f lavfi -i color=s=64x48:r=1:d=121", tmp_path / "long.mp4"))
    scenes, overview = [], []
    for window in sliding_windows(clip, SCENES):
        scenes.append(scene[0].seconds.tolist() if (scene := Captions("").prepare(window)) else None)
        overview += FrameTokens(4).prepare(window).seconds.tolist()
    assert scenes == [[3.5, 11, 18.5, 26]] * 4 + [None]
    assert overview == pytest.approx((np.arange(8) + 0.5) * 121 / 8, abs=0.5)
    lines = [Line(start_seconds=0, end_seconds=1, text=f"scene {index}") for index in range(1000)]
    assert joined(lines, most_bytes=30) == "scene 0 scene 500 scene 999"


def test_describe_writes_what_is_seen_and_said_once(cli, shared, tmp_path, monkeypatch):
    dubbed = f"-i {{clip}} {SPEECH} -map 0:v -map 1:a -af adelay=4000 -t 8"
    ffmpeg(dubbed, tmp_path / "videos/dog.mp4", clip=shared / "clips/v_ZNVhz7ctTq0.mp4")
    (tmp_path / "videos/notes.mp4").write_text("not a video")
    command = ["describe", "--videos", tmp_path / "videos"]
    report = cli.json(*command, "--vision-model", SMALL, code=1)
    [[seen], [said]] = (report["videos"][0][part] for part in ("caption", "transcript"))
    assert "dog" in seen["text"]
    assert "train to Boston" in said["text"]
    assert said["start_seconds"] == pytest.approx(4, abs=0.5)
    assert "not a video" in report["failures"][str(tmp_path / "videos/notes.mp4")]
    monkeypatch.setattr(Captions, "load", None)
    assert cli.json(*command, code=1) == report | {"computed": 0, "reused": 1}
    assert f"Captions by {SMALL}: 1 done" in cli("status").stdout
    next(cli.work.glob("features/transcript-*/*.json")).write_text("{")
    assert cli.json(*command, code=1) == report


def test_out_of_phase_stereo_is_transcribed(cli, tmp_path):
    inverted = f"-f lavfi -i color=s=64x48:r=2 {SPEECH} -af 'pan=stereo|c0=c0|c1=-1*c0' -t 4"
    [video] = api.describe(ffmpeg(inverted, tmp_path / "inverted.mp4"), "transcript", work=cli.work)["videos"]
    assert "train to Boston" in video["transcript"][0]["text"]


def test_a_named_language_is_the_one_that_whisper_writes_and_has_its_own_transcripts(cli, tmp_path):
    video = ffmpeg(f"-f lavfi -i color=s=64x48:r=2 {SPEECH} -t 4", tmp_path / "a.mp4")
    command = ["describe", "--videos", video, "--tracks", "transcript"]
    told, japanese, again = (cli.json(*command, *flags) for flags in ([], ["--language", "Japanese"], []))
    assert (japanese["language"], japanese["computed"]) == ("ja", 1)
    assert japanese["videos"] != told["videos"] == again["videos"]
    assert "no language Elvish" in cli.error(*command, "--language", "Elvish")


def test_an_empty_workspace_answers_about_what_is_seen_and_said(cli, shared, tmp_path):
    dubbed = f"-i {{clip}} {SPEECH} -map 0:v -map 1:a -t 8"
    video = ffmpeg(dubbed, tmp_path / "dog.mp4", clip=shared / "clips/v_ZNVhz7ctTq0.mp4")
    questions = ["--question", "What animal is there?", "--question", "Which city does the speaker name?"]
    result = cli("chat", "--video", video, "--vision-model", SMALL, *questions)
    seen, said = result.stdout.lower().splitlines()
    assert ("dog" in seen, "boston" in said) == (True, True), result.stdout
    assert "starter model" in result.stderr


def test_descriptions_stand_in_for_missing_captions(cli, clock_clip, videos, corpus, tmp_path, monkeypatch):
    dialogs = [{"image_id": name, "dialog": [{"question": "what ?", "answer": "a hum ."}]} for name in ("a", "sub/b")]
    dialogs[1]["caption"] = "my own"
    (tmp_path / "mine.json").write_text(json.dumps(dialogs))
    mine = ["--dialogs", tmp_path / "mine.json"]
    train = ["train", *corpus.training, *mine, "--setting", "text", "--max-steps", 1, "--descriptions"]
    assert "pipeline describe" in cli.error(*train)
    monkeypatch.setattr(Captions, "load", lambda *_: lambda _, seconds: f"{seconds:g} seconds")
    cli("describe", "--videos", videos)
    cli(*train)

    real, seen = generation.answer, []
    monkeypatch.setattr(generation, "answer", lambda m, asked, *rest: seen.extend(asked) or real(m, asked, *rest))
    cli("generate", *mine, "--output", tmp_path / "answers.json")
    chat = ["chat", "--video", shutil.copy(clock_clip, tmp_path / "new.mp4"), "--question", "what ?"]
    assert "Caption (machine-written): 4 seconds" in cli(*chat).stderr
    cli(*chat, "--caption", "typed")
    assert [question.caption for question in seen] == ["4 seconds", "my own", "4 seconds", "typed"]
