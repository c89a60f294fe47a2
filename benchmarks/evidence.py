"""How often the evidence names the stream and the seconds in which the deciding event happens.

In each 5-second clip a colour shows, the wall pans and a sound plays, each once, for one row, at its own random time.
GPT-2 is trained with the default settings on 100 clips, and asked about 32 others.
"""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import arguments
from pipeline import api
from pipeline.cli.text import table
from pipeline.data import demo_clips as clips
from pipeline.data.files import write_json
from pipeline.stages.demo import TRAINING_CLIPS, UNSEEN_CLIPS
from pipeline.workspace import Workspace

ROWS, ROW_FRAMES, ROW_SECONDS = 8, 16, 0.64
STREAMS = {"picture": "rgb", "motion": "flow", "sound": "audio"}


def event_rows(clip):
    return dict(zip(STREAMS, np.random.default_rng([clip.seed, 1]).choice(ROWS, 3, replace=False), strict=True))


def write(clip, path):
    random, rows = np.random.default_rng(clip.seed), event_rows(clip)
    wall = cv2.resize(random.normal(120, 20, (16, 20)), (clips.WIDTH, clips.HEIGHT)).astype(np.uint8)
    travelled = (np.arange(ROWS * ROW_FRAMES) - rows["motion"] * ROW_FRAMES).clip(0, ROW_FRAMES - 1)
    frames = np.stack(
        [np.roll(wall, np.multiply(clips.DIRECTIONS[clip.facts["motion"]], k), (1, 0)) for k in travelled]
    )
    frames = frames[..., None].repeat(3, axis=3)
    centre = random.integers(45, 85, 2).tolist()
    for frame in frames.reshape(ROWS, ROW_FRAMES, *frames.shape[1:])[rows["picture"]]:
        cv2.circle(frame, centre, 36, clips.COLOURS[clip.facts["picture"]], -1)
    sound = random.normal(0, 0.005, (ROWS, round(ROW_SECONDS * clips.SAMPLE_RATE)))
    sound[rows["sound"]] = clips.synthesise(random, clip.facts["sound"])[: sound.shape[1]]
    clips.write_mp4(path, frames, sound)


parser = arguments()
parser.add_argument("work", type=Path, help="A workspace for it. The same command resumes.")
workspace = Workspace(parser.parse_args().work)
videos = workspace.root / "videos"
for clip in TRAINING_CLIPS + UNSEEN_CLIPS:
    if not (videos / f"{clip.name}.mp4").exists():
        write(clip, videos / f"{clip.name}.mp4")
write_json(videos / "dialogs.json", {"dialogs": [clip.dialogue() for clip in TRAINING_CLIPS]})
api.extract(videos, "light", work=workspace.root)
api.train(run="events", work=workspace.root)

model, right = api.load_model("events", work=workspace.root), {kind: Counter() for kind in STREAMS}
for clip in UNSEEN_CLIPS:
    for kind, row in event_rows(clip).items():
        chat = model.talk_about(videos / f"{clip.name}.mp4")
        answer, evidence = chat.ask(clip.question(kind)["dialog"][0]["question"]), chat.evidence()
        stream = evidence.stream == STREAMS[kind]
        seconds = evidence.start_seconds < (row + 0.5) * ROW_SECONDS < evidence.end_seconds
        right[kind].update(
            answer=int(clip.is_stated(kind, answer.strip("."))), stream=int(stream), both=int(stream and seconds)
        )
shares = [[kind, *(f"{n / len(UNSEEN_CLIPS):.0%}" for n in counts.values())] for kind, counts in right.items()]
print(table([["right", "answer", "stream", "stream and seconds"], *shares]))
