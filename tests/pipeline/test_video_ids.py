"""A dialogue gets its own video's features or a message, however folders are added, moved and renamed."""

import json
import shutil

import pytest

from pipeline.catalogue.lookup import videos_of
from pipeline.data.dialogues import Dialogue, read_dialogues
from pipeline.data.errors import UserError
from pipeline.data.files import file_sha256
from pipeline.training.dialogues import gather
from pipeline.workspace import Workspace
from tests.media import ffmpeg, write_clock_clip


@pytest.fixture(scope="module")
def extracted(tmp_path_factory, command_line):
    project = tmp_path_factory.mktemp("project")
    for part, seconds in [("train", 0.2), ("test", 0.4)]:
        write_clock_clip(project / "data" / part / "1.mp4", seconds)
    flow = ["--features", "light", "--streams", "flow"]
    command_line(project / "work")("extract", "--videos", project / "data/train", *flow)
    return project


@pytest.fixture
def data(extracted, tmp_path):
    """`train/1.mp4`, which is extracted, and another video in `test/1.mp4`: in a copy of the project."""
    return shutil.copytree(extracted, tmp_path, dirs_exist_ok=True) / "data"


def contents(cli, *names, file=None):
    workspace = Workspace(cli.work)
    dialogues = [Dialogue(name, "", (), file=file) for name in names]
    return [entry.content for entry in videos_of(workspace, workspace.feature_set(), dialogues).values()]


def ids(cli):
    return sorted(video["id"] for video in cli.json("status")["feature_sets"][0]["videos"])


def test_a_name_in_another_folder_is_not_matched_even_once_that_has_gone(cli, data):
    assert contents(cli, "data/train/1.mp4") == [file_sha256(data / "train/1.mp4")]
    shutil.rmtree(data / "test")
    with pytest.raises(UserError, match=r"features for test/1 \(not the same file as .*train/1.mp4"):
        contents(cli, "test/1")


def test_dialogues_beside_a_video_that_is_not_extracted_do_not_get_its_namesake(cli, data):
    with pytest.raises(UserError, match=r"features for .*test/1.mp4 \(not the same"):
        contents(cli, "1", file=data / "test/dialogs.csv")
    (data / "day/videos").parent.mkdir()
    (data / "test").rename(data / "day/videos")
    with pytest.raises(UserError, match=r"features for .*day/videos/1.mp4"):
        contents(cli, "1", file=data / "day/dialogs.csv")


def test_two_folders_with_the_same_names_each_serve_their_own_dialogues(cli, data):
    assert cli.json("extract", "--videos", data / "test")["computed"] == 1
    assert ids(cli) == ["test/1", "train/1"]
    for part in ("train", "test"):
        (data / part / "dialogs.csv").write_text("video,question,answer\n1.mp4,Long?,No.\n")
    workspace = Workspace(cli.work)
    both = gather(workspace, workspace.feature_set(), data / "train/dialogs.csv", data / "test/dialogs.csv")
    found = [both.contents[dialogue.video] for dialogue in both.train + both.valid]
    assert found == [file_sha256(data / part / "1.mp4") for part in ("train", "test")]
    with pytest.raises(UserError, match=r"could be .*train/1.mp4, .*test/1.mp4"):
        contents(cli, "1", file=data / "dialogs.csv")


def test_the_folder_above_gives_each_video_one_id(cli, data):
    cli("extract", "--videos", data)
    assert ids(cli) == ["test/1", "train/1"]
    assert contents(cli, "test/1") == [file_sha256(data / "test/1.mp4")]


def test_a_new_file_does_not_take_a_deleted_videos_name_unasked(cli, data):
    deleted = file_sha256(data / "train/1.mp4")
    (data / "train/1.mp4").unlink()
    new = file_sha256((data / "test/1.mp4").rename(data / "train/1.mov"))
    cli("extract", "--videos", data / "train")
    assert contents(cli, "1.mp4", "1.mov") == [deleted, new]
    with pytest.raises(UserError, match="could be"):
        contents(cli, "1", file=data / "train/dialogs.csv")
    cli("extract", "--videos", data / "train", "--overwrite")
    assert (ids(cli), contents(cli, "1")) == (["1"], [new])


