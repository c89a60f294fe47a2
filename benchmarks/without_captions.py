"""A text-only model on real questions about real videos, with three kinds of caption and the true earlier turns.

Yes/no questions are those that begin with an auxiliary verb, and whose reference begins with yes or no. An answer
is right if it begins with the same word.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.timeline.questions import ASKS_YES_OR_NO, first_word
from benchmarks.timing import arguments
from pipeline import api
from pipeline.cli.text import table
from pipeline.data.answers import read_references, result_entries
from pipeline.data.dialogues import every_turn, read_dialogues
from pipeline.data.files import write_json
from pipeline.models.text_style import to_model
from pipeline.stages.evaluate import evaluate
from pipeline.stages.generate import GenerateOptions, generate

parser = arguments()
parser.add_argument("--videos", type=Path, required=True, help="<id>.mp4 for each dialogue.")
parser.add_argument("--dialogs", type=Path, required=True)
parser.add_argument("--model", type=Path, required=True, help="A text-only model's folder.")
parser.add_argument("--work", type=Path, required=True, help="A workspace, which keeps the descriptions.")
parser.add_argument("--output", type=Path, default="benchmarks/results", help="Gets the answers.")
given = parser.parse_args()
questions = every_turn(dialogues := read_dialogues(given.dialogs))
api.describe(given.videos, work=given.work)
text_model = api.load_model(given.model, work=given.work)


def text_answers(captions, keep_given=False):
    asked = questions if keep_given else [replace(question, caption="") for question in questions]
    return generate(text_model, asked, {}, given.work / "latest.json", GenerateOptions(captions, overwrite=True))


systems = {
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
print(table(rows))
[(word, count)] = Counter(polar.values()).most_common(1)
print(f"{len(polar)} of {len(questions)} questions are yes/no. Always saying {word} gets {count / len(polar):.0%}.")
