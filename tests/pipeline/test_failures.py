"""A failing disk, file or loss ends in the right result or a clear message, and earlier work is intact."""

import json
import os
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

from pipeline.data.files import partial_folder
from pipeline.extractors import runner
from pipeline.models import trainer
from pipeline.training import loop
from pipeline.workspace import exclusive

FLOW = ["--features", "light", "--streams", "flow"]


def run_under(limit, cli, *words):
    return subprocess.run([*limit, *cli.process_arguments(*words)], capture_output=True, text=True)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    path.write_bytes(content)


@pytest.fixture
def stopped(imported, corpus, monkeypatch):
    """A workspace whose run has a model, and a checkpoint at step 25 of 38."""
    real = trainer.Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_EVERY_SECONDS", 0)
        patch.setattr(trainer.Trainer, "step", lambda it, step, data: real(it, step, data) if step < 25 else open("/"))  # noqa: PTH123, SIM115
        imported("train", *corpus.training, "--max-steps", 38, code=1)
    return imported


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux's prlimit")
class TestAFullDisk:
    """A limit on the size of files makes writes fail partway, as a full disk does."""

    def test_extraction(self, cli, videos):
        cli("extract", "--videos", videos / "sub", *FLOW)
        earlier = files_of(next(cli.work.glob("features/flow-*")))
        failed = run_under(["prlimit", "--fsize=2500"], cli, "extract", "--videos", videos, *FLOW)
        assert (failed.returncode, "Traceback" in failed.stderr) == (1, False)
        assert "File too large" in failed.stderr
        assert files_of(next(cli.work.glob("features/flow-*"))) == earlier
        assert cli.json("extract", "--videos", videos, *FLOW)["computed"] == 1

    @pytest.mark.parametrize("room", [100, 1200, 100_000])
    def test_training(self, room, stopped):
        earlier = files_of(stopped.work / "runs/default/model")
        failed = run_under(["prlimit", f"--fsize={room}"], stopped, "train", "--run", "default")
        assert (failed.returncode, "Traceback" in failed.stderr) == (1, False), failed.stderr
        assert "File too large" in failed.stderr
        assert str(stopped.work) in failed.stderr.partition("Error: ")[2]
        assert files_of(stopped.work / "runs/default/model") == earlier
        assert "at step 25 of 38" in stopped("train", "--run", "default").stderr


def test_a_read_only_workspace_can_be_read_and_names_itself_when_it_must_be_written(cli, videos, tmp_path):
    cli("extract", "--videos", videos / "sub", *FLOW)
    subprocess.run(["chmod", "-R", "a-w", cli.work], check=True)
    as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    assert "1 done" in run_under(as_a_user, cli, "status").stdout
    assert "Exported" in run_under(as_a_user, cli, "export", "--output", tmp_path / "out").stdout
    [message] = run_under(as_a_user, cli, "extract", "--videos", videos).stderr.splitlines()
    assert f"{cli.work}/features/.lock: Permission denied" in message
    subprocess.run(["chmod", "-R", "u+w", cli.work], check=True)


def test_a_video_that_vanishes_is_listed_and_the_next_run_takes_it_again(cli, videos, monkeypatch):
    real = runner.decode_all

    def after_a_move(*arguments):
        (videos / "a.mp4").rename(videos / "away")
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "decode_all", after_a_move)
        assert cli.json("extract", "--videos", videos, *FLOW, code=1)["computed"] == 1
    assert "a.mp4: it was moved or deleted" in cli("status").stdout
    (videos / "away").rename(videos / "a.mp4")
    assert cli.json("extract", "--videos", videos)["computed"] == 1
    assert cli.json("status")["failures"] == {}


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, path.stat().st_size // 2)])
def test_a_damaged_model_or_checkpoint_is_named(damage, stopped, corpus):
    generate = ["generate", "--dialogs", corpus.folder / "questions.json", "--output", stopped.work / "out.json"]
    for name, command in [("checkpoint", ["train", "--run", "default"]), ("model/weights", generate)]:
        damage(path := stopped.work / f"runs/default/{name}.safetensors")
        assert f"{path} is damaged" in stopped.error(*command)


def test_a_deleted_model_is_trained_again(stopped):
    for _ in ("unfinished", "finished"):
        (weights := stopped.work / "runs/default/model/weights.safetensors").unlink()
        stopped("train", "--run", "default")
        assert weights.exists()


def test_training_takes_smaller_passes_when_memory_runs_out(imported, corpus, monkeypatch):
    command, real = ["train", *corpus.training, "--max-steps", 2], trainer.summed_losses

    def fitting(most):
        def losses(network, trees):
            if len(trees) > most:
                raise torch.OutOfMemoryError
            return real(network, trees)

        monkeypatch.setattr(trainer, "summed_losses", losses)

    wanted = imported.json(*command, "--run", "roomy")["best_loss"]
    fitting(1)
    assert imported.json(*command, "--run", "tight")["best_loss"] == pytest.approx(wanted, rel=0.02)
    fitting(0)
    assert "too little free memory" in imported.error(*command)


def test_a_video_that_fails_in_one_set_and_is_deleted_keeps_its_rows_in_another(cli, videos, monkeypatch):
    cli("extract", "--videos", videos, *FLOW)
    real = runner.decode_all
    with monkeypatch.context() as patch:
        patch.setattr(runner, "decode_all", lambda *given: (videos / "a.mp4").unlink() or real(*given))
        cli("extract", "--videos", videos, "--fps", 1, code=1)
    cli("extract", "--videos", videos)
    assert sorted(part["done"] for part in cli.json("status")["feature_sets"]) == [1, 2]


