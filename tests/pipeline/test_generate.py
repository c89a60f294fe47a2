import json

import pytest
import torch

from models import answering
from pipeline import generate


@pytest.fixture
def command(imported, corpus, tmp_path):
    imported("train", *corpus.training, "--max-steps", 20)
    return ["generate", "--dialogs", corpus.folder / "questions.json", "--output", tmp_path / "out.json"]


def test_a_stopped_job_answers_only_what_is_left(command, cli, tmp_path, monkeypatch):
    real, sizes = answering.answer, []

    def answer(model, questions, settings):
        sizes.append(len(questions))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return real(model, questions, settings)

    monkeypatch.setattr(generate, "CHUNK", 50)
    monkeypatch.setattr(answering, "answer", answer)
    cli(*command, code=130)
    cli(*command)
    cli(*command)
    assert sizes == [50, 22, 22]
    assert "--overwrite" in cli.error(*command, "--decoding", "greedy")
    cli(*command, "--decoding", "greedy", "--overwrite")
    assert sizes[3:] == [50, 22]
    assert len(json.loads((tmp_path / "out.json").read_text())["dialogs"]) == 72


def test_a_recipes_precision_is_used_and_its_answers_are_kept_apart(command, cli, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("models.model.fastest_cpu_dtype", lambda: asked.append(True) or torch.float32)
    (tmp_path / "quick.toml").write_text('[decode]\nprecision = "auto"')
    cli(*command, "--device", "cpu")
    assert not asked
    quick = [*command, "--device", "cpu", "--config", tmp_path / "quick.toml"]
    assert "--overwrite" in cli.error(*quick)
    cli(*quick, "--overwrite")
    assert asked
    assert json.loads((tmp_path / "out.json").read_text())["generated_with"]["decode"]["precision"] == "auto"


def test_a_users_file_is_not_overwritten(command, cli, tmp_path):
    (tmp_path / "out.json").write_text("mine")
    assert "--overwrite" in cli.error(*command)
    assert (tmp_path / "out.json").read_text() == "mine"


def test_a_model_refuses_features_of_another_set(command, cli, corpus, command_line, tmp_path):
    other = command_line(tmp_path / "other")
    other("import", *corpus.imports, "--name", "different")
    assert "No current imported-" in other.error(*command, "--run", cli.work / "runs/default/model")


@pytest.mark.parametrize("seed", range(5))
def test_shuffling_gives_no_video_to_itself(seed):
    contents = {name: name.lower() for name in "aAbcd"}
    shuffled = generate.shuffled(contents, seed)
    assert set(shuffled.values()) == set("abcd")
    assert all(shuffled[name] != content for name, content in contents.items())
