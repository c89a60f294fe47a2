import json
import shutil
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.data.demo_clips import CHOICES, plan_clips
from pipeline.models.trainer import Trainer
from pipeline.training import loop
from pipeline.training.dialogues import gather
from pipeline.workspace import Workspace


def weights(cli, run):
    return load_file(cli.work / f"runs/{run}/model/weights.safetensors")


def same_weights(cli, first, second):
    other = weights(cli, second)
    return all(np.array_equal(value, other[name]) for name, value in weights(cli, first).items())


def generated(cli, corpus, *options):
    cli(
        "generate",
        "--dialogs",
        corpus.folder / "questions.json",
        "--output",
        cli.work / "out.json",
        "--overwrite",
        *options,
    )
    return json.loads((cli.work / "out.json").read_text())["dialogs"]


def answers(entries):
    return [entry["dialog"][-1]["answer"] for entry in entries]


@pytest.mark.parametrize("options", [[], ["--tasks", "rlm,vasm=0.5"], ["--setting", "video", "--history", 0]], ids=str)
def test_answers_come_from_the_video_and_fall_to_chance_when_it_is_shuffled(options, imported, corpus):
    imported("train", *corpus.training, *options)
    assert corpus.accuracy(answers(generated(imported, corpus))) >= 0.9
    assert corpus.accuracy(answers(generated(imported, corpus, "--shuffle-videos"))) < 0.45


@pytest.fixture
def lora(tiny_backbone_of, tmp_path):
    """Options that put a Llama with LoRA in the place of the corpus's GPT-2."""
    (tmp_path / "lora.toml").write_text("[train]\nlearning_rate = 3e-3\nnew_layer_rate = 1e-2\n")
    return ["--config", tmp_path / "lora.toml", "--backbone", tiny_backbone_of("llama"), "--lora-rank", 8]


def test_another_backbone_with_lora_answers_from_the_video_and_says_from_which_stream(imported, corpus, lora, tmp_path):
    # LoRA cannot teach random weights a language, so the backbone first learns the texts alone.
    imported("train", *corpus.training, "--backbone", lora[3], "--setting", "text", "--max-steps", 60, "--run", "text")
    pretrained = shutil.copytree(lora[3], tmp_path / "pretrained")
    learnt = {name.removeprefix("backbone."): value for name, value in weights(imported, "text").items() if "." in name}
    save_file(learnt, pretrained / "model.safetensors")
    imported("train", *corpus.training, *lora, "--backbone", pretrained, "--tasks", "rlm,vasm,clm", "--epochs", 16)
    assert corpus.accuracy(answers(generated(imported, corpus))) >= 0.9
    assert corpus.accuracy(answers(generated(imported, corpus, "--shuffle-videos"))) < 0.45
    (clip := imported.work / "unseen-000.mp4").touch()  # imported rows are found by the name
    [turn] = imported.json("chat", "--video", clip, "--question", "What can you hear?")
    assert turn["evidence"]["stream"] == "audio"


def test_recaptioning_writes_the_facts_and_answers_from_them(imported, corpus):
    imported("train", *corpus.training, "--setting", "video", "--tasks", "rlm,vasm,clm", "--recaption")
    entries = generated(imported, corpus)
    assert corpus.accuracy([entry["written_caption"] for entry in entries]) >= 0.9
    assert corpus.accuracy(answers(entries)) >= 0.9


def test_text_only_needs_no_video(cli, corpus):
    cli("train", *corpus.training, "--setting", "text", "--epochs", 25)
    assert not (cli.work / "features").exists()
    for sound in CHOICES["sound"]:
        caption = next(c for c in plan_clips("", 24, seed=2) if c.facts["sound"] == sound).dialogue()["caption"]
        [turn] = cli.json("chat", "--caption", caption, "--question", "What can you hear?")
        assert turn["answer"] == f"I hear a {sound}."


@pytest.mark.parametrize(("ending", "with_lora"), [("Ctrl-C", False), ("crash", False), ("Ctrl-C", True)])
def test_a_run_stopped_within_an_epoch_ends_with_the_weights_of_an_undisturbed_one(
    ending, with_lora, lora, imported, corpus, monkeypatch
):
    options = [*corpus.training, *(lora if with_lora else []), "--tasks", "rlm,vasm,clm", "--epochs", 2]
    imported("train", *options, "--run", "calm")
    real_step, taken = Trainer.step, []

    def step(trainer, index, dialogues):
        taken.append(index)
        if taken.count(25) == 1 and index == 25:
            if ending == "crash":
                raise OSError("the machine went down")
            signal.raise_signal(signal.SIGINT)
        return real_step(trainer, index, dialogues)

    monkeypatch.setattr(Trainer, "step", step)
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_SECONDS", 0 if ending == "crash" else 999)
    imported("train", *options, "--run", "stopped", code=1 if ending == "crash" else 130)
    assert imported.json("status")["next"].startswith("pipeline train --run stopped")
    again = [*options, "--overwrite"] if ending == "crash" else ["--gradient-checkpointing"] if with_lora else []
    imported("train", "--run", "stopped", *again)
    assert taken.count(24) == 1
    assert same_weights(imported, "calm", "stopped")