def test_a_renamed_video_drops_its_old_id_and_a_deleted_one_keeps_it_beside_a_copy(cli, data):
    shutil.copy2(data / "test/1.mp4", data / "copy.mp4")
    cli("extract", "--videos", data)
    (data / "train").rename(data / "final")
    (data / "test/1.mp4").unlink()
    assert cli.json("extract", "--videos", data)["computed"] == 0
    assert ids(cli) == ["copy", "final/1", "test/1"]


def test_a_dialogue_about_a_failed_video_gets_the_cause(cli, data):
    (data / "train/2.mp4").touch()
    cli("extract", "--videos", data / "train", code=1)
    with pytest.raises(UserError, match=r"2\.mp4 failed: it is empty"):
        contents(cli, "2")


@pytest.mark.parametrize("is_recorded", [True, False], ids=["this release", "an earlier release"])
@pytest.mark.parametrize("way", [shutil.copytree, shutil.move])
def test_a_project_that_is_copied_or_moved_reads_its_own_files(way, is_recorded, cli, data, command_line, tmp_path):
    (data / "train/dialogs.csv").write_text("video,question,answer\n1,Long?,No.\n")
    cli("extract", "--videos", data / "train")
    if not is_recorded:
        memory = json.loads((cli.work / "workspace.json").read_text())
        (cli.work / "workspace.json").write_text(json.dumps(memory | {"location": None}))
    project = way(tmp_path, tmp_path.with_name(f"{tmp_path.name}-there"))
    there = command_line(project / "work")
    assert Workspace(there.work).default_dialogs() == project / "data/train/dialogs.csv"
    Workspace(there.work).follow_move()
    shutil.copy(project / "data/test/1.mp4", project / "data/train/1.mp4")
    assert there.json("status")["feature_sets"][0]["stale"] == 1


def test_a_workspace_that_moves_alone_keeps_its_videos(cli, data, command_line, tmp_path):
    cli("extract", "--videos", data / "train")
    (tmp_path / "far/away").mkdir(parents=True)
    there = command_line(cli.work.rename(tmp_path / "far/away/work"))
    shutil.copy(data / "test/1.mp4", data / "train/1.mp4")
    assert there.json("status")["feature_sets"][0]["stale"] == 1


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text('{"vid')])
def test_deleted_videos_keep_their_rows_when_the_catalogue_is_lost(harm, cli, data):
    (data / "train/1.mp4").unlink()
    harm(cli.work / "features/videos.json")
    assert "backup/videos.json is read instead" in cli("extract", "--videos", data / "test").stderr
    assert "instead" not in cli("status").stderr
    assert ids(cli) == ["test/1", "train/1"]


def test_the_dialogues_are_found_after_another_extraction_and_after_a_move(cli, data, tiny_backbone, clock_clip):
    (data / "dialogs.csv").write_text("video,question,answer\ntrain/1.mp4,Long?,No.\ntest/1.mp4,Long?,Yes.\n")
    cli("extract", "--videos", data)
    cli("extract", "--videos", clock_clip)
    cli("train", "--backbone", tiny_backbone, "--max-steps", 1)
    cli("extract", "--videos", data.rename(data.with_name("moved")))
    assert "already trained" in cli("train", "--run", "default").stderr


def test_exported_rows_come_back_with_their_times_and_only_for_their_own_video(cli, data, command_line, tiny_backbone):
    shutil.copy(data / "test/1.mp4", data / "train/2.mp4")
    seconds = [video["seconds"] for video in cli.json("extract", "--videos", data / "train")["videos"]]
    cli("export", "--output", data / "out")
    other = command_line(data / "other")
    assert [video["seconds"] for video in other.json("import", "--flow", data / "out/flow")["videos"]] == seconds
    (data / "dialogs.csv").write_text("video,question,answer\n1,Long?,No.\n2,Long?,Yes.\n")
    other("train", "--dialogs", data / "dialogs.csv", "--backbone", tiny_backbone, "--max-steps", 1)
    other("chat", "--video", data / "train/1.mp4", "--question", "Long?")
    write_clock_clip(data / "train/1.mp4", 0.6)
    assert "rows of another video" in other.error("chat", "--video", data / "train/1.mp4", "--question", "Long?")


