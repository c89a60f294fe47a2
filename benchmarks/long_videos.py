"""A trained run on long videos: the rows that a question picks, against all rows averaged to the run's budget.

Each video is the stored rows of many clips, one after another, and gets those clips' questions.
"""

import random
from pathlib import Path

import numpy as np

from benchmarks.timing import arguments
from pipeline import api
from pipeline.data.dialogues import every_turn, read_dialogues
from pipeline.models.generation import Question, answer

CLIPS_A_VIDEO, QUESTIONS_A_CLIP = 33, 5

parser = arguments()
parser.add_argument("--run", required=True, help="One that was trained on the siglip set.")
parser.add_argument("--dialogs", type=Path, required=True, help="Validation questions with one-word answers.")
parser.add_argument("--work", type=Path, required=True)
given = parser.parse_args()
model, draws = api.load_model(given.run, method="greedy", work=given.work), random.Random(0)
stored, questions = (
    api.open_features(model.card.feature_set.key, work=given.work),
    every_turn(read_dialogues(given.dialogs)),
)
names = sorted({question.video for question in questions})
right = {"its own clip alone": [], "all rows, averaged": [], "the rows that it picks": []}
for first in range(0, len(names) - CLIPS_A_VIDEO + 1, CLIPS_A_VIDEO):
    clips = {name: stored[name] for name in names[first : first + CLIPS_A_VIDEO]}
    starts = np.cumsum([0, *(clip.times_seconds[-1, 1] for clip in clips.values())])
    times = np.concatenate([clip.times_seconds + start for clip, start in zip(clips.values(), starts, strict=False)])
    film = api.Features(np.concatenate([clip.rows for clip in clips.values()]), times)
    about = [[question for question in questions if question.video == name] for name in clips]
    asked = [question for its in about for question in draws.sample(its, min(len(its), QUESTIONS_A_CLIP))]
    selector, turns = model.selector(film), [question.turns[-1] for question in asked]
    choices = (
        [clips[question.video].rows for question in asked],
        [film.rows] * len(asked),
        [selector.rows_after((), turn.question).rows for turn in turns],
    )
    for results, rows in zip(right.values(), choices, strict=True):
        answers = answer(
            model.loaded, [Question(it, "", (), t.question) for it, t in zip(rows, turns, strict=True)], model.decoding
        )
        results += [text == turn.answer for text, turn in zip(answers, turns, strict=True)]
for name, results in right.items():
    print(f"{name}: {np.mean(results):.1%} of {len(results)}")