def test_another_commands_unfinished_file_is_left_alone(imported, tmp_path):
    (live := tmp_path / f"out/rgb/.partial-{os.getppid()}-a").mkdir(parents=True)
    imported("export", "--output", tmp_path / "out")
    assert live.exists()


def test_what_a_killed_writer_left_goes_even_if_it_had_our_pid_and_what_may_be_under_way_stays(cli, videos):
    left = [cli.work / folder / f".partial-{os.getpid()}-a" for folder in ("", "answers", "features")]
    for folder in left:
        folder.mkdir(parents=True)
    os.utime(left[1], (0, 0))
    (from_elsewhere := cli.work / f"answers/.partial-{os.getpid()}-b").mkdir()
    (users := cli.work / ".partial-2nd-try").mkdir()
    with partial_folder(cli.work) as ours:
        cli("extract", "--videos", videos, *FLOW)
        assert set(cli.work.rglob(".partial*")) == {ours, from_elsewhere, users}


def test_changed_values_in_a_feature_file_are_named_and_computed_again_once_it_is_deleted(cli, videos, tmp_path):
    cli("extract", "--videos", videos, *FLOW)
    flip_a_bit(path := next(cli.work.glob("features/flow-*/*.safetensors")))
    assert f"{path} is damaged" in cli.error("export", "--output", tmp_path / "out")
    path.unlink()
    assert cli.json("extract", "--videos", videos)["computed"] == 1


@pytest.mark.parametrize("name", ["workspace.json", "features/sets/*"])
def test_a_damaged_record_is_named(name, stopped):
    (path := next(stopped.work.glob(name))).write_text('{"format_ver')
    assert f"{path} is damaged" in stopped.error("status")


@pytest.mark.parametrize("what", ["loss at step 26", "gradient at step 26", "validation loss"])
def test_what_turns_nan_is_never_saved(what, stopped, monkeypatch):
    real, earlier = trainer.summed_losses, files_of(stopped.work / "runs/default/model")

    def poisoned(network, trees):
        loss = real(network, trees)["rlm"]
        if network.training == what.startswith("validation"):
            return {"rlm": loss}
        return {"rlm": loss + (0 * loss).sqrt() if what.startswith("gradient") else loss * torch.nan}

    monkeypatch.setattr(trainer, "summed_losses", poisoned)
    assert f"The {what} is not finite" in stopped.error("train", "--run", "default")
    assert files_of(stopped.work / "runs/default/model") == earlier


def test_a_run_takes_one_trainer_and_other_commands_go_on_beside_it(stopped, corpus):
    with exclusive(stopped.work / "runs/default", "training"):
        assert "Another command is training" in stopped.error("train", "--run", "default")
        stopped("generate", "--dialogs", corpus.folder / "questions.json", "--output", stopped.work / "out.json")
        stopped("train", *corpus.training, "--run", "other", "--max-steps", 1)


def negate_weights(backbone):
    save_file({k: -v for k, v in load_file(backbone / "model.safetensors").items()}, backbone / "model.safetensors")


def swap_two_tokens(backbone):
    tokenizer = json.loads((backbone / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["x"], vocabulary["z"] = vocabulary["z"], vocabulary["x"]
    (backbone / "tokenizer.json").write_text(json.dumps(tokenizer))


@pytest.mark.parametrize("change", [negate_weights, swap_two_tokens])
def test_a_run_does_not_resume_on_a_changed_backbone(change, imported, corpus, tiny_backbone, tmp_path, monkeypatch):
    backbone = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    command = ["train", "--dialogs", corpus.folder / "train.json", "--backbone", backbone, "--max-steps", 1]
    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_EVERY_SECONDS", 0)
        patch.setattr(trainer.Trainer, "validate", lambda *_: {})
        imported(*command, code=1)
    change(backbone)
    assert "has changed since this run began" in imported.error(*command)


def test_a_run_does_not_resume_on_changed_features(cli, corpus, tmp_path):
    folder = shutil.copytree(corpus.folder / "rgb", tmp_path / "rgb")
    cli("import", "--rgb", folder)
    cli("train", *corpus.training, "--max-steps", 1)
    shutil.copy(folder / "unseen-000.npy", folder / "seen-000.npy")
    assert "No current" in cli.error("train", *corpus.training, "--max-steps", 1)
    cli("import", "--rgb", folder)
    assert "other videos" in cli.error("train", *corpus.training, "--max-steps", 1)


def test_an_id_from_a_workspace_cannot_lead_out_of_the_export_folder(imported, tmp_path):
    path = next(imported.work.glob("features/videos-*.json"))
    for name in ("../../outside", f"{tmp_path}/outside"):
        catalogue = json.loads(path.read_text())
        catalogue["videos"] = {name: next(iter(catalogue["videos"].values()))}
        path.write_text(json.dumps(catalogue))
        assert "leads out of" in imported.error("export", "--output", tmp_path / "out")
    assert not list(tmp_path.glob("outside*"))


def test_code_in_a_backbone_or_model_folder_is_never_run(imported, corpus, tiny_backbone, tmp_path):
    def add_code(folder):
        (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        for name, classes in [
            ("config.json", {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}),
            ("tokenizer_config.json", {"AutoTokenizer": ["own.Tokenizer", "own.Tokenizer"]}),
        ]:
            (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | {"auto_map": classes}))
        return folder

    backbone = add_code(shutil.copytree(tiny_backbone, tmp_path / "backbone"))
    imported("train", *corpus.training, "--backbone", backbone, "--max-steps", 1)
    add_code(imported.work / "runs/default/model")
    imported("generate", "--dialogs", corpus.folder / "questions.json", "--output", tmp_path / "out.json")
    assert not (tmp_path / "ran").exists()
