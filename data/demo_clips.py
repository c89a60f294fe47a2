"""Small MP4s with three independent facts: a colour to see, a direction to follow and a sound to hear."""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import ffmpeg
import numpy as np

from pipeline.data.dialogues import UNDISCLOSED
from pipeline.data.errors import UserError
from pipeline.data.files import replacing

WIDTH, HEIGHT, FPS, FRAMES = 160, 128, 25, 48
SAMPLE_RATE = 16_000

COLOURS = {"red": (220, 40, 40), "green": (40, 190, 60), "blue": (50, 80, 230), "yellow": (235, 215, 40)}
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
CHOICES = {
    "picture": tuple(COLOURS),
    "motion": tuple(DIRECTIONS),
    "sound": ("hum", "whistle", "hiss", "knock"),
}
QUESTIONS = {
    "picture": ("what colour is the shape ?", "what color is it ?", "which colour do you see ?"),
    "motion": ("which way does it move ?", "where is the shape going ?", "in what direction does it go ?"),
    "sound": ("what can you hear ?", "what sound is there ?", "is there any noise ?"),
}
_ANSWERS = {"picture": "it is {} .", "motion": "it moves {} .", "sound": "i hear a {} ."}


@dataclass(frozen=True)
class DemoClip:
    name: str
    facts: dict[str, str]  # a choice for each kind of question
    seed: int  # decides all else: outline, size, place, speed, background, pitch and loudness

    def dialogue(self) -> dict[str, Any]:
        """All three questions, in a random order and wording."""
        random = np.random.default_rng(self.seed)
        turns = [
            {
                "question": str(random.choice(QUESTIONS[kind])),
                "answer": _ANSWERS[kind].format(self.facts[kind]),
            }
            for kind in random.permutation(list(CHOICES))
        ]
        caption = "a {picture} shape moves {motion} with a {sound} .".format(**self.facts)
        return {"image_id": self.name, "caption": caption, "dialog": turns}

    def question(self, kind: str) -> dict[str, Any]:
        """One question, with neither caption nor history: only the video can tell."""
        wording = QUESTIONS[kind][self.seed % len(QUESTIONS[kind])]
        return {"image_id": self.name, "dialog": [{"question": wording, "answer": UNDISCLOSED}]}

    def is_stated(self, kind: str, text: str) -> bool:
        return set(text.split()) & set(CHOICES[kind]) == {self.facts[kind]}

    def write(self, path: Path) -> None:
        random = np.random.default_rng(self.seed)
        frames = _draw(random, COLOURS[self.facts["picture"]], DIRECTIONS[self.facts["motion"]])
        write_mp4(path, frames, synthesise(random, self.facts["sound"]))


def write_mp4(path: Path, frames: np.ndarray, samples: np.ndarray) -> None:
    with tempfile.NamedTemporaryFile() as sound, replacing(path) as partial:
        samples.astype("<f4").tofile(sound.name)
        inputs = [
            ffmpeg.input("pipe:", format="rawvideo", pix_fmt="rgb24", s=f"{WIDTH}x{HEIGHT}", framerate=FPS),
            ffmpeg.input(f"file:{sound.name}", format="f32le", ar=SAMPLE_RATE),
        ]
        output = ffmpeg.output(*inputs, f"file:{partial}", pix_fmt="yuv420p", threads=1, loglevel="error")
        try:
            output.run(input=frames.tobytes(), quiet=True, overwrite_output=True)
        except ffmpeg.Error as error:
            raise UserError(f"ffmpeg cannot write {path}: {error.stderr.decode(errors='replace')}") from error


def plan_clips(prefix: str, count: int, seed: int) -> list[DemoClip]:
    """Every combination of facts comes once before any comes twice, so no fact gives away another."""
    random = np.random.default_rng(seed)
    combinations = random.permutation(list(itertools.product(*CHOICES.values()))).tolist()
    return [
        DemoClip(f"{prefix}-{index:03d}", dict(zip(CHOICES, facts, strict=True)), int(random.integers(2**31)))
        for index, facts in zip(range(count), itertools.cycle(combinations))
    ]


def _draw(random: np.random.Generator, colour: tuple[int, int, int], direction: tuple[int, int]) -> np.ndarray:
    """uint8 [FRAMES, HEIGHT, WIDTH, 3]: a polygon that crosses a mottled grey wall."""
    mottle = cv2.resize(random.normal(0, 8, (16, 20)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    wall = (random.uniform(90, 150) + mottle).clip(0, 255).astype(np.uint8)
    frames = np.tile(wall[None, :, :, None], (FRAMES, 1, 1, 3))
    angles = np.linspace(0, 2 * np.pi, random.choice([4, 5, 6, 32]), endpoint=False) + random.uniform(0, np.pi)
    outline = random.uniform(26, 36) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    middle = np.array([WIDTH, HEIGHT]) / 2 + random.uniform(-10, 10, 2)
    step = random.uniform(1.0, 1.5) * np.array(direction)
    shade = (np.array(colour) + random.uniform(-15, 15, 3)).tolist()
    for index, frame in enumerate(frames):
        corners = outline + middle + step * (index - FRAMES / 2)
        cv2.fillPoly(frame, [np.round(corners * 16).astype(np.int32)], shade, cv2.LINE_AA, shift=4)
    return frames


def synthesise(random: np.random.Generator, sound: str) -> np.ndarray:
    seconds = np.arange(SAMPLE_RATE * FRAMES // FPS) / SAMPLE_RATE
    phase = 2 * np.pi * random.uniform(0.85, 1.15) * seconds
    noise = random.normal(0, 0.4, len(seconds))
    waves = {
        "hum": 0.7 * np.sin(120 * phase) + 0.3 * np.sin(240 * phase),
        "whistle": np.sin(2000 * phase + 10 * np.sin(5 * phase)),
        "hiss": noise,
        "knock": np.sin(400 * phase) * np.exp(-60 * (seconds % random.uniform(0.2, 0.3))),
    }
    return random.uniform(0.2, 0.5) * waves[sound] + 0.005 * noise
