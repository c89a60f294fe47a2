"""The starter's later answers, about a minute of video and about an hour.

The hour is the minute over and over, and is given the minute's tracks, repeated.
"""

import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import arguments
from pipeline import api
from pipeline.catalogue.update import hashed_videos
from pipeline.cli.text import table

WARM_UP = ["What happens at 0:03?", "What does she say about the time?"]
QUESTIONS = [
    "When does someone play an instrument?",
    "What can you hear?",
    "What does he say about the weather?",
    "Is there a bicycle?",
    "What happens at 0:31?",
    "And then?",
    "What is the woman wearing?",
    "Summarise the video.",
]

parser = arguments()
parser.add_argument("video", type=Path, help="At least a minute long, with speech.")
parser.add_argument("--weights", type=Path)
parser.add_argument("--work", type=Path, required=True)
given = parser.parse_args()
given.work.mkdir(exist_ok=True)
minute, hour = given.work / "minute.mp4", given.work / "hour.mp4"
for words in (["-i", given.video, "-t", "60", minute], ["-stream_loop", "59", "-i", minute, "-c", "copy", hour]):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *words], check=True)
model = api.load_model("starter", weights=given.weights, work=given.work)
model.timeline(minute)
short, long = (video.sha256 for video in hashed_videos(model.workspace, [minute, hour]))
shifts = np.arange(0, 3600, 60).tolist()
for track in (it for part in (model.timelines.looking, model.timelines.listening) for it in part.store.tracks.values()):
    if isinstance(stored := track.read(short), api.Features):
        times = np.concatenate([stored.times_seconds[:30] + shift for shift in shifts])
        track.write(long, api.Features(np.tile(stored.rows[:30], (60, 1)), times))
    else:
        moved = (
            (it, {"start_seconds": it.start_seconds + shift, "end_seconds": it.end_seconds + shift})
            for shift in shifts
            for it in stored
        )
        track.write(
            long, [replace(it, **at) if isinstance(it, api.Moment) else it.model_copy(update=at) for it, at in moved]
        )

columns = [["question", *QUESTIONS]]
for video in (minute, hour):
    chat, column = model.talk_about(video), [video.stem]
    for question in [*WARM_UP, *QUESTIONS]:
        started = time.perf_counter()
        chat.ask(question)
        column += [f"{time.perf_counter() - started:.2f} s"] * (question in QUESTIONS)
    columns.append(column)
print(table(zip(*columns, strict=True)))
