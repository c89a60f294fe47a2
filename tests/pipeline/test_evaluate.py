import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.meteor.meteor import Meteor

from pipeline.data.answers import Item
from pipeline.scoring.accuracy import is_right
from pipeline.scoring.metrics import METRICS, open_scorer, tokenise
from pipeline.stages.evaluate import without_stop_words

RECORDED = {
    "baseline_i3d_rgb-i3d_flow-vggish.json": [0.626, 0.485, 0.383, 0.309, 0.215, 0.487, 0.746],
    "baseline_i3d_rgb-i3d_flow.json": [0.621, 0.480, 0.379, 0.305, 0.217, 0.481, 0.733],
}


def seven(scores):
    return [round(scores[metric], 3) for metric in METRICS]


@pytest.mark.parametrize("order", ["as stored", "shuffled"])
def test_the_baselines_get_their_recorded_scores(order, cli, shared, tmp_path):
    for name in RECORDED:
        dialogs = json.loads((shared / "avsd" / name).read_text())["dialogs"]
        if order == "shuffled":
            random.Random(name).shuffle(dialogs)
        (tmp_path / name).write_text(json.dumps({"dialogs": dialogs}))
    first, second = (tmp_path / name for name in RECORDED)
    references = shared / "avsd/test_set4DSTC7-AVSD_multiref.json"
    report = cli.json("evaluate", "--answers", first, "--compare", second, "--references", references)
    assert [seven(report), seven(report["other"])] == list(RECORDED.values())
    assert (report["rules"], report["answers"], report["references_per_answer"]) == ("dstc7", 1710, [6, 6])

    def width(part):
        low, high = part["intervals"]["CIDEr"]
        assert low < part["CIDEr"] < high
        return high - low

    # Unpaired, the difference's interval would be 1.4 times as wide as either system's.
    assert width(report["difference"]) < width(report)


def test_resampled_scores_are_coco_captions_on_the_resampled_answers():
    answers = ["he sits down", "no", "", "a man is walking slowly to the door", "yes he does"]
    references = [["he sits down", "he sat"], ["no sound"], ["one"], ["the man walks to a door"], ["he does yes"]]
    counts = [2, 0, 1, 3, 1]
    with open_scorer() as scorer:
        [ours] = scorer.scores(answers, references, np.array([counts], float))
    chosen = np.repeat(range(5), counts)
    theirs = dict(enumerate(references[i] for i in chosen)), dict(enumerate([answers[i]] for i in chosen))
    wanted = [*Bleu(4).compute_score(*theirs, verbose=0)[0], Meteor().compute_score(*theirs)[0]]
    assert ours[:5] == pytest.approx(wanted, abs=1e-9)


def test_dstc7_drops_every_one_character_word_and_dstc8_only_punctuation():
    answer = "yes , i see a man ."
    assert [without_stop_words(answer, rules) for rules in ("dstc7", "dstc8")] == ["yes see man", "yes i see a man"]


def test_line_breaks_in_an_answer_do_not_shift_the_others():
    assert tokenise(["One\ntwo\u2028three.", "", "A ||| café"]) == ["one two three", "", "a café"]


@pytest.fixture
def scored(cli, tmp_path, monkeypatch):
    """`evaluate` without Java, on records that each have the answer to score under `given`."""
    monkeypatch.setenv("PATH", "")

    def run(records, *options):
        (tmp_path / "references.json").write_text(json.dumps(records))
        (tmp_path / "answers.json").write_text(json.dumps([r | {"answer": r["given"]} for r in records]))
        return cli(
            "evaluate", "--answers", tmp_path / "answers.json", "--references", tmp_path / "references.json", *options
        ).stdout

    return run


def test_accuracy_of_each_kind_needs_no_java(scored):
    records = [
        {"video": "a", "question": "who?", "answer": "man", "given": "A man."},
        {"video": "b", "question": "who?", "answer": "man", "given": "woman"},
        {"video": "c", "question": "is it?", "answer": "yes", "given": "Yes, it is."},
        {"video": "d", "question": "which?", "answer": 1, "options": ["x", "y"], "given": "x"},
    ]
    report = json.loads(scored(records, "--json"))
    assert [report[f"Accuracy{kind}"] for kind in ("", "_exact", "_yes_no", "_choice")] == [0.5, 0.5, 1, 0]
    assert report["CIDEr"] is None
    assert "default-jre-headless" in scored(records)


