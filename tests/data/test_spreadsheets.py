import json

import pytest

from pipeline.data.dialogues import Dialogue, Turn, read_dialogues
from pipeline.data.errors import UserError

WANTED = [
    Dialogue("a", "Café.", (Turn("Who, then?", ('A "cat".',)), Turn("How many?", ("2",), index=1))),
    Dialogue("007", "", (Turn("Why?", ("NA",)),)),
]
ENTRIES = [
    {
        "image_id": d.video,
        "caption": d.caption,
        "dialog": [{"question": t.question, "answer": t.answer} for t in d.turns],
    }
    for d in WANTED
]
CLEAN = 'video,question,answer,caption\na,"Who, then?","A ""cat"".",Café.\na,How many?,2,Café.\n007,Why?,NA,\n'
SAME = {
    "clean.csv": CLEAN,
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title-and-gaps.csv": "My questions,,,\n,,,\n" + CLEAN.replace("\n007", "\n,,,\n\n007"),
    "joined.csv": CLEAN.replace("\n007", "\nvideo,question,answer,caption\n007"),
    "merged-cells.csv": CLEAN.replace("a,How many?,2,Café.", ",How many?,2"),
    "european.csv": 'sep=;\nNotes; Answer ;QUESTION;Video;Caption\nx;"A ""cat"".";Who, then?;a;\n;2;How many?;a;Café.\n'
    ";NA;Why?;007;",
    "tabs.tsv": 'video\tquestion\tanswer\tcaption\na\tWho, then?\tA "cat".\tCafé.\na\tHow many?\t2\n007\tWhy?\tNA',
    "lines.jsonl": "\n\n".join(map(json.dumps, ENTRIES)),
}


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return read_dialogues(tmp_path / name)


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_dialogues(name, tmp_path):
    assert read(tmp_path, name, SAME[name]) == WANTED


def test_another_caption_starts_another_dialogue(tmp_path):
    assert len(read(tmp_path, "d.csv", CLEAN.replace("2,Café.", "2,Other."))) == 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("d.csv", "clip,question,answer\na,b,c", "no row that names the columns video and question"),
        ("d.csv", "video,question,answer,answer\na,b,c,d", "two columns named answer"),
        ("d.csv", "video,question,answer\na,b,c\na,Who?,Yes, a cat", "line 3: there are more cells"),
        ("d.csv", 'video,question,answer\na,b,"c\na,d,e', "line 2: .* quotes"),
        ("d.csv", "video,question,answer\n,b,c", "line 2: there is no video"),
        ("d.jsonl", '{"video": "a", "question": "b"}\n\n{,}', "line 3, column 2"),
        ("d.json", "{}\n{}", "name it .jsonl"),
        ("d.xlsx", "PK", "Save it as CSV"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_place_and_cause(name, text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, text)


@pytest.mark.parametrize(
    "name", ["Captions", "Caption (optional)", "summary", "Video caption", "Caption(s)", "caption_en"]
)
def test_a_caption_is_read_under_its_usual_names(name, tmp_path):
    (tmp_path / "a.csv").write_text(f"video,question,answer,{name}\ncat,Who?,A cat.,It jumps.\n")
    (tmp_path / "a.json").write_text(json.dumps([{"video": "cat", "question": "Who?", name: "It jumps."}]))
    assert [read_dialogues(tmp_path / file)[0].caption for file in ("a.csv", "a.json")] == ["It jumps."] * 2


def test_nan_is_a_blank_and_not_a_word(tmp_path):
    turns = [{"question": "Who?", "answer": float("nan")}]
    (tmp_path / "a.json").write_text(json.dumps([{"image_id": "cat", "caption": float("nan"), "dialog": turns}]))
    [dialogue] = read_dialogues(tmp_path / "a.json")
    assert (dialogue.caption, dialogue.turns[0].answers, dialogue.unanswered) == ("", (), 1)


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_stray_quote_does_not_swallow_rows(delimiter, tmp_path):
    rows = [["video", "question", "answer"], ["a", "Said?", '"Hello'], ["b", "Who?", "Me"], ["c", "Tall?", 'six 2"']]
    (path := tmp_path / "a.tsv").write_text("\n".join(map(delimiter.join, rows)))
    with pytest.raises(UserError, match="line 2: a quote opens here"):
        read_dialogues(path)
    path.write_text(delimiter.join(rows[0]) + "\n" + delimiter.join(["a", "Said?", '"One, two,\ntags: a,b,c"']))
    assert read_dialogues(path)[0].turns[0].answer == "One, two,\ntags: a,b,c"


def test_joined_files_may_order_their_columns_differently(tmp_path):
    (path := tmp_path / "a.csv").write_text("video,question,answer\na,Who?,Me\n\ufeffanswer,video,question\nYou,b,Who?")
    assert [(d.video, d.turns[0].answer) for d in read_dialogues(path)] == [("a", "Me"), ("b", "You")]


def test_a_follow_up_that_is_asked_twice_keeps_its_history(tmp_path):
    (path := tmp_path / "a.csv").write_text("video,question,answer\na,First?,Up\na,Then?,Down\na,Then?,Out")
    assert len(read_dialogues(path)[0].history(2)) == 2


@pytest.mark.parametrize(
    "labels", [("a1", "a0"), ("Option B", "option a"), ("B. dog", "A. cat"), ("(B) dog", "(A) cat")]
)
def test_an_option_is_chosen_by_its_name_or_as_it_is_printed(labels, tmp_path):
    rows = [f"v{k},Who?,cat,dog,{label}" for k, label in enumerate(labels)]
    (path := tmp_path / "a.csv").write_text("\n".join(["video,question,a0,a1,answer", *rows]))
    assert [(d.turns[0].answer, d.turns[0].options) for d in read_dialogues(path)] == [
        (right, ("cat", "dog")) for right in ("dog", "cat")
    ]


@pytest.mark.parametrize(
    "column", ["Clip caption", "Short summary", "Caption (what happens)", "caption_de", "videoCaption"]
)
def test_any_column_that_is_called_a_caption_is_one(column, tmp_path):
    (tmp_path / "a.csv").write_text(f"video,question,answer,caption_id,{column}\ncat,Who?,A cat,7,It jumps.\n")
    assert read_dialogues(tmp_path / "a.csv")[0].caption == "It jumps."


def test_a_stray_quote_is_found_among_short_rows_whose_videos_have_spaces(tmp_path):
    rows = 'my cat.mp4,Says?,"Hello\nmy dog.mp4,Who?,A dog\nmy tv.mp4,Size?,40"\n'
    (tmp_path / "a.csv").write_text(f"video,question,answer,caption\n{rows}")
    with pytest.raises(UserError, match="line 2: a quote opens"):
        read_dialogues(tmp_path / "a.csv")
