"""Fits the constants by which the starter says yes or no.

It asks about the development films, and about MSR-VTT's training clips: whether a clip shows one of its captions or a
word that many of them have, and the same of another clip's.
"""

import json
import random
from collections import Counter
from pathlib import Path

import torch

from benchmarks.timeline.questions import FILMS, SCENES, Questions
from benchmarks.timing import arguments
from pipeline import api
from pipeline.catalogue.update import hashed_videos

CLIPS = 48
NOUNS = [
    "man", "woman", "girl", "boy", "child", "dog", "car", "food", "ball", "kitchen", "stage", "crowd", "cartoon",
    "computer", "phone", "table", "road", "baby",
]  # fmt: skip

parser = arguments()
parser.add_argument("--kinetics", type=Path, required=True)
parser.add_argument("--msrvtt", type=Path, nargs=2, required=True, metavar=("VIDEOS", "LABELS"))
parser.add_argument("--weights", type=Path)
parser.add_argument("--work", type=Path, required=True)
given = parser.parse_args()
model, draws = api.load_model("starter", weights=given.weights, work=given.work), random.Random(0)


def about_films():
    made = Questions("development", given.kinetics, given.work / "videos")
    for video, names in map(made.film, FILMS["development"]):
        for place, action in enumerate(made.texts["actions"][name] for name in names):
            for form in ("noun", "base")[: 1 + (place >= SCENES)]:  # so that about half are absent
                yield "films", video, action[form], place < SCENES


def about_clips():
    clips = [clip for clip in map(json.loads, given.msrvtt[1].read_text().splitlines()) if clip["split"] == "train"]
    for number, clip in enumerate(draws.sample(clips, CLIPS)):
        video, words = given.msrvtt[0] / f"{clip['video']}.mp4", Counter(" ".join(clip["captions"]).split())
        for is_there, its in [(True, clip), (False, draws.choice(clips))] if number % 2 else ():
            caption = draws.choice(its["captions"])
            yield "captions", video, caption, is_there
        if there := [noun for noun in NOUNS if words[noun] >= 4]:
            for is_there, nouns in [(True, there), (False, [noun for noun in NOUNS if not words[noun]])]:
                yield "nouns", video, f"a {draws.choice(nouns)}", is_there


def fitted(signs, labels):
    """A logistic regression's weights, with the constant last; and whether it is right about each example."""
    features = torch.nn.functional.pad(signs, (0, 1), value=1)
    weights = torch.zeros(features.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        (value := torch.nn.functional.binary_cross_entropy_with_logits(features @ weights, labels.float())).backward()
        return value

    optimizer.step(loss)
    return [round(weight, 2) for weight in weights.tolist()], (features @ weights > 0) == labels


asked, signs = [*about_films(), *about_clips()], []
model.extract(hashed_videos(model.workspace, {video for _, video, *_ in asked}))
for place, (_, video, subject, _) in enumerate(asked):
    if not place or video != asked[place - 1][1]:
        chat = model.talk_about(video)
    signs.append(chat.pictures.presence_signs(subject, chat.timeline.span))
(given.work / "calibration.json").write_text(
    json.dumps([[it[0], it[2], it[3], *s] for it, s in zip(asked, signs, strict=True)])
)
signs, labels = torch.tensor(signs), torch.tensor([is_there for *_, is_there in asked])
print(f"{len(asked)} questions. The model alone is right for {((signs[:, 2] > 0) == labels).float().mean():.0%}.")
for name, columns in {"SEEN_WEIGHTS": [0, 1], "YES_WEIGHTS": [2], "PRESENCE_WEIGHTS": [0, 1, 2]}.items():
    weights, is_right = fitted(signs[:, columns], labels)
    kinds = {kind: is_right[[it[0] == kind for it in asked]].float().mean() for kind in ("films", "captions", "nouns")}
    print(name, weights, ", ".join(f"{kind} {share:.0%}" for kind, share in kinds.items()))