def test_intervals_take_the_answers_about_one_video_together(scored):
    def width(videos):
        given = ["x" if k < 200 else "y" for k in range(400)]
        records = [{"video": k * videos // 400, "question": k, "answer": "x", "given": given[k]} for k in range(400)]
        return np.ptp(json.loads(scored(records, "--json"))["intervals"]["Accuracy"])

    assert [width(400), width(25)] == pytest.approx([2 * 1.96 * 0.5 / 20, 2 * 1.96 * 0.5 / 5], rel=0.15)


@pytest.mark.parametrize(
    ("question", "references", "answer", "right"),
    [
        ("how many?", ["2"], "Two.", True),
        ("how far?", ["1.5"], "15", False),
        ("how cold?", ["-5"], "5", False),
        ("what?", ["a T-shirt", "top"], "“the t shirt”", True),
        ("what?", ["dog"], "dog and cat", False),
        ("which vitamin?", ["A"], "the", False),
        ("was?", ["बिल्ली"], "बल्ला", False),
        ("is he alone?", ["no , with a friend", "no", "he is not"], "No.", True),
        ("is he alone?", ["no"], "not sure", False),
        ("is he alone?", ["yes he is"], "no he is", False),
        ("how far?", [".5"], "5", False),
        ("how many?", ["1,000"], "1000", True),
        ("Describe the sign", ["no smoking"], "no parking", False),
        ("so is it allowed?", ["no it is not"], "no", True),
        ("who is there?", ["no one"], "no idea", False),
    ],
)
def test_what_counts_as_right(question, references, answer, right):
    assert is_right(Item("v", 0, question, tuple(references)), answer) == right


def test_a_choice_is_right_by_its_text_or_its_letter():
    item = Item("v", 0, "q", ("the cat",), options=("a cat", "the cat"))
    assert [is_right(item, answer) for answer in ("the cat", "B", "a cat", "A")] == [True, True, False, False]


def test_the_best_answers_have_the_score_that_the_docs_give(cli, shared):
    root, references = Path(__file__).parents[2], shared / "avsd/test_set4DSTC7-AVSD_multiref.json"
    report = cli.json("evaluate", "--answers", root / "benchmarks/results/dstc7-best.json", "--references", references)
    assert report["answers"] == 1710
    assert f"**{report['CIDEr']:.3f}** | {report['Accuracy_yes_no']:.1%} |" in (root / "docs/scores.md").read_text()


def test_the_answers_about_real_video_have_the_scores_that_the_docs_give(cli, shared, tmp_path):
    root, labels = Path(__file__).parents[2], shared / "real/msrvtt.jsonl"
    subprocess.run([sys.executable, "-m", "benchmarks.msrvtt_files", labels, tmp_path], cwd=root, check=True)
    for recipe in ("msrvtt-gpt2", "msrvtt-best"):
        qa, captions = (
            cli.json("evaluate", "--answers", root / f"benchmarks/results/{recipe}-{part}.json", "--references", wanted)
            for part, wanted in [("qa", tmp_path / "test-qa.jsonl"), ("captions", tmp_path / "test-captions.jsonl")]
        )
        assert (qa["answers"], captions["answers"]) == (4929, 200)
        for page in ("README.md", "docs/real-video.md"):
            assert f"**{qa['Accuracy']:.1%}**" in (root / page).read_text()
            assert f"{captions['CIDEr']:.3f}**" in (root / page).read_text()
    control = ["--answers", root / "benchmarks/results/msrvtt-untrained.json"]
    untrained = cli.json("evaluate", *control, "--references", tmp_path / "test-qa-instructed.jsonl")
    assert f"| {untrained['Accuracy']:.1%} (" in (root / "docs/real-video.md").read_text()
