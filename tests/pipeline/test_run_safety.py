"""The model that answers is the one that was meant, and no command loses training or answers."""

import json
import os
import shutil
import threading

import pytest

from pipeline.data import output_files
from pipeline.models import trainer
from pipeline.training.dialogues import gather
from pipeline.workspace import Workspace


@pytest.fixture(scope="module")
def finished(tmp_path_factory, command_line, corpus):
    cli = command_line(tmp_path_factory.mktemp("finished") / "work")
    cli("import", *corpus.imports)
    cli("train", *corpus.training, "--epochs", 1, "--run", "full")
    return cli.work


@pytest.fixture
def cli(finished, command_line, tmp_path):
    return command_line(shutil.copytree(finished, tmp_path / "work"))


@pytest.fixture
def generate(tmp_path):
    (tmp_path / "asked.csv").write_text("video,question\nunseen-000,what color is it ?\n")
    return ["generate", "--dialogs", tmp_path / "asked.csv", "--decoding", "greedy", "--output"]


def stop_at_step(monkeypatch, last):
    real = trainer.Trainer.step

    def step(it, number, data):
        if number == last:
            raise OSError("stopped")
        return real(it, number, data)

    monkeypatch.setattr(trainer.Trainer, "step", step)


def test_a_run_that_is_stopped_before_any_checkpoint_is_still_meant_by_its_name(cli, corpus, monkeypatch):
    with monkeypatch.context() as patch:
        stop_at_step(patch, 0)
        cli("train", *corpus.training, "--setting", "text", "--max-steps", 2, "--run", "first", code=1)
    begun = json.loads((cli.work / "runs/first/run.json").read_text())
    assert "train --run first" in cli.json("status")["next"]
    cli("train", "--run", "first")
    ended = json.loads((cli.work / "runs/first/run.json").read_text())
    assert ended["finished"]
    assert [ended[key] for key in ("settings", "dialogs")] == [begun[key] for key in ("settings", "dialogs")]


def test_a_trial_or_an_unfinished_run_does_not_displace_a_finished_one(cli, corpus, generate, tmp_path, monkeypatch):
    assert "--run trial" in cli("train", *corpus.training, "--max-steps", 2, "--run", "trial").stdout
    with monkeypatch.context() as patch:
        stop_at_step(patch, 25)
        cli("train", *corpus.training, "--epochs", 9, "--run", "stopped", code=1)
    for wanted in ["full.", "trial (a trial of 2 steps).", "stopped (unfinished"]:
        assert f"Answering with the run {wanted}" in cli(*generate, tmp_path / "out.json", "--overwrite").stderr
        shutil.rmtree(cli.work / "runs" / cli.json("status")["default_run"])


def test_the_demos_model_answers_unasked_only_about_the_demos_clips(cli, generate, tmp_path):
    record = json.loads((path := (cli.work / "runs/full").rename(cli.work / "runs/demo") / "run.json").read_text())
    path.write_text(json.dumps(record | {"dialogs": str(cli.work / "demo/videos/dialogs.json")}))
    assert "no trained model for these questions" in cli.error(*generate, tmp_path / "out.json")
    (cli.work / "demo").mkdir()
    inside = shutil.copy(tmp_path / "asked.csv", cli.work / "demo")
    assert "only the demo's shapes" in cli(*generate, tmp_path / "out.json", "--dialogs", inside).stderr


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_text('{"sett')])
def test_a_model_outlives_its_record(harm, cli, corpus, generate, tmp_path):
    harm(cli.work / "runs/full/run.json")
    weights = (cli.work / "runs/full/model/weights.safetensors").read_bytes()
    command = ["train", *corpus.training, "--max-steps", 1, "--run", "full"]
    assert "delete" not in cli.error(*command).lower()
    assert (cli.work / "runs/full/model/weights.safetensors").read_bytes() == weights
    assert "run.json is lost or damaged" in cli("status").stdout
    cli(*generate, tmp_path / "out.json")
    cli(*command, "--overwrite")


@pytest.mark.parametrize("flag", ["--dialogs", "--valid", "--test"])
def test_a_question_that_is_too_long_is_named_before_the_first_step(flag, cli, corpus, tmp_path, monkeypatch):
    rows = ["video,question,answer", "seen-001,Short?,yes", "seen-002,Short?,yes", f"seen-002,{'why ' * 2000},yes"]
    (tmp_path / "long.csv").write_text("\n".join(rows))
    stop_at_step(monkeypatch, 0)
    message = cli.error("run", *corpus.training, flag, tmp_path / "long.csv")
    assert f"{tmp_path / 'long.csv'}, video seen-002, question 2: " in message


def test_text_and_video_runs_hold_out_the_same_videos(cli, corpus):
    workspace = Workspace(cli.work)
    text, video = (gather(workspace, s, corpus.folder / "train.json", None) for s in (None, workspace.feature_set()))
    assert text.valid == video.valid


def test_videos_that_were_trained_on_are_noticed_under_any_name(cli, corpus, generate, tmp_path):
    assert cli.json(*generate, tmp_path / "unseen.json")["videos_seen_in_training"] == 0
    (tmp_path / "asked.csv").write_text("video,question,answer\nclips/seen-001.mp4,what color is it ?,red\n")
    assert "1 of the 1 video" in cli(*generate, tmp_path / "seen.json").stderr
    result = cli("train", *corpus.training, "--max-steps", 1, "--valid", tmp_path / "asked.csv")
    assert "also in the training set (clips/seen-001.mp4)" in result.stderr


def test_an_output_that_is_a_link_stays_one(cli, generate, tmp_path):
    (tmp_path / "link.json").symlink_to("target.json")
    cli(*generate, tmp_path / "link.json")
    assert (tmp_path / "link.json").is_symlink()
    assert len(json.loads((tmp_path / "target.json").read_text())["dialogs"]) == 1


def test_a_pipe_gets_the_answers_and_one_without_a_reader_is_refused(cli, generate, tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    with monkeypatch.context() as patch:
        patch.setattr(output_files, "_WAIT_FOR_READER_SECONDS", 0.1)
        assert "Nothing reads from the pipe" in cli.error(*generate, pipe)
    read = []
    (reader := threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)).start()
    cli(*generate, pipe)
    reader.join()
    assert len(json.loads(read[0])["dialogs"]) == 1
