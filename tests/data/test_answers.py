import json
from pathlib import Path

import pytest

from pipeline.data.answers import (
    Item,
    answer_file_bytes,
    labelled_references,
    match,
    read_answers,
    read_references,
    result_entries,
)
from pipeline.data.dialogues import Dialogue, Turn
from pipeline.data.errors import UserError


def dialogue(video, *answers):
    return {"image_id": video, "dialog": [{"question": f"q{i}", "answer": text} for i, text in enumerate(answers)]}


@pytest.fixture
def matched(tmp_path):
    def run(*given):
        (tmp_path / "answers.json").write_text(json.dumps({"dialogs": given}))
        (tmp_path / "labelled.json").write_text(json.dumps([dialogue("a", "a0", ["a1", "A1"]), dialogue("b", "b0")]))
        pairs = match(read_answers(tmp_path / "answers.json"), read_references(tmp_path / "labelled.json"), "it")
        return [(item.texts, answer) for item, answer in pairs]

    return run


def test_last_answers_are_matched_by_name_in_any_order(matched):
    assert matched(dialogue("b", "y"), dialogue("a", "a0", "x")) == [(("a1", "A1"), "x"), (("b0",), "y")]


def test_an_answer_without_its_history_is_the_last_one(matched):
    assert matched({"image_id": "a", "dialog": [{"answer": "x"}]}, dialogue("b", "y")) == [
        (("a1", "A1"), "x"),
        (("b0",), "y"),
    ]


def test_answers_to_every_turn_are_all_scored(matched):
    given = dialogue("a", "w") | {"turn": 0}, dialogue("a", "a0", "x"), dialogue("b", "y")
    assert [answer for _, answer in matched(*given)] == ["w", "x", "y"]


def test_an_answer_belongs_to_its_question_whatever_its_turn(matched):
    given = [
        {"video": "a", "question": "Q1 ?", "turn": 0, "answer": "x"},
        {"video": "a", "question": "q0", "answer": "w"},
    ]
    assert [answer for _, answer in matched(*given, dialogue("b", "y"))] == ["w", "x", "y"]
    with pytest.raises(UserError, match="lacks 1 of the 2 answers: b_0"):
        matched(given[0], {"video": "b", "question": "another", "turn": 0, "answer": "y"})


def test_missing_and_repeated_answers_are_errors(matched):
    with pytest.raises(UserError, match="lacks 1 of the 2 answers: a_1"):
        matched(dialogue("b", "y"))
    with pytest.raises(UserError, match="b_0 more than once"):
        matched(dialogue("a", "a0", "x"), dialogue("b", "y"), dialogue("b", "z"))


def test_a_file_without_answers_is_no_references(tmp_path):
    (tmp_path / "questions.json").write_text(json.dumps([dialogue("a", None)]))
    with pytest.raises(UserError, match="no answers to score against"):
        read_references(tmp_path / "questions.json")


@pytest.mark.parametrize("answers_only", [False, True])
def test_several_dialogues_about_one_video_get_their_own_answers(answers_only, tmp_path):
    dialogues = [Dialogue("v", "", (Turn(question, (text,)),)) for question, text in ["px", "qy", "qy"]]
    entries = result_entries(dialogues, ["x", "y", "y"], answers_only)
    (tmp_path / "answers.json").write_text(json.dumps(entries[::-1]))
    pairs = match(read_answers(tmp_path / "answers.json"), labelled_references(dialogues), "it")
    assert [(item.question, answer) for item, answer in pairs] == [("p", "x"), ("q", "y"), ("q", "y")]


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".csv", ".TSV"])
def test_every_form_of_answer_file_is_read_back_as_written(suffix, tmp_path):
    texts = ["=1+1", "'=quoted", "-5", "@me", 'two\nlines; "é",\t猫', "'plain", "['a', 'b']"]
    dialogues = [Dialogue("-v", "", (Turn(f"+q{index}", index=index),)) for index in range(len(texts))]
    path = tmp_path / f"answers{suffix}"
    path.write_bytes(answer_file_bytes(path, result_entries(dialogues, texts, answers_only=False), {}))
    assert read_answers(path) == [Item("-v", index, f"+q{index}", (text,)) for index, text in enumerate(texts)]


def test_no_cell_of_an_answer_sheet_is_a_formula():
    entries = result_entries([Dialogue("@v", "", (Turn(" =HYPERLINK(1)"),))], ["-2+3;=4"], answers_only=False)
    assert answer_file_bytes(Path("a.csv"), entries, {}).decode().splitlines() == [
        '\ufeff"video","turn","question","answer"',
        '"\'@v",0,"\' =HYPERLINK(1)","\'-2+3;=4"',
    ]