def test_an_export_keeps_no_rows_of_a_video_that_has_changed(cli, data):
    cli("export", "--output", data / "out")
    shutil.copy(data / "test/1.mp4", data / "train/1.mp4")
    assert "out of date" in cli.error("export", "--output", data / "out")
    assert cli.json("export", "--output", data / "out", "--overwrite")["left_out"] == ["1"]
    assert not list(data.glob("out/*/*.npy"))


def test_an_export_keeps_no_file_under_an_id_that_two_videos_now_share(cli, data):
    cli("export", "--output", data / "out")
    cli("extract", "--videos", data / "test")
    assert "out of date" in cli.error("export", "--output", data / "out")
    cli("export", "--output", data / "out", "--overwrite")
    assert sorted(path.parent.name for path in data.glob("out/flow/**/*.npy")) == ["test", "train"]


def test_the_video_beside_the_dialogues_decides_among_exported_rows(cli, data, command_line):
    cli("export", "--output", data / "out")
    (other := command_line(data / "other"))("import", "--flow", data / "out/flow")
    assert contents(other, "1.mp4", file=data / "train/dialogs.csv")
    with pytest.raises(UserError, match=r"test/1.mp4 \(not the same"):
        contents(other, "1.mp4", file=data / "test/dialogs.csv")


def test_dialogues_keep_their_deleted_video_when_its_name_is_given_to_another(cli, data):
    own = file_sha256(data / "train/1.mp4")
    (data / "train/1.mp4").unlink()
    cli("extract", "--videos", data / "test", "--overwrite")
    assert contents(cli, "1.mp4", file=data / "train/dialogs.csv") == [own]
    assert contents(cli, "1.mp4", file=data / "dialogs.csv") == [file_sha256(data / "test/1.mp4")]


def test_a_video_near_the_labels_is_meant_though_it_is_not_extracted(cli, data):
    (data / "day2/labels").mkdir(parents=True)
    (data / "day2/videos").mkdir()
    (data / "test").rename(data / "day2/videos/cats")
    for file in ("day2/labels/q.csv", "day2/q.csv"):
        with pytest.raises(UserError, match=r"cats/1.mp4 \(not the same"):
            contents(cli, "1.mp4", file=data / file)


def test_videos_behind_a_link_are_known_and_not_hashed_again(cli, data, monkeypatch):
    cli("extract", "--videos", data / "train")
    (data / "labels").mkdir()
    (data / "labels/clips").symlink_to(data / "train")
    own = file_sha256(data / "train/1.mp4")
    monkeypatch.setattr("pipeline.data.catalogue.file_sha256", None)
    assert contents(cli, "1", "clips/1.mp4", file=data / "labels/dialogs.csv") == [own, own]


@pytest.mark.parametrize(
    ("file", "words"),
    [("test.csv", "could be"), ("ann/test.csv", "could be"), ("test/questions.csv", "another collection")],
)
def test_a_test_file_never_gets_the_training_videos_of_its_names(file, words, cli, tmp_path):
    for name, colour in [("train/1", "red"), ("train/2", "blue"), ("test/1", "green")]:
        ffmpeg(f"-f lavfi -i color={colour}:s=64x48:d=0.2", tmp_path / f"{name}.mp4")
    cli("extract", "--videos", tmp_path / "train", "--features", "light", "--streams", "flow")
    for name in (file, "train.csv", "train/dialogs.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("video,question,answer\n1,a,b\n2,c,d\n")
    workspace = Workspace(cli.work)
    assert len(videos_of(workspace, workspace.feature_set(), read_dialogues(tmp_path / "train.csv"))) == 2
    with pytest.raises(UserError, match=words):
        videos_of(workspace, workspace.feature_set(), read_dialogues(tmp_path / file))
