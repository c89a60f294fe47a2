"""What the page's server keeps, and what it tells a visitor, without a browser."""

import asyncio
import errno
import json
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline import console
from pipeline.data.errors import UserError
from pipeline.extractors.video.preview import write_preview
from pipeline.extractors.video.probe import probe
from pipeline.extractors.video.stills import Stills
from pipeline.web.conversations import KEPT_DAYS, Conversations
from pipeline.web.intake import Intake, TooLargeError
from pipeline.web.records import Record
from pipeline.web.wording import Activity, Explainer, activity_of
from pipeline.workspace import exclusive
from tests.media import ffmpeg
from tests.web.driving import wait_until


def begin(root, name, days_ago=0, **fields):
    record = Record(owner="me", name=name, model="starter", opened_at=time.time() - days_ago * 24 * 3600, **fields)
    Conversations(root, shares_workspace=True).begin(name, record)
    return root / name / "conversation.json"


def names(root, shares_workspace=True):
    return sorted(it.id for it in Conversations(root, shares_workspace).owned_by("me"))


def test_a_conversation_is_deleted_when_it_has_long_been_unopened(tmp_path):
    begin(tmp_path, "recent", KEPT_DAYS - 1)
    begin(tmp_path, "old", KEPT_DAYS + 1)
    assert names(tmp_path) == ["recent"]
    assert not (tmp_path / "old").exists()
    Conversations(tmp_path, True).find("recent", "me").mark_open()
    assert Record.read(tmp_path / "recent/conversation.json").opened_at > time.time() - 3600


def test_a_damaged_or_newer_record_is_left_alone_and_spoils_no_other(tmp_path, caplog):
    begin(tmp_path, "good")
    begin(tmp_path, "damaged").write_text("{")
    newer = begin(tmp_path, "newer")
    newer.write_text(json.dumps(json.loads(newer.read_text()) | {"format_version": 99}))
    with caplog.at_level("INFO", "pipeline"):
        assert names(tmp_path) == ["good"]
    assert "format version 99" in caplog.text
    assert len(list(tmp_path.glob("*/conversation.json"))) == 3


def test_conversations_about_the_workspaces_videos_are_hidden_with_them(tmp_path):
    begin(tmp_path, "upload")
    begin(tmp_path, "found", workspace_video="clip.mp4")
    assert (names(tmp_path), names(tmp_path, shares_workspace=False)) == (["found", "upload"], ["upload"])
    assert not Conversations(tmp_path, shares_workspace=False).find("found", "me")


@pytest.fixture
def disk(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    return (usage := SimpleNamespace(free=1e12))


def intake_for(root, **fields):
    begin(root, "clip", **fields)
    conversations = Conversations(root, shares_workspace=True)
    return closing(Intake(conversations, Explainer([root]), max_upload_mb=500)), conversations.find("clip", "me")


def upload(intake, conversation, blocks):
    async def arriving():
        for block in blocks:
            yield block

    asyncio.run(intake.receive(conversation, arriving()))


def test_an_upload_that_is_sent_again_cannot_cost_the_conversation_its_video(disk, clock_clip, tmp_path):
    running, conversation = intake_for(tmp_path)
    with running as intake:
        upload(intake, conversation, [clock_clip.read_bytes()])
        wait_until(lambda: conversation.is_accepted)
        disk.free = 0
        upload(intake, conversation, [clock_clip.read_bytes()])
    assert conversation.upload.exists()
    assert not conversation.record.refusal


def test_an_upload_stops_when_others_have_taken_the_room(disk, tmp_path):
    def blocks():
        yield b"first"
        disk.free = 400e6
        yield b"second"

    running, conversation = intake_for(tmp_path)
    with running as intake, pytest.raises(TooLargeError):
        upload(intake, conversation, blocks())
    assert "no room" in conversation.record.refusal
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["conversation.json"]


def test_a_workspaces_video_is_not_copied_to_a_full_disk_and_outlasts_its_refusal(disk, clock_clip, tmp_path):
    disk.free = 400e6
    running, conversation = intake_for(tmp_path, workspace_video=str(clock_clip))
    with running as intake:
        intake.begin(conversation)
        wait_until(lambda: conversation.record.refusal or conversation.is_accepted)
    assert "no room" in str(conversation.record.refusal)
    assert (conversation.preview.exists(), clock_clip.exists()) == (False, True)


def test_a_conversation_opens_on_a_full_disk(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    begin(tmp_path, "clip", days_ago=1)
    monkeypatch.setattr(Record, "write", refuse)
    (conversation := Conversations(tmp_path, True).find("clip", "me")).mark_open()
    assert conversation.open_since


def test_a_short_video_is_said_to_be_watched_though_its_only_update_is_the_last():
    shown = []
    with console.progress_to(lambda *told: shown.append(activity_of(*told, "Getting ready"))):
        with console.Meter("Extracting", 1) as meter:
            assert shown == [Activity("Watching the video")]
            meter.update(1, "")
        assert shown[-1] == Activity("Getting ready")


def test_a_second_server_on_a_workspace_is_refused(cli):
    with exclusive(cli.work / "conversations", "serving"):
        assert "Another command is serving" in cli.error("serve", "--port", 0)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Cannot use /srv/my work/conversations/1/video.upload: it is empty.", "Cannot use my cat.mp4: it is empty."),
        ("/srv/my work/runs/a/model.safetensors is damaged.", "model.safetensors is damaged."),
        ("There is no run in /srv/my work. Train one.", "There is no run in my work. Train one."),
        ("Cannot read weights/flow/i3d.pt (/opt/x/y).", "Cannot read i3d.pt (y)."),
        ("Cannot load maker/model: no answer from https://me:secret@hub.example/maker/model.", None),
    ],
)
def test_a_visitor_is_told_no_path_of_the_servers(message, shown):
    explainer = Explainer([Path("/srv/my work"), Path("weights")])
    told = explainer.explain(UserError(message), {Path("/srv/my work/conversations/1/video.upload"): "my cat.mp4"})
    assert told == (shown or message.replace("me:secret@", ""))


@pytest.mark.parametrize(("coding", "height"), [("-pix_fmt yuv420p", 600), ("-pix_fmt yuv444p", 480)])
def test_a_long_video_is_copied_only_if_browsers_play_it_and_loses_its_metadata(coding, height, tmp_path):
    drawing = "-f lavfi -i testsrc2=s=600x600:r=0.5:d=62 -f lavfi -i sine=d=62:r=8000 -preset ultrafast"
    video = ffmpeg(f"{drawing} {coding} -metadata comment=whereabouts", tmp_path / "long.mp4")
    shares, preview = [], tmp_path / "preview"
    assert write_preview(video, preview, shares.append) == pytest.approx(62, abs=0.1)
    assert probe(preview).height == height
    assert shares[-1] in ((0, 1) if height == 600 else (1,))  # not every ffmpeg counts the frames that it only copies
    assert b"whereabouts" not in preview.read_bytes()
    shown, original = Stills(preview).at(30, 60).astype(int), Stills(video)
    assert min((28, 30, 32), key=lambda seconds: abs(shown - original.at(seconds, 60)).mean()) == 30
