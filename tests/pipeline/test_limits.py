"""Input past a stated limit is refused by name, within 2 GB of data and 20 seconds of processor time."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from tests.media import ffmpeg

pytestmark = pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux's prlimit")


def refusal(cli, *words):
    command = ["prlimit", f"--data={2 << 30}", "--cpu=20", *cli.process_arguments(*words)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    return result.stderr


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def test_videos(cli, tmp_path):
    folder = tmp_path / "videos"
    ffmpeg("-f lavfi -i color=s=8200x8200 -frames 1 -c:v mjpeg", folder / "huge.mov")
    ffmpeg("-f lavfi -i color=s=64x64:r=1/1000:d=90000 -c:v mjpeg", folder / "endless.mkv")
    ffmpeg("-f lavfi -i color=s=64x64:r=1/100:d=20000 -c:v mjpeg", folder / "dense.mkv")
    sparse(folder / "heavy.mp4", 10**12 + 1)
    said = refusal(cli, "extract", "--videos", folder, "--features", "light", "--streams", "flow", "--stride", 1)
    for name, limit in {"huge": "8192 x 8192", "endless": "limit is 24", "dense": "250,000", "heavy": "1 TB"}.items():
        assert any(f"{name}.m" in line and limit in line for line in said.splitlines()), said


def dialogue(turns, question="why?"):
    return json.dumps([{"image_id": "a", "dialog": [{"question": question, "answer": "no"}] * turns}])


DIALOGUE_FILES = {
    "heavy.json": (lambda path: sparse(path, 10**11), "500 MB"),
    "deep.json": (lambda path: path.write_text("[" * 10**6), "nesting"),
    "deep.jsonl": (lambda path: path.write_text('{"a":' * 10**6), "nesting"),
    "number.json": (lambda path: path.write_text("9" * 10**6), "number"),
    "wordy.json": (lambda path: path.write_text(dialogue(1, "a " * 10**7)), "100000 characters"),
    "wordy.csv": (lambda path: path.write_text("video,question,answer\na,why?," + "a " * 10**7), "line 2"),
    "endless.json": (lambda path: path.write_text(dialogue(10**5)), "1000 items"),
    "endless.csv": (lambda path: path.write_text("video,question,answer\n" + "a,why?,no\n" * 10**5), "1000 items"),
}


@pytest.mark.parametrize("name", DIALOGUE_FILES)
def test_dialogue_files(name, cli, tmp_path):
    write, limit = DIALOGUE_FILES[name]
    write(tmp_path / name)
    [message] = refusal(cli, "train", "--setting", "text", "--dialogs", tmp_path / name).splitlines()
    assert name in message
    assert limit in message


def test_recipes(cli, tmp_path):
    (tmp_path / "deep.toml").write_text("a = " + "[" * 10**5)
    assert "deep.toml is not valid TOML" in refusal(cli, "train", "--config", tmp_path / "deep.toml")


def test_imported_arrays(cli, tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (2**20, 2048))
    assert "536,870,912" in refusal(cli, "import", "--rgb", tmp_path)
