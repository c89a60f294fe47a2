"""Asks the starter, or the bare vision model, about videos that are cut together from real clips and sounds."""

import json
import re
import statistics
import time
from collections import defaultdict
from itertools import groupby, islice
from pathlib import Path

from benchmarks.timeline.bare import BareModel
from benchmarks.timeline.questions import FILMS, Questions, charades
from benchmarks.timing import arguments
from pipeline import api
from pipeline.catalogue.update import hashed_videos
from pipeline.cli.text import table

FILM_TASKS = ("when", "whether", "what at a time", "which first")

parser = arguments()
parser.add_argument("--part", choices=FILMS, required=True, help="Tune on development alone.")
parser.add_argument("--kinetics", type=Path, required=True, help="<split>/<action>/<clip>.mp4")
parser.add_argument("--esc", type=Path, help="ESC-50, with audio/ and meta/.")
parser.add_argument("--charades", type=Path, nargs=2, metavar=("VIDEOS", "DIALOGS"))
parser.add_argument("--tasks", default="films,sounds,speech,screen,charades")
parser.add_argument("--bare", action="store_true", help="SmolVLM2-500M, as its model card runs it.")
parser.add_argument("--most-videos", type=int, help="Of each task. The bare model takes minutes for a film.")
parser.add_argument("--weights", type=Path, help="A folder with YAMNet, if it cannot be downloaded.")
parser.add_argument("--work", type=Path, required=True, help="Gets the videos, their tracks and the answers.")
given = parser.parse_args()
made = Questions(given.part, given.kinetics, given.work / "videos")
tasks = {
    "films": made.films,
    "sounds": lambda: made.sounds(given.esc),
    "speech": made.speech,
    "screen": made.screen,
    "charades": lambda: charades(*given.charades),
}
model = BareModel() if given.bare else api.load_model("starter", weights=given.weights, work=given.work)
results = defaultdict(list)
for task in given.tasks.split(","):
    by_video = [
        (video, list(its)) for video, its in islice(groupby(tasks[task](), lambda q: q.video), given.most_videos)
    ]
    if not given.bare:
        model.extract(hashed_videos(model.workspace, [video for video, _ in by_video]))
    records = []
    for video, questions in by_video:
        chat = model.talk_about(video)
        for question in questions:
            chat.history[:], started = question.history, time.perf_counter()
            answer = chat.ask(question.text)
            seconds, is_right = round(time.perf_counter() - started, 2), question.is_right(answer)
            asked = {"task": question.task, "video": video.stem, "question": question.text}
            records.append(
                asked | {"expected": question.expected, "answer": answer, "right": is_right, "seconds": seconds}
            )
            for name in [question.task, *["all about films"] * (question.task in FILM_TASKS)]:
                results[name].append(records[-1])
            if question.task == "sound":  # an answer names up to three
                is_first = question.is_right(re.split(r" at \d", answer)[0])
                results["sound, named first"].append(records[-1] | {"right": is_first})
    name = f"{given.part}-{task}{'-bare' * given.bare}.jsonl"
    (given.work / name).write_text("".join(json.dumps(record) + "\n" for record in records))

rows = [["task", "right", "", "median seconds", "9 in 10 within"]]
for name, records in results.items():
    right, seconds = sum(record["right"] for record in records), sorted(record["seconds"] for record in records)
    times = statistics.median(seconds), seconds[len(seconds) * 9 // 10]
    rows.append([name, f"{right}/{len(records)}", f"{right / len(records):.0%}", *(f"{it:.2f}" for it in times)])
print(table(rows))
