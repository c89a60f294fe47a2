import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from pipeline.extractors.i3d.streams import I3D_RGB, RgbI3d
from pipeline.workspace import exclusive
from tests.media import ffmpeg, write_clock_clip

FLOW = ["--features", "light", "--streams", "flow"]  # the one stream without a network


def counts(report):
    return report["computed"], report["reused"], len(report["failures"])


def test_the_cricket_clip_is_five_rows_of_playing_cricket(cli, shared, paper_weights, tmp_path):
    command = ["extract", "--videos", shared / "clips/v_CricketShot_g04_c01.avi", "--weights", paper_weights]
    shown = cli(*command, "--precision", "float32").stdout
    assert "5 rows of 2048 + 2048 + 128  playing cricket" in shown
    cli("export", "--output", tmp_path / "out")
    arrays = {path.parent.name: np.load(path) for path in (tmp_path / "out").rglob("*.npy")}
    shapes = {name: array.shape for name, array in arrays.items()}
    assert shapes == {"rgb": (5, 2048), "flow": (5, 2048), "audio": (5, 128), "times": (5, 2)}
    # TV-L1 turns differences in rounding into hundredths of a pixel, and its row here starts from the frames.
    for stream, tolerance in [("rgb", 1e-4), ("flow", 1e-3)]:
        golden = np.load(shared / f"golden/i3d_{stream}.npz")["row"]
        assert arrays[stream].dtype == np.float32
        assert np.linalg.norm(arrays[stream][2] - golden) < tolerance * np.linalg.norm(golden)


def test_an_unchanged_folder_is_neither_read_nor_given_a_model(cli, videos):
    assert counts(cli.json("extract", "--videos", videos, *FLOW)) == (2, 0, 0)
    watched = (
        "import atexit, sys\n"
        "sys.addaudithook(lambda event, args: event in ('open', 'subprocess.Popen') and print('saw', args[0]))\n"
        "atexit.register(lambda: print('torch loaded:', 'torch' in sys.modules))\n"
        "from pipeline.cli import main; main()"
    )
    command = [sys.executable, "-c", watched, *cli.arguments("extract", "--videos", videos)]
    output = subprocess.check_output(command, text=True)
    assert "0 new, 2 already done" in output
    assert "torch loaded: False" in output
    assert "saw ffprobe" not in output
    assert f"saw {videos}" not in output


def test_a_replaced_video_is_stale_and_extracted_again(cli, videos):
    cli("extract", "--videos", videos, *FLOW)
    before = (videos / "a.mp4").stat()
    write_clock_clip(videos / "a.mp4", seconds=2)
    os.utime(videos / "a.mp4", ns=(before.st_atime_ns, before.st_mtime_ns))
    status = cli.json("status")
    assert (status["feature_sets"][0]["stale"], status["next"].split()[1]) == (1, "extract")
    report = cli.json("extract", "--videos", videos)
    assert counts(report) == (1, 1, 0)
    assert {video["id"]: video["rows"] for video in report["videos"]} == {"a": 4, "sub/b": 2}


def test_other_settings_are_another_set_and_the_old_one_stays(cli, videos):
    first = cli.json("extract", "--videos", videos, *FLOW)
    second = cli.json("extract", "--videos", videos, "--stride", 8)
    assert [report["videos"][0]["rows"] for report in (first, second)] == [7, 12]
    assert counts(cli.json("extract", "--videos", videos, "--features", first["features"])) == (0, 2, 0)


def test_adding_a_stream_recomputes_no_other_and_missing_sound_is_reported(cli, videos, tmp_path):
    ffmpeg("-i {base} -an -c copy", videos / "mute.mp4", base=videos / "a.mp4")
    cli("extract", "--videos", videos, *FLOW)
    written = {path: path.stat().st_mtime_ns for path in cli.work.rglob("*.safetensors")}
    cli("extract", "--videos", videos, "--streams", "flow,audio")
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert "no sound: silence is used" in cli("status").stdout
    cli("export", "--output", tmp_path / "out")
    heard, mute = (np.load(tmp_path / f"out/audio/{name}.npy") for name in ("a", "mute"))
    assert np.linalg.norm(heard - mute, axis=1).argmax() == 3  # 1.92 s to 2.56 s holds the beep


