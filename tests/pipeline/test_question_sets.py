"""Independent questions, several references and multiple choice, from a file to a score."""

import csv
import json

import pytest

from pipeline.api import load_model
from pipeline.data.demo_clips import CHOICES, plan_clips
from pipeline.data.dialogues import read_dialogues


@pytest.fixture(scope="module")
def trained(command_line, corpus, tmp_path_factory):
    """On records of one question each, with no word about history."""
    folder = tmp_path_factory.mktemp("questions")
    dialogues = read_dialogues(corpus.folder / "train.json")
    records = [{"video": d.video, "question": t.question, "answer": t.answer} for d in dialogues for t in d.turns]
    (folder / "train.json").write_text(json.dumps(sorted(records, key=lambda record: record["question"])))
    cli = command_line(folder / "work")
    cli("import", *corpus.imports)
    cli("train", *corpus.training, "--dialogs", folder / "train.json")
    return cli


def write_sheet(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture
def labelled():
    clips = plan_clips("unseen", 24, seed=2)
    return [(clip.name, turn["question"], turn["answer"]) for clip in clips for turn in clip.dialogue()["dialog"]]


@pytest.mark.parametrize(("columns", "suffix"), [(2, "csv"), (3, "jsonl")])
def test_all_of_a_sheets_questions_are_answered_and_scored(columns, suffix, trained, labelled, tmp_path):
    rows = [("video", "question", "answer"), *labelled]
    asked, output = write_sheet(tmp_path / "asked.csv", [row[:columns] for row in rows]), tmp_path / f"out.{suffix}"
    command = ["generate", "--dialogs", asked, "--output", output]
    assert " of the " not in trained(*command).stderr
    report = trained.json("evaluate", "--answers", output, "--references", write_sheet(tmp_path / "right.csv", rows))
    assert report["answers"] == 72
    assert report["Accuracy"] >= 0.9
    trained(*command)
    output.write_bytes(output.read_bytes() + b"my note")
    assert "--overwrite" in trained.error(*command)
    assert "Answering 24 of the 72 questions" in trained(*command, "--last-turn", "--overwrite").stderr


def test_multiple_choice_is_answered_from_the_video_and_scored_by_accuracy(trained, labelled, tmp_path):
    rows = []
    for video, question, answer in labelled:
        fact = answer.split()[-2]
        [choices] = [choices for choices in CHOICES.values() if fact in choices]
        rows.append((video, question, choices.index(fact), *(answer.replace(fact, choice) for choice in choices)))
    asked = write_sheet(tmp_path / "asked.csv", [("video", "question", "answer", "a0", "a1", "a2", "a3"), *rows])
    real, shuffled = tmp_path / "real.csv", tmp_path / "shuffled.json"
    trained("generate", "--dialogs", asked, "--output", real)
    trained("generate", "--dialogs", asked, "--output", shuffled, "--shuffle-videos")
    report = trained.json("evaluate", "--answers", real, "--compare", shuffled, "--references", asked)
    assert (report["answers_by_kind"], report["Bleu_1"]) == ({"choice": 72}, None)
    assert report["Accuracy"] >= 0.9
    assert report["other"]["Accuracy"] < 0.45


def test_run_scores_the_questions_that_generate_answers(trained, labelled, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # accuracy is enough
    asked = write_sheet(tmp_path / "asked.csv", [("video", "question", "answer"), *labelled])
    training = [*corpus.training, "--dialogs", trained.work.parent / "train.json"]
    assert trained.json("run", *training, "--test", asked)["answers"] == 72


def test_a_model_that_never_saw_history_is_given_none(trained, tmp_path):
    (clip := tmp_path / "unseen-000.mp4").touch()  # imported rows are found by the name
    chat, last = ["chat", "--video", clip], ["--question", "What can you hear?"]
    assert trained.json(*chat, "--question", "Which way does it move?", *last)[1:] == trained.json(*chat, *last)


@pytest.mark.parametrize("mark", ["", "?"])
def test_a_typed_question_mark_is_dropped_if_training_had_none(mark, imported, corpus, tmp_path):
    asked = write_sheet(
        tmp_path / "d.csv", [("video", "question", "answer"), *((f"seen-00{k}", f"who{mark}", "x") for k in (0, 1))]
    )
    imported("train", *corpus.training, "--dialogs", asked, "--max-steps", 1)
    builder = load_model(work=imported.work).loaded.builder
    assert (builder.prompt(0, "", [], "Who?") == builder.prompt(0, "", [], "who")) == (not mark)


def test_an_office_format_is_not_written(trained, corpus, tmp_path):
    assert ".csv" in trained.error(
        "generate", "--dialogs", corpus.folder / "questions.json", "--output", tmp_path / "a.xlsx"
    )
