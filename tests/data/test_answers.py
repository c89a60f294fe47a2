import json

import pytest

from data.answers import match, read_answers, read_references
from data.errors import UserError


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
    assert matched(dialogue("a", "x"), dialogue("b", "y")) == [(("a1", "A1"), "x"), (("b0",), "y")]


def test_answers_to_every_turn_are_all_scored(matched):
    given = dialogue("a", "w") | {"turn": 0}, dialogue("a", "a0", "x"), dialogue("b", "y")
    assert [answer for _, answer in matched(*given)] == ["w", "x", "y"]


def test_missing_and_repeated_answers_are_errors(matched):
    with pytest.raises(UserError, match="lacks 1 of the 2 answers: a_1"):
        matched(dialogue("b", "y"))
    with pytest.raises(UserError, match="b_0 more than once"):
        matched(dialogue("a", "a0", "x"), dialogue("b", "y"), dialogue("b", "z"))