def test_the_best_model_is_kept_training_stops_early_and_curves_are_logged(imported, corpus, monkeypatch):
    losses, seen = iter([3.0, 1.0, 2.0, 2.5]), []

    def validate(trainer, *_):
        seen.append(trainer.network.markers.detach().numpy().copy())
        return {"rlm": next(losses)}

    monkeypatch.setattr(Trainer, "validate", validate)
    report = imported.json("train", *corpus.training, "--epochs", 9)
    epoch = report["steps"] // 9
    assert (report["best_step"], report["step"], report["best_loss"]) == (2 * epoch, 4 * epoch, 1.0)
    assert np.array_equal(weights(imported, "default")["markers"], seen[1])
    curves = EventAccumulator(str(imported.work / "runs/default/tensorboard")).Reload()
    assert [point.value for point in curves.Scalars("valid/rlm")] == [3.0, 1.0, 2.0, 2.5]
    assert len(curves.Scalars("train/rlm")) == 4 * epoch


def test_mixed_precision_trains_to_about_the_same_loss(imported, corpus, tmp_path):
    def loss(precision):
        (tmp_path / "a.toml").write_text(f'extends = "{corpus.folder}/tiny.toml"\n[train]\nprecision = "{precision}"')
        options = ["--tasks", "rlm,vasm", "--max-steps", 5, "--config", tmp_path / "a.toml", "--run", precision]
        return imported.json("train", *corpus.training, *options)["best_loss"]

    full, half = loss("float32"), loss("bfloat16")
    assert half != full
    assert half == pytest.approx(full, rel=0.02)


def test_a_finished_run_is_never_overwritten_unasked(imported, corpus, tmp_path):
    options = [*corpus.training, "--max-steps", 2]
    imported("train", *options)
    imported("train", *options, "--run", "copy")
    assert "already trained" in imported("train", *options).stderr
    assert "seed 0, now 1" in imported.error("train", *options, "--seed", 1)
    (tmp_path / "other.json").write_text((corpus.folder / "train.json").read_text().replace("red", "pink"))
    assert "other dialogues" in imported.error("train", *options, "--dialogs", tmp_path / "other.json")
    assert same_weights(imported, "default", "copy")
    imported("train", *options, "--seed", 1, "--overwrite")
    assert not same_weights(imported, "default", "copy")


def test_validation_holds_out_whole_videos(imported, corpus, tmp_path):
    dialogs = json.loads((corpus.folder / "train.json").read_text())["dialogs"]
    twice = dialogs + [dialogue | {"image_id": f"{dialogue['image_id']}.mp4"} for dialogue in dialogs]
    (tmp_path / "twice.json").write_text(json.dumps(twice))
    workspace = Workspace(imported.work)
    data = gather(workspace, workspace.feature_set(), tmp_path / "twice.json", None)
    train, valid = ({data.contents[dialogue.video] for dialogue in part} for part in (data.train, data.valid))
    assert (len(train), len(valid), train & valid) == (58, 6, set())


def test_stages_out_of_order_name_the_one_to_run(cli, corpus, clock_clip):
    assert "pipeline extract --videos DIR" in cli.error("train")
    assert "pipeline train" in cli.error("chat", "--video", clock_clip, "--run", "mine")
    cli("extract", "--videos", clock_clip, "--features", "light", "--streams", "flow")
    assert "--dialogs FILE" in cli.error("train")
    message = cli.error("train", *corpus.training)
    assert "seen-000" in message
    assert "pipeline extract" in message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--setting", "text", "--tasks", "rlm,vasm"], "need the video"),
        (["--recaption"], "--setting video"),
        (["--lora-rank", 4], "train_word_embeddings cannot apply"),
        (["--tasks", "mlm"], "'rlm', 'vasm' or 'clm'"),
        (["--run", "../outside"], "cannot be used as a name"),
        (["--config", "nowhere"], "no file or recipe"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message, imported, corpus):
    assert message in imported.error("train", *corpus.training, *options)
