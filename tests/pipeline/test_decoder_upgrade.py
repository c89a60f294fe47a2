"""Rows that an earlier decoder made stay as they are, and no model gets rows of another definition."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pipeline.api import extract_features
from pipeline.data.catalogue import HashedFile
from pipeline.data.features import Features
from pipeline.extractors.video.misreadings import misreading
from pipeline.models.card import ModelCard
from pipeline.tracks import decoder_upgrade
from pipeline.tracks.choice import FeatureOptions, choose_features
from pipeline.tracks.decoder_upgrade import note_wrong_rows, upgraded
from pipeline.workspace import Workspace
from tests.media import ffmpeg, write_with_cover_track, write_with_invisible_frames, zero_the_end

OLD_KEY = "light-782765"
FLOW = FeatureOptions(features="light", streams="flow")
STORED = Path(__file__).parents[1] / "stored/version1"
OLD_SET = ModelCard.read(STORED / "work/runs/default/model/model.json").feature_set
UNTAGGED_HD = "-f lavfi -i testsrc2=s=1280x720:d=0.4,setparams=colorspace=unknown -preset ultrafast"


@pytest.fixture
def cli(command_line, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    return command_line(Path("work"))


@pytest.fixture
def workspace(cli):
    return Workspace(cli.work)


def stored_long_ago(cli, video, seconds):
    """Rows of this length for the video, which nothing has checked yet."""
    features = Features(np.ones((1, 128), np.float32), np.array([[0.0, seconds]]))
    source = HashedFile.of(video.absolute())
    Workspace(cli.work).store(OLD_SET).tracks["flow"].write(source.sha256, features)
    cli("extract", "--videos", "videos", "--features", OLD_KEY)
    shutil.rmtree(cli.work / "features/checked", ignore_errors=True)
    return source


def test_an_unaffected_workspace_keeps_its_set_and_is_checked_once(cli, workspace, monkeypatch):
    assert cli.json("extract", "--videos", "videos")["reused"] == 3
    assert choose_features(workspace, FLOW) == OLD_SET == upgraded(workspace, OLD_SET, "light")
    monkeypatch.setattr(decoder_upgrade, "misreading", None)
    assert upgraded(workspace, OLD_SET, None).key == OLD_KEY


def test_rows_that_share_nothing_with_older_ones_get_the_newest_decoder(workspace, tmp_path):
    assert choose_features(Workspace(tmp_path / "new"), FLOW) == OLD_SET.with_decoder(2)
    assert choose_features(workspace, FeatureOptions(window=8)).windowing.decoder_version == 2
    assert OLD_SET.with_decoder(2).key != OLD_KEY


def test_a_misread_video_leads_to_a_new_set_that_shares_the_other_rows(cli, workspace, clock_clip, notes):
    cover = stored_long_ago(cli, write_with_cover_track(Path("videos/cover.mkv"), clock_clip), 4)
    folder = workspace.store(OLD_SET).tracks["flow"].folder
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    successor = upgraded(workspace, OLD_SET, None)
    assert "cover.mkv (the wrong picture track)" in notes()
    shared = {path.name: path.read_bytes() for path in workspace.store(successor).tracks["flow"].folder.iterdir()}
    assert shared == {name: content for name, content in before.items() if cover.sha256 not in name}
    assert rows_in(workspace, successor, cover.path).rows.shape == (7, 128)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_one_who_keeps_to_the_older_set_is_told_until_the_wrong_rows_are_deleted(cli, workspace, clock_clip, notes):
    cover = stored_long_ago(cli, write_with_cover_track(Path("videos/cover.mkv"), clock_clip), 4)
    assert upgraded(workspace, OLD_SET, OLD_KEY) == OLD_SET
    assert "has wrong rows" in notes()
    workspace.store(OLD_SET).tracks["flow"].path(cover.sha256).unlink()
    note_wrong_rows(workspace, OLD_SET, [cover])
    assert "wrong rows" not in notes()


def test_a_video_that_is_now_refused_as_damaged_is_not_carried_over(cli, workspace, clock_clip):
    half = stored_long_ago(cli, zero_the_end(ffmpeg("-i {a} -c copy", Path("videos/half.mkv"), a=clock_clip)), 2)
    assert workspace.store(upgraded(workspace, OLD_SET, None)).missing(half.sha256) == ["flow"]


def test_an_older_model_gets_untagged_hd_as_it_was_trained_on_it(workspace, tmp_path):
    untagged = ffmpeg(UNTAGGED_HD, tmp_path / "untagged.mp4")
    as_bt601 = ffmpeg("-i {a} -c copy -bsf:v h264_metadata=matrix_coefficients=6", tmp_path / "601.mp4", a=untagged)

    def rows(feature_set, video):
        return rows_in(workspace, feature_set, video).rows

    assert np.array_equal(rows(OLD_SET, untagged), rows(OLD_SET, as_bt601))
    assert not np.allclose(rows(OLD_SET.with_decoder(2), untagged), rows(OLD_SET, untagged))


def test_each_kind_of_misreading_is_found_and_no_other_video_is_suspected(clock_clip, tmp_path):
    with_sound = OLD_SET.model_copy(update={"streams": dict.fromkeys(["flow", "audio"], OLD_SET.streams["flow"])})
    sound_only = OLD_SET.model_copy(update={"streams": {"audio": OLD_SET.streams["flow"]}})

    def fault(name, options):
        return misreading(ffmpeg(f"-i {{base}} {options}", tmp_path / name, base=clock_clip), with_sound, 4)

    assert fault("stereo.mp4", "-c:v copy -ac 2") is None
    assert fault("vp8.webm", "-c:v libvpx -deadline realtime") is None
    assert fault("inverted.mp4", "-c:v copy -af pan=stereo|c0=c0|c1=-1*c0") == "stereo that cancels out"
    silent_first = "-f lavfi -i anullsrc=d=4 -map 0:v -map 1 -map 0:a -disposition:a:1 0"
    assert fault("silent.mkv", silent_first) == "the wrong sound track"
    assert misreading(clock_clip, OLD_SET, 47_722) == "the wrong length"
    assert "ahead" in misreading(write_with_invisible_frames(tmp_path / "a.webm", clock_clip), OLD_SET, 4)
    untagged = ffmpeg(UNTAGGED_HD, tmp_path / "untagged.mp4")
    for stored_seconds in (None, 0.4):
        assert "BT.601" in misreading(untagged, OLD_SET, stored_seconds)
        assert misreading(untagged, sound_only, stored_seconds) is None


def test_extract_moves_on_to_the_new_set_and_the_older_model_still_answers(cli, clock_clip):
    stored_long_ago(cli, write_with_cover_track(Path("videos/cover.mkv"), clock_clip), 4)
    report = cli.json("extract", "--videos", "videos")
    assert (report["features"], report["computed"], report["reused"]) == (OLD_SET.with_decoder(2).key, 1, 3)
    assert cli.json("extract", "--videos", "videos", "--features", "light", "--streams", "flow")["reused"] == 4
    chat = cli("chat", "--run", "default", "--video", "videos/cover.mkv", "--question", "what moves?")
    assert f"The set {OLD_KEY} has wrong rows" in chat.stderr


@pytest.fixture
def notes(caplog):
    """What has been said since the last call."""
    caplog.set_level("INFO")

    def take():
        said = caplog.text
        caplog.clear()
        return said

    return take


def rows_in(workspace, feature_set, video):
    workspace.store(feature_set).register()
    return extract_features(video, feature_set.key, work=workspace.root)
