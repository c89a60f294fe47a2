"""Question-answering data sets in the forms in which they are published."""

import json

import pytest

from pipeline.data.dialogues import Dialogue, Turn, every_turn, read_dialogues, turns_to_answer
from pipeline.data.errors import UserError

OPTIONS = [("a cat", "a dog", "a hen"), ("red", "blue", "it's green")]


def read(tmp_path, name, content):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_dialogues(tmp_path / name)


def sheet(header, *answers):
    rows = [f"v,q{k},{answer},{','.join(OPTIONS[k])}" for k, answer in enumerate(answers)]
    return "\n".join([f"video,question,{header}", *rows])


def records(*answers, key="options"):
    return [{"video_id": "v", "question": f"q{k}", key: OPTIONS[k], "answer": a} for k, a in enumerate(answers)]


CHOICES = {
    "from 0.csv": sheet("answer,a0,a1,a2", 1, 2),
    "from 1.csv": sheet("answer,Option 1,Option 2,Option 3", 2, 3),
    "pandas.csv": sheet("answer_idx,choice_0,choice_1,choice_2", "1.0", "2.0"),
    "letters.csv": sheet("answer,A,B,C", "B", "(c)"),
    "lettered columns.csv": sheet("answer,option_a,option_b,option_c", 2, 3),
    "texts.csv": sheet("answer,option1,option2,option3", "A dog", "it's green"),
    "python list.csv": "video,question,answer,options\n"
    + "\n".join(f'v,q{k},{k + 1},"{str(list(o)).replace(chr(34), 2 * chr(34))}"' for k, o in enumerate(OPTIONS)),
    "list.json": records(1, 2),
    "list from 1.json": records(2, 3, key="choices"),
    "keys.json": [
        {"video": "v", "question": f"q{k}", "answer": k + 1} | {f"a{n}": t for n, t in enumerate(o)}
        for k, o in enumerate(OPTIONS)
    ],
    "numpy list.csv": "video,question,answer,options\n"
    "v,q0,1,['a cat' 'a dog' 'a hen']\nv,q1,2,['red' 'blue' \"it's green\"]",
    "answer columns.csv": sheet("Correct Answer,answer_a,answer_b,answer_c", "B", "C"),
    "label.csv": sheet("label,Option (0),Option (1),Option (2)", 1, 2),
    "lettered texts.json": [
        r | {"options": [f"{m}. {o}" for m, o in zip("ABC", r["options"], strict=True)]} for r in records("B", "C")
    ],
    "object.json": [r | {"options": dict(zip("ABC", r["options"], strict=True))} for r in records("B", "C")],
    "dialogue.json": [{"image_id": "v", "dialog": records("a dog", "it's green")}],
}


@pytest.mark.parametrize("name", CHOICES)
def test_every_form_of_multiple_choice_gives_the_same_questions_without_history(name, tmp_path):
    asked = turns_to_answer(read(tmp_path, name, CHOICES[name]), with_history=True)
    found = [[(turn.question, turn.answers, turn.options) for turn in dialogue.turns] for dialogue in asked]
    assert found == [[("q0", ("a dog",), OPTIONS[0])], [("q1", ("it's green",), OPTIONS[1])]]


def test_a_zero_shows_that_numbers_count_from_it_whatever_the_columns_are_called(tmp_path):
    [dialogue] = read(tmp_path, "d.csv", sheet("answer,a1,a2,a3", 0, 1))
    assert [turn.answer for turn in dialogue.turns] == ["a cat", "blue"]


def test_an_empty_option_keeps_the_others_numbers(tmp_path):
    [dialogue] = read(tmp_path, "d.csv", "video,question,answer,a0,a1,a2,a3\nv,q,2,x,,y")
    assert dialogue.turns == (Turn("q", ("y",), options=("x", "", "y", "")),)


def test_an_index_is_never_taken_for_an_options_text(tmp_path):
    record = {"video": "v", "question": "how many?", "options": [1, 2, 3]}
    dialogues = [read(tmp_path, "d.json", [record | {key: 1}])[0] for key in ("answer_idx", "answer")]
    assert [dialogue.turns[0].answer for dialogue in dialogues] == ["2", "1"]


@pytest.mark.parametrize("others", ["a1,a2\nv,q,a cat,checked,unsure", "options\nv,q,a cat,slow motion"])
def test_columns_that_only_look_like_options_are_ignored(others, tmp_path):
    assert read(tmp_path, "d.csv", f"video,question,answer,{others}") == [Dialogue("v", "", (Turn("q", ("a cat",)),))]


@pytest.mark.parametrize("columns", ["answer,answer2,answer3", "Answer 1,Answer 2,Answer 3"])
def test_numbered_answer_columns_are_references(columns, tmp_path):
    assert read(tmp_path, "d.csv", f"video,question,{columns}\nv,q,cat,pet,")[0].turns[0].answers == ("cat", "pet")


def test_a_question_repeated_in_the_next_row_does_not_see_the_answer_above(tmp_path):
    dialogues = read(tmp_path, "d.csv", "video,question,answer\nv,q,cat\nv,q,pet")
    assert [len(d.turns) for d in turns_to_answer(dialogues, with_history=True)] == [1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (sheet("answer,a0,a1,a2", 0, 3), '"3" is not one of the options of "q1"'),
        (sheet("answer,a0,a1,a2", "a cat", "pink"), '"pink" is not one of the options'),
        (sheet("answer,A,B,C", 1, 2), "from 0 or from 1"),
        ("video,question,options\nv,q,x or y", "line 2: its options are not understood"),
        ("video,question,answer_idx,first,second\nv,q,1,x,y", "line 2: its options are not understood"),
    ],
)
def test_a_choice_that_cannot_be_told_is_refused(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "d.csv", content)


def test_a_list_in_a_cell_is_references_and_other_brackets_are_text(tmp_path):
    [dialogue] = read(tmp_path, "d.csv", 'video,question,answers\nv,p,"[""x"", ""y""]"\nv,q,[music]\nv,r,[1 2]')
    assert [turn.answers for turn in dialogue.turns] == [("x", "y"), ("[music]",), ("[1 2]",)]


def test_questions_need_no_answer_column_and_are_all_asked(tmp_path):
    asked = turns_to_answer(read(tmp_path, "d.csv", "video,question\nv,p\nv,q\nw,r"), with_history=True)
    assert [(d.video, d.turns) for d in asked] == [
        ("v", (Turn("p"),)),
        ("v", (Turn("q", index=1),)),
        ("w", (Turn("r"),)),
    ]


def test_earlier_turns_are_history_unless_the_model_reads_none(tmp_path):
    def asked(last_answer, with_history):
        dialogues = read(tmp_path, "d.csv", f"video,question,answer\nv,p,x\nv,q,{last_answer}")
        return [dialogue.turns[-1].question for dialogue in turns_to_answer(dialogues, with_history)]

    assert [asked("y", True), asked("y", False), asked("__UNDISCLOSED__", False)] == [["q"], ["p", "q"], ["q"]]


def test_an_open_question_is_asked_but_is_nobodys_history():
    turns = Turn("p", ("x",)), Turn("q", index=1), Turn("r", index=2)
    assert [d.turns for d in every_turn([Dialogue("v", "", turns)])] == [turns[:1], turns[:2], turns[::2]]
