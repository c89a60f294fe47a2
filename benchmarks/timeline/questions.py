"""The benchmark's questions, each with its video and a test of an answer."""

import csv
import random
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

from benchmarks.timeline import videos
from pipeline.data.dialogues import Turn, read_dialogues
from pipeline.data.timeline import clock, seconds_of
from pipeline.models.text_style import to_reader

HERE = Path(__file__).parent
FILMS = {"development": [0, 1], "unseen": [2, 3, 4]}  # film k has each action's clips 2k and 2k + 1
SCENES, SCENE_SECONDS = 14, 2 * videos.SCENE_CLIP_SECONDS  # the other six actions are absent from the film
ASKS_YES_OR_NO = re.compile(r"(is|are|was|were|do|does|did|can|could|has|have|will|would)\b")


@dataclass
class Question:
    task: str
    video: Path
    text: str
    is_right: Callable[[str], bool]
    expected: object
    history: tuple[Turn, ...] = ()


def first_word(text):
    return re.match(r"\w*", text.lower())[0]


def begins_with(word, answer):
    return first_word(answer) == word


def has_beginning(beginnings, answer):
    return any(re.search(rf"\b{re.escape(beginning)}", answer.lower()) for beginning in beginnings)


def has_phrase(phrases, answer):
    """Where an answer is followed by the line that it rests on, the answer alone counts. Nor do its times."""
    own = re.split(r"At \d+:\d\d (?:someone says|the screen reads): ", answer)
    return any(re.search(rf"(?<![\w:]){re.escape(it)}(?!\w|:\d)", (own[0] or own[1]).lower()) for it in phrases)


def names_sound(pattern, answer):
    return bool(re.search(rf"\b({pattern})(e|s|es|ing|ed)?\b", answer.lower()))


def names_time_in(start, answer):
    """The first time that it names, or most of its first span, must lie in the scene. A denial is wrong."""
    if re.search(r"\b(not|no)\b", answer.lower()):
        return False
    if found := re.search(r"(\d+:\d\d)(?:(?:-| to )(\d+:\d\d))?", answer):
        first, last = seconds_of(found[1]), seconds_of(found[2] or found[1])
    else:
        first = last = float(found[1]) if (found := re.search(r"(\d+) second", answer)) else -1
    return min(last, start + SCENE_SECONDS) - max(first, start) >= (last - first) / 2


def names_first(right, wrong, answer):
    """The first word that belongs to only one of the two actions must be the earlier one's."""
    ours, theirs = ({word[:4] for word in re.findall(r"\w{3,}", " ".join(it).lower())} for it in (right, wrong))
    telling = (word[:4] for word in re.findall(r"\w{3,}", answer.lower()) if word[:4] in (ours ^ theirs) - {"the"})
    return next(telling, None) in ours


class Questions:
    def __init__(self, part, kinetics, folder):
        self.part, self.folder = part, folder / part
        self.texts = tomllib.loads((HERE / f"{part}.toml").read_text())
        self.clips = {name: sorted(kinetics.glob(f"*/{name}/*.mp4")) for name in self.texts["actions"]}
        self.wordings = {kind: cycle(templates) for kind, templates in self.texts["wordings"].items()}

    def film(self, number):
        """Its file, and the actions: first those that it shows, in order."""
        names = random.Random(number).sample(sorted(self.clips), len(self.clips))
        clips = [clip for name in names[:SCENES] for clip in self.clips[name][2 * number : 2 * number + 2]]
        return videos.film(self.folder / f"film{number}.mp4", clips), names

    def films(self):
        for number in FILMS[self.part]:
            (video, names), draws = self.film(number), random.Random(number)
            actions = [self.texts["actions"][name] for name in names]
            for index, action in enumerate(actions):
                word = "yes" if index < SCENES else "no"
                if index >= 2 * SCENES - len(actions):  # as many that are there as are not
                    yield Question("whether", video, self._ask("whether", **action), partial(begins_with, word), word)
            for index, action in enumerate(actions[:SCENES]):
                start = index * SCENE_SECONDS
                yield Question("when", video, self._ask("when", **action), partial(names_time_in, start), clock(start))

                at = start + draws.randrange(2, SCENE_SECONDS - 2)
                text = self._ask("at_time", clock=clock(at), seconds=at, minutes=at // 60, rest=at % 60)
                yield Question("what at a time", video, text, partial(has_beginning, action["words"]), action["noun"])

                pair = draws.sample([index, draws.choice([other for other in range(SCENES) if other != index])], 2)
                text = self._ask("first", a=SimpleNamespace(**actions[pair[0]]), b=SimpleNamespace(**actions[pair[1]]))
                earlier, later = ([actions[at][form] for form in ("noun", "clause", "base")] for at in sorted(pair))
                yield Question("which first", video, text, partial(names_first, earlier, later), earlier[0])

    def sounds(self, esc):
        """Two of each class. Takes of one recording stay in one part."""
        words, draws = tomllib.loads((HERE / "sound_words.toml").read_text()), random.Random(0)
        with (esc / "meta/esc50.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if (esc / "audio" / row["filename"]).exists()]
        rows = [row for row in rows if int(row["src_file"]) % 2 == (self.part == "unseen")]
        by_class = [[row for row in rows if row["category"] == name] for name in words]
        for row in (alike[take] for take in (0, -1) for alike in by_class if len(alike) > -take):
            clip = draws.choice(sorted(self.clips.values()))[-1]
            video = videos.with_sound(
                self.folder / f"sounds/{row['filename']}.mp4", clip, esc / "audio" / row["filename"]
            )
            is_right = partial(names_sound, "|".join(words[row["category"]]))
            yield Question("sound", video, self._ask("sound"), is_right, row["category"])

    def speech(self):
        video = videos.talk(self.folder / "talk.mp4", min(self.clips.values())[-1], self.texts["talk"]["text"])
        for fact in self.texts["talk"]["facts"]:
            yield Question(
                "spoken fact", video, fact["question"], partial(has_phrase, fact["answers"]), fact["answers"]
            )

    def screen(self):
        for half, number in enumerate(FILMS[self.part][:2]):
            items, draws = self.texts["screen"]["items"][10 * half :][:10], random.Random(number)
            times = [30 * place + round(draws.uniform(2, 26), 1) for place in draws.sample(range(11), len(items))]
            timed = [(seconds, item["text"]) for seconds, item in zip(times, items, strict=True)]
            video = videos.with_texts(self.folder / f"screen{number}.mp4", self.film(number)[0], timed)
            for item, expected in zip(items, timed, strict=True):
                yield Question(
                    "text on screen", video, item["question"], partial(has_phrase, item["answers"]), expected
                )

    def _ask(self, kind, **slots):
        return next(self.wordings[kind]).format(**slots)


def charades(folder, dialogs):
    """Questions that begin with an auxiliary verb and whose answer begins with yes or no, after the true turns."""
    for dialogue in read_dialogues(dialogs):
        turns = [Turn(to_reader(turn.question, "avsd"), (to_reader(turn.answer, "avsd"),)) for turn in dialogue.turns]
        for place, turn in enumerate(turns):
            if ASKS_YES_OR_NO.match(turn.question.lower()) and (word := first_word(turn.answer)) in ("yes", "no"):
                video, is_right = folder / f"{dialogue.video}.mp4", partial(begins_with, word)
                yield Question("Charades yes/no", video, turn.question, is_right, word, tuple(turns[:place]))
