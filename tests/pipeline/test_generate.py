import json

import numpy as np
import pytest
import torch

from pipeline.data.packed_weights import is_bfloat16_cpu
from pipeline.models import generation
from pipeline.stages import generate


@pytest.fixture
def command(imported, corpus, tmp_path):
    imported("train", *corpus.training, "--max-steps", 20)
    return ["generate", "--dialogs", corpus.folder / "questions.json", "--output", tmp_path / "out.json"]


def test_a_stopped_job_answers_only_what_is_left(command, cli, tmp_path, monkeypatch):
    real, sizes = generation.answer, []

    def answer(model, questions, settings):
        sizes.append(len(questions))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return real(model, questions, settings)

    monkeypatch.setattr(generate, "CHUNK", 50)
    monkeypatch.setattr(generation, "answer", answer)
    cli(*command, code=130)
    cli(*command)
    cli(*command)
    assert sizes == [48, 24, 24]  # each clip has three questions
    assert "--overwrite" in cli.error(*command, "--decoding", "greedy")
    cli(*command, "--decoding", "greedy", "--overwrite")
    assert sizes[3:] == [48, 24]
    assert len(json.loads((tmp_path / "out.json").read_text())["dialogs"]) == 72


@pytest.mark.parametrize(("chunk", "encodings"), [(10, 24), (2, 48)])
def test_scattered_questions_share_their_video_and_keep_their_places(
    chunk, encodings, imported, corpus, tmp_path, monkeypatch
):
    def answers(dialogs, name):
        (asked := tmp_path / f"{name}.json").write_text(json.dumps({"dialogs": dialogs}))
        imported("generate", "--dialogs", asked, "--output", output := tmp_path / f"{name}-answers.json")
        return json.loads(output.read_text())["dialogs"]

    def answer(model, questions, settings):
        videos.append(len({id(question.rows) for question in questions}))
        return real(model, questions, settings)

    imported("train", *corpus.training, "--max-steps", 60)
    dialogs = json.loads((corpus.folder / "questions.json").read_text())["dialogs"]
    together, order = answers(dialogs, "together"), np.random.default_rng(0).permutation(len(dialogs))
    real, videos = generation.answer, []
    monkeypatch.setattr(generate, "CHUNK", chunk)
    monkeypatch.setattr(generation, "answer", answer)
    assert answers([dialogs[place] for place in order], "scattered") == [together[place] for place in order]
    assert len({entry["dialog"][-1]["answer"] for entry in together}) > 1
    assert sum(videos) == encodings


@pytest.mark.skipif(not is_bfloat16_cpu(torch.device("cpu")), reason="needs a CPU with AVX-512 BF16")
def test_answers_are_stored_by_the_precision_that_was_used(command, cli, tmp_path, monkeypatch):
    (tmp_path / "auto.toml").write_text('[decode]\nprecision = "auto"\nmethod = "nucleus"\ntemperature = 5')
    auto = [*command, "--device", "cpu", "--config", tmp_path / "auto.toml"]
    cli(*auto)
    narrow = json.loads((tmp_path / "out.json").read_text())
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert "--overwrite" in cli.error(*auto)
    cli(*auto, "--overwrite")
    wide = json.loads((tmp_path / "out.json").read_text())
    assert [out["generated_with"]["decode"].get("precision") for out in (narrow, wide)] == ["bfloat16", "float32"]
    assert narrow["dialogs"] != wide["dialogs"]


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


def test_a_model_keeps_its_recipes_decoding_and_flags_override_it(imported, corpus, tmp_path):
    recipe, output = tmp_path / "short.toml", tmp_path / "out.json"
    recipe.write_text(f'extends = "{corpus.folder}/tiny.toml"\n[decode]\nmax_tokens = 1\nbeams = 2')
    imported("train", *corpus.training, "--config", recipe, "--max-steps", 40)
    imported("generate", "--dialogs", corpus.folder / "questions.json", "--output", output, "--beams", 4)
    used = json.loads(output.read_text())["generated_with"]["decode"]
    assert (used["max_tokens"], used["beams"]) == (1, 4)
    (clip := tmp_path / "unseen-000.mp4").touch()  # imported rows are found by the name
    chat = ["chat", "--video", clip, "--question", "What can you hear?"]
    assert len(imported(*chat).stdout.split()) == 1 < len(imported(*chat, "--max-tokens", 9).stdout.split())
