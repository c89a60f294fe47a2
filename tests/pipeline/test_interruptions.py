"""kill -9 and Ctrl-C, at any point of any stage."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from pipeline.models.trainer import Trainer
from tests.media import ffmpeg, write_clock_clip

KILLS = 20
FLOW = ["--features", "light", "--streams", "flow"]


@pytest.fixture
def cli(command_line, tmp_path):
    (tmp_path / "start").mkdir()
    return command_line(tmp_path / "start/work")


def assert_kills_change_nothing(cli, results, *words):
    command = [sys.executable, "-m", "tests.killing", cli.work.parent, results, KILLS, *words]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr[-3000:]


def test_killed_extraction_ends_with_the_same_rows(cli, tmp_path):
    for index in range(4):
        write_clock_clip(tmp_path / f"videos/{index}.mp4", seconds=1 + index / 5)
    assert_kills_change_nothing(cli, "work/features/*/*.*", "extract", "--videos", tmp_path / "videos", *FLOW)


def test_killed_import_ends_with_the_same_rows(cli, corpus):
    assert_kills_change_nothing(cli, "work/features/**/[!.]*", "import", *corpus.imports)


def test_killed_export_ends_with_the_same_files(imported):
    assert_kills_change_nothing(imported, "out/**/*", "export", "--output", "out")


def test_killed_training_ends_with_the_same_weights(imported, corpus):
    options = ["--tasks", "rlm,vasm,clm", "--epochs", 2]
    assert_kills_change_nothing(imported, "work/runs/default/model/*", "train", *corpus.training, *options)


def test_killed_generation_ends_with_the_same_answers(imported, corpus):
    imported("train", *corpus.training, "--max-steps", 10)
    options = ["--dialogs", corpus.folder / "questions.json", "--output", "out.json"]
    assert_kills_change_nothing(imported, "out.json", "generate", *options)


def runs_ffmpeg(process):
    try:
        return any(child.name() == "ffmpeg" for decoder in process.children() for child in decoder.children())
    except psutil.NoSuchProcess:  # a short-lived one, such as ffprobe
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_stopped_extraction_leaves_no_process_behind(ending, cli, clock_clip, tmp_path):
    ffmpeg("-stream_loop 900 -i {base} -c copy", tmp_path / "videos/an-hour.ts", base=clock_clip)
    shutil.copy(clock_clip, tmp_path / "videos")
    command = cli.process_arguments("extract", "--videos", tmp_path / "videos", *FLOW)
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while not runs_ffmpeg(process):
            assert process.poll() is None
            time.sleep(0.1)
        family = process.children(recursive=True)
        os.killpg(process.pid, ending)  # as a terminal does
        said = process.communicate(timeout=60)[1]
    alive = psutil.wait_procs(family, timeout=30)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert "Traceback" not in said
    assert ("Run the same command again" in said) == (ending == signal.SIGINT)


def test_ctrl_c_does_not_wait_for_a_validation_and_the_next_run_repeats_it(imported, corpus, monkeypatch):
    options = [*corpus.training, "--max-steps", 3]
    wanted, real = imported.json("train", *options, "--run", "calm")["best_loss"], Trainer.validate
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "validate", lambda *given: signal.raise_signal(signal.SIGINT) or real(*given))
        imported("train", *options, code=130)
    assert imported.json("status")["runs"][1]["best_loss"] is None
    monkeypatch.setattr(Trainer, "step", None)
    assert imported.json("train", *options)["best_loss"] == wanted
