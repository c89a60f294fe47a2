"""Five ways to answer real questions about real videos, each with the true earlier turns as its history.

Yes/no questions are those that begin with an auxiliary verb, and whose reference begins with yes or no. An answer
is right if it begins with the same word.
"""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.timing import arguments
from data.answers import read_references, result_entries
from data.dialogues import Turn, every_turn, read_dialogues
from data.files import write_json
from models.starter import DECODING
from models.text_style import to_model, to_reader
from pipeline import console
from pipeline.describe import Describer, describe
from pipeline.evaluate import evaluate
from pipeline.generate import GenerateOptions, generate
from pipeline.speakers import Starter
from pipeline.workspace import Workspace

ASKS_YES_OR_NO = re.compile(r"(is|are|was|were|do|does|did|can|could|has|have|will|would)\b")

parser = arguments()
parser.add_argument("--videos", type=Path, required=True, help="<id>.mp4 for each dialogue.")
parser.add_argument("--dialogs", type=Path, required=True)
parser.add_argument("--model", type=Path, required=True, help="A text-only model's folder.")
parser.add_argument("--work", type=Path, required=True, help="A workspace, which keeps the descriptions.")
parser.add_argument("--output", type=Path, default="benchmarks/results", help="Gets the answers.")
given = parser.parse_args()
workspace, dialogues = Workspace(given.work), read_dialogues(given.dialogs)
describer, questions = Describer(workspace), every_turn(dialogues)
describe(describer, given.videos, overwrite=False)


def pretrained_answers(dialogue):
    """The bare model's and the starter's. They see the same frames; the bare one has no transcript or instruction."""
    chat = Starter(describer, DECODING).talk_about(given.videos / f"{dialogue.video}.mp4")
    texts = [to_reader(text, "avsd") for turn in dialogue.turns for text in (turn.question, turn.answer)]
    asked = range(0, len(texts), 2)
    bare, starter = [chat.viewer.reply(chat.sight, texts[: k + 1], DECODING, chat.memory) for k in asked], []
    for k in asked:
        chat.history = [Turn(texts[j], (texts[j + 1],)) for j in asked if j < k]
        starter.append(chat.ask(texts[k]))
    return bare, starter


def text_answers(captions, keep_given=False):
    asked = questions if keep_given else [replace(question, caption="") for question in questions]
    options = GenerateOptions(captions=captions)
    return generate(workspace, given.model, asked, workspace.root / "latest.json", options, overwrite=True)


def first_word(text):
    return re.match(r"\w*", text.lower())[0]


bare, starter = zip(*map(pretrained_answers, dialogues), strict=True)
systems = {
    "bare": [text for texts in bare for text in texts],
    "starter": [text for texts in starter for text in texts],
    "text-described": text_answers("described"),
    "text-no-caption": text_answers("none"),
    "text-human-caption": text_answers("given", keep_given=True),
}
polar = {
    index: first_word(question.turns[-1].answer)
    for index, question in enumerate(questions)
    if ASKS_YES_OR_NO.match(question.turns[-1].question) and first_word(question.turns[-1].answer) in ("yes", "no")
}
rows = [["system", "BLEU-4", "METEOR", "CIDEr", "yes/no right", "neither"]]
for name, answers in systems.items():
    path = given.output / f"charades-{name}.json"
    write_json(path, {"dialogs": result_entries(questions, [to_model(a, "avsd") for a in answers], answers_only=True)})
    report = evaluate(path, read_references(given.dialogs), "dstc8")
    scores = [
        "{:.3f} ({:.3f}-{:.3f})".format(report[m], *report["intervals"][m]) for m in ("Bleu_4", "METEOR", "CIDEr")
    ]
    right = sum(first_word(answers[index]) == word for index, word in polar.items())
    neither = sum(first_word(answers[index]) not in ("yes", "no") for index in polar)
    rows.append([name, *scores, f"{right / len(polar):.0%}", f"{neither / len(polar):.0%}"])
print(console.table(rows))
[(word, count)] = Counter(polar.values()).most_common(1)
print(f"{len(polar)} of {len(questions)} questions are yes/no. Always saying {word} gets {count / len(polar):.0%}.")
