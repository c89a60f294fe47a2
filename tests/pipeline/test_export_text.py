"""Transcripts and captions as subtitle files, read back by ffmpeg."""

import json
from dataclasses import replace

import pytest

from pipeline.catalogue.update import add_to_catalogue
from pipeline.data.files import file_sha256
from pipeline.data.texts import Line
from pipeline.tracks.choice import text_tracks
from pipeline.workspace import Workspace
from tests.media import ffmpeg

LINES = [
    Line(start_seconds=0.25, end_seconds=59.9996, text="Grüße,\n\n<b>a --> b</b> {\\an8}"),
    Line(start_seconds=3725.5, end_seconds=3726, text="the end"),
]


@pytest.fixture
def described(cli, videos):
    add_to_catalogue(workspace := Workspace(cli.work), videos)
    text_tracks(workspace)["transcript"].write(file_sha256(videos / "sub/b.mp4"), LINES)
    return cli


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_a_player_gets_the_times_and_takes_no_text_for_markup(form, described, tmp_path):
    assert described.json("export", "--output", tmp_path / "out", "--subtitles", form)["transcript"] == 1
    assert json.loads((tmp_path / "out/transcript/sub/b.json").read_text()) == [line.model_dump() for line in LINES]
    read = ffmpeg("-i {file}", tmp_path / "read.ass", file=tmp_path / f"out/transcript/sub/b.{form}").read_text()
    cues = [line.split(",", 9) for line in read.splitlines() if line.startswith("Dialogue:")]
    assert [cue[1:3] for cue in cues] == [["0:00:00.25", "0:01:00.00"], ["1:02:05.50", "1:02:06.00"]]
    assert cues[0][9].replace("\u200b", "").startswith("Grüße, <b>a --> b</b> ")
    assert "{\\an8}" not in cues[0][9].replace("\\{", "")


def test_edited_subtitles_and_those_of_a_replaced_video_go_only_with_overwrite(described, videos, tmp_path):
    command, path = ["export", "--output", tmp_path / "out"], tmp_path / "out/transcript/sub/b.srt"
    described("extract", "--videos", videos, "--features", "light", "--streams", "flow")
    described(*command)
    path.write_text("corrected")
    assert "holds something else" in described.error(*command)
    (videos / "sub/b.mp4").write_text("replaced")
    assert "out of date" in described.error(*command)
    described(*command, "--overwrite")
    assert not list(path.parent.iterdir())


def test_transcripts_in_another_language_than_the_last_are_exported_too(described, videos, tmp_path):
    german = replace(text_tracks(Workspace(described.work))["transcript"], language="de")
    german.write(file_sha256(videos / "a.mp4"), LINES[1:])
    assert described.json("export", "--output", tmp_path / "out")["transcript"] == 2
    assert "the end" in (tmp_path / "out/transcript/a.srt").read_text()