def test_a_bad_file_is_named_and_never_stops_the_others(cli, videos):
    (videos / "bad.mp4").write_text("not a video")
    result = cli("extract", "--videos", videos, *FLOW, code=1)
    assert "2 new" in result.stdout
    assert "bad.mp4: it is not a video" in result.stderr
    assert list(cli.json("status")["failures"]) == [str(videos / "bad.mp4")]
    write_clock_clip(videos / "bad.mp4", seconds=0.5)
    assert counts(cli.json("extract", "--videos", videos)) == (1, 2, 0)
    assert not cli.json("status")["failures"]


def test_two_files_with_one_name_are_both_kept(cli, videos):
    shutil.copy(videos / "sub/b.mp4", videos / "a.mov")
    found = cli.json("extract", "--videos", videos, *FLOW)["videos"]
    assert [video["id"] for video in found] == ["a.mov", "a.mp4", "sub/b"]


def test_a_file_name_cannot_steer_the_terminal(cli, videos):
    (videos / "a.mp4").rename(videos / "\x1b[2J[red].mp4")
    output = cli("extract", "--videos", videos, *FLOW).output
    assert "[2J[red]" in output
    assert "\x1b" not in output


def test_unreachable_weights_name_the_remedies_and_lose_nothing(cli, videos, closed_port, tmp_path, monkeypatch):
    cli("extract", "--videos", videos, *FLOW)
    before = cli.json("status")
    address = f"http://127.0.0.1:{closed_port}/rgb_imagenet.pt"
    monkeypatch.setattr(RgbI3d, "weights", [replace(I3D_RGB, url=address)])
    monkeypatch.setattr("pipeline.extractors.weights.user_cache_path", lambda *_, **__: tmp_path)
    message = cli.error("extract", "--videos", videos, "--features", "paper")
    assert all(part in message for part in (address, "--weights DIR", "--features light"))
    assert cli.json("status") == before


def test_an_unreachable_hub_is_a_message(cli, videos, closed_port, tmp_path):
    away = {"HF_ENDPOINT": f"http://127.0.0.1:{closed_port}", "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = cli.process_arguments("extract", "--videos", videos, "--features", "light")
    result = subprocess.run(command, env=os.environ | away, capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 2)
    assert "Cannot load dinov2-small" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--features", "heavy"], "The sets are paper, paper-dis, paper-raft, paper-r50, light"),
        (["--streams", "sound"], "List some of rgb,flow,audio"),
        (["--window", 0], "window"),
        (["--weights", "nowhere"], "no weights folder nowhere"),
        ([*FLOW, "--device", "cuda:99"], "--device cpu"),
    ],
)
def test_a_wrong_option_names_the_remedy(options, message, cli, videos):
    assert message in cli.error("extract", "--videos", videos, *options)


def test_a_missing_folder_an_empty_one_and_a_missing_ffmpeg_are_messages(cli, videos, tmp_path, monkeypatch):
    assert "no file or folder" in cli.error("extract", "--videos", tmp_path / "nowhere")
    (tmp_path / "empty").mkdir()
    assert "no videos under" in cli.error("extract", "--videos", tmp_path / "empty")
    monkeypatch.setenv("PATH", "")
    assert "apt install ffmpeg" in cli.error("extract", "--videos", videos)


def test_a_second_extraction_in_one_workspace_is_refused(cli, videos):
    with exclusive(cli.work / "features", "testing"):
        assert "Another command" in cli.error("extract", "--videos", videos, *FLOW)


def test_export_keeps_a_users_files(cli, videos, tmp_path):
    cli("extract", "--videos", videos, *FLOW)
    export, target = ["export", "--output", tmp_path / "out"], tmp_path / "out/times/sub/b.npy"
    assert cli.json(*export) == cli.json(*export)
    target.write_text("mine")
    assert "--overwrite" in cli.error(*export)
    assert target.read_text() == "mine"
    cli(*export, "--overwrite")
    assert np.load(target).tolist() == [[0, 0.64], [0.64, 1]]
