"""A dialogue gets its own video's features or a message, however folders are added, moved and renamed."""

import pytest

from data.errors import UserError
from data.files import file_sha256
from pipeline.workspace import Workspace
from tests.media import write_clock_clip


@pytest.fixture
def data(cli, tmp_path):
    """`train/1.mp4`, which is extracted, and another video in `test/1.mp4`."""
    for part, seconds in [("train", 0.2), ("test", 0.4)]:
        write_clock_clip(tmp_path / "data" / part / "1.mp4", seconds)
    cli("extract", "--videos", tmp_path / "data/train", "--features", "light", "--streams", "flow")
    return tmp_path / "data"


def contents(cli, *names):
    workspace = Workspace(cli.work)
    return list(workspace.contents(workspace.feature_set(), names).values())


def ids(cli):
    return sorted(video["id"] for video in cli.json("status")["feature_sets"][0]["videos"])


def test_a_name_in_another_folder_is_not_matched(cli, data):
    assert contents(cli, "data/train/1.mp4") == [file_sha256(data / "train/1.mp4")]
    with pytest.raises(UserError, match="features for test/1"):
        contents(cli, "test/1")
    with pytest.raises(UserError, match="in train and another in elsewhere"):
        contents(cli, "train/1", "elsewhere/1")


def test_the_folder_above_gives_each_video_one_id(cli, data):
    assert "the folder above both" in cli("extract", "--videos", data / "test", code=1).stderr
    cli("extract", "--videos", data)
    assert ids(cli) == ["test/1", "train/1"]
    assert contents(cli, "test/1") == [file_sha256(data / "test/1.mp4")]


def test_a_folder_that_has_gone_does_not_lose_its_ids_unasked(cli, data):
    archived = (data / "train").rename(data / "archived")
    cli("extract", "--videos", data / "test", code=1)
    assert contents(cli, "1") == [file_sha256(archived / "1.mp4")]
    cli("extract", "--videos", data / "test", "--overwrite")
    assert contents(cli, "1") == [file_sha256(data / "test/1.mp4")]


def test_a_renamed_video_drops_its_old_id_and_a_deleted_one_keeps_its_features(cli, data):
    cli("extract", "--videos", data)
    (data / "train").rename(data / "final")
    (data / "test/1.mp4").unlink()
    assert cli.json("extract", "--videos", data)["computed"] == 0
    assert ids(cli) == ["final/1", "test/1"]


def test_a_dialogue_about_a_failed_video_gets_the_cause(cli, data):
    (data / "train/2.mp4").touch()
    cli("extract", "--videos", data / "train", code=1)
    with pytest.raises(UserError, match=r"2\.mp4 failed: it is empty"):
        contents(cli, "2")


def test_the_dialogues_are_found_after_another_extraction_and_after_a_move(cli, data, tiny_backbone, clock_clip):
    (data / "dialogs.csv").write_text("video,question,answer\ntrain/1.mp4,Long?,No.\ntest/1.mp4,Long?,Yes.\n")
    cli("extract", "--videos", data)
    cli("extract", "--videos", clock_clip)
    cli("train", "--backbone", tiny_backbone, "--max-steps", 1)
    cli("extract", "--videos", data.rename(data.with_name("moved")))
    assert "already trained" in cli("train", "--run", "default").stderr
