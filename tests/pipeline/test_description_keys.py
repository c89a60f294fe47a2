"""Which stored captions and transcripts count as a model's own. The models are stand-ins that name their commit."""

import json

import pytest
from huggingface_hub import constants

from pipeline.data.files import file_sha256, key_of
from pipeline.data.hub import cached_revision
from pipeline.data.texts import Line, TextTrack
from pipeline.tracks.captions import Captions
from pipeline.tracks.choice import SPEECH_MODEL, VISION_MODEL, text_tracks
from pipeline.workspace import Workspace

FIRST, SECOND = "1" * 40, "2" * 40


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Puts a commit of the vision model in an empty cache, as `hf download` would."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / f"models--{VISION_MODEL.replace('/', '--')}"

    def download(commit):
        for path, text in [(repository / "refs/main", commit), (repository / f"snapshots/{commit}/config.json", "{}")]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def load(captions, *_):
        if not (captions.revision or cached_revision(captions.model)):
            download(FIRST)
        return lambda *_: captions.revision or cached_revision(captions.model)

    monkeypatch.setattr(Captions, "load", load)
    return download


def described(cli, video, *options):
    report = cli.json("describe", "--videos", video, *options)
    return report["computed"], report["videos"][0]["caption"][0]["text"]


def test_each_commit_has_its_own_captions_and_a_workspace_keeps_to_one(download, cli, videos):
    assert described(cli, videos / "a.mp4") == (1, FIRST)
    download(SECOND)
    assert described(cli, videos / "sub/b.mp4") == (1, FIRST)
    assert described(cli, videos / "a.mp4", "--vision-model", VISION_MODEL) == (1, SECOND)
    assert described(cli, videos / "a.mp4") == (0, SECOND)
    assert described(cli, videos / "a.mp4", "--vision-model", f"{VISION_MODEL}@{FIRST}") == (0, FIRST)


def test_captions_are_found_on_a_machine_that_lacks_their_model(download, cli, clock_clip, tmp_path, monkeypatch):
    cli("describe", "--videos", clock_clip, "--tracks", "caption")
    (cli.work / "workspace.json").unlink()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    assert text_tracks(Workspace(cli.work))["caption"].read(file_sha256(clock_clip))[0].text == FIRST


def test_an_earlier_releases_captions_stay_and_its_transcripts_are_made_again(download, cli, clock_clip):
    content, stored = file_sha256(clock_clip), {}
    for part, model in [("caption", VISION_MODEL), ("transcript", SPEECH_MODEL)]:
        path = cli.work / f"features/{part}-{key_of(model)}/{content}.json"
        lines = [{"start_seconds": 0, "end_seconds": 4, "text": f"an old {part}"}]
        stored[path] = json.dumps({"format_version": 1, "model": model, "lines": lines})
        path.parent.mkdir(parents=True)
        path.write_text(stored[path])
    download(FIRST)
    tracks = text_tracks(Workspace(cli.work))
    assert (tracks["caption"].has(content), tracks["transcript"].has(content)) == (True, False)
    assert tracks["transcript"].read_any(content)[0].text == "an old transcript"
    [video] = cli.json("describe", "--videos", clock_clip)["videos"]
    assert (video["caption"][0]["text"], video["transcript"]) == ("an old caption", [])
    download(SECOND)
    assert described(cli, clock_clip, "--vision-model", VISION_MODEL) == (1, SECOND)
    assert {path: path.read_text() for path in stored} == stored


@pytest.mark.parametrize("name", ["tokenizer.json", "preprocessor_config.json", "pytorch_model.bin"])
def test_a_folder_with_another_file_is_another_model(name, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / name).write_text("first")
    first = TextTrack.named(tmp_path, "caption", str(tmp_path / "model"))
    first.write("video", [Line(start_seconds=0, end_seconds=1, text="kept")])
    assert TextTrack.named(tmp_path, "caption", first.name).has("video")
    (tmp_path / "model" / name).write_text("another")
    second = TextTrack.named(tmp_path, "caption", first.name)
    assert not second.has("video")
    second.write("video", [])
    assert first.read("video")[0].text == "kept"
