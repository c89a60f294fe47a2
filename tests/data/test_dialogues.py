import json

import pytest

from pipeline.data.dialogues import Dialogue, Turn, read_dialogues
from pipeline.data.errors import UserError
from pipeline.data.splits import held_out_videos


def read(tmp_path, dialogs, **writing):
    text = json.dumps({"dialogs": dialogs}, ensure_ascii=False, indent=1)
    (tmp_path / "d.json").write_text(text, **{"encoding": "utf-8"} | writing)
    return read_dialogues(tmp_path / "d.json")


def test_the_official_files_are_read(shared):
    train = read_dialogues(shared / "avsd/train.json")
    assert (len(train), sum(len(d.answered) for d in train)) == (1474, 14740)
    test = read_dialogues(shared / "avsd/test_set4DSTC7-AVSD.json")
    assert len(test) == 1710
    assert all(d.answered == d.turns[:-1] for d in test)


def test_a_windows_file_with_numeric_ids_and_other_scripts_reads_as_the_clean_one(tmp_path):
    entry = {"image_id": 7, "caption": "Café.", "summary": "猫", "dialog": [{"question": "Où ?", "answer": 3}]}
    wanted = [Dialogue("7", "Café. 猫", (Turn("Où ?", ("3",)),))]
    assert read(tmp_path, [entry], encoding="utf-8-sig", newline="\r\n") == wanted


def test_unanswered_turns_are_left_out_and_counted_and_a_list_is_references(tmp_path):
    turns = [{"question": "a"}, {"question": "b", "answer": " "}, {"question": "c", "answer": ["x", "y"]}]
    [dialogue] = read(tmp_path, [{"image_id": "v", "summary": "", "dialog": turns}])
    assert (dialogue.answered, dialogue.unanswered) == ((Turn("c", ("x", "y"), index=2),), 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"dialogs": [\n{,', "line 2, column 2"),
        (b'{"dialogs": [{"dialog": [{"question": "q"}]}]}', r"dialogs\[0\].image_id: Field required"),
        (b"[" * 100_000, "nesting"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=["broken", "missing field", "nested", "utf-16"],
)
def test_a_faulty_file_is_refused_with_the_place_and_cause(content, message, tmp_path):
    (tmp_path / "d.json").write_bytes(content)
    with pytest.raises(UserError, match=rf"d\.json.*{message}"):
        read_dialogues(tmp_path / "d.json")


def test_a_tenth_of_the_videos_is_held_out_and_at_least_one():
    assert [len(held_out_videos({str(i) for i in range(count)})) for count in (2, 100, 9000)] == [1, 10, 500]
