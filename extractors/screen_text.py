"""Text on screen, read by Tesseract.

Tesseract expects a page. On a whole frame it is slow, and loses the words among the picture's own edges. So the rows of
letter-like strokes are found first, and it reads only those, without their background.
"""

import csv
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import groupby

import numpy as np

from pipeline.data.timeline import Event
from pipeline.extractors.base import Device, Extractor, Files
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.probe import VideoError
from pipeline.extractors.video.windows import Window

_STROKE_PIXELS = 9  # thicker strokes are found in the picture at a third of its size
_MIN_CONTRAST = 70  # of a stroke with what is on both sides, out of 255
_LETTER_HEIGHTS = range(7, 48)
_MIN_LETTERS, _MAX_LINES = 3, 40
_READ_HEIGHT = 44  # pixels for a line, near which Tesseract is at its best
_CREDIBLE = [(0.9, 3), (0.7, 6), (0.35, 12)]  # a reading needs this confidence, with this many letters
_SAME_TEXT = 0.8  # the share of characters in common, as two readings of one line differ a little


def has_tesseract() -> bool:
    return shutil.which("tesseract") is not None


class ScreenText(Extractor):
    name, needs_sharp_frames = "tesseract", True
    cpu_batch = gpu_batch = 32

    def prepare(self, window: Window) -> list[np.ndarray]:
        return text_lines(window.sharp_frames[len(window.shown_frames) // 2])

    def load(self, files: Files, device: Device) -> None:
        pass

    def compute(self, model: None, inputs: Sequence[list[np.ndarray]]) -> list[list[tuple[str, float]]]:
        read = iter(read_lines([line for lines in inputs for line in lines]))
        return [[next(read) for _ in lines] for lines in inputs]

    def finish(self, model: None, results: list[list[tuple[str, float]]], clip: Decoded) -> list[Event]:
        """A line that stays on screen is one event, with its surest reading."""
        events: list[Event] = []
        shown: list[int] = []  # those of the window before
        for (start, end), lines in zip(clip.times_seconds.tolist(), results, strict=True):
            earlier, shown = shown, []
            for text, score in _credible(lines):
                same = (place for place in [*shown, *earlier] if _is_same_text(events[place].text, text))
                if (place := next(same, len(events))) == len(events):
                    events.append(Event(start, end, "text", text, score))
                surest = events[place] if events[place].score >= score else Event(start, end, "text", text, score)
                events[place] = replace(surest, start_seconds=events[place].start_seconds, end_seconds=end)
                shown.append(place)
        return events


def _credible(lines: Sequence[tuple[str, float]]) -> list[tuple[str, float]]:
    """Without the few letters that it makes of any texture, and without pieces of a line that it also read whole."""
    lines = [
        (text, score)
        for text, score in lines
        if any(score >= least and sum(map(str.isalnum, text)) >= letters for least, letters in _CREDIBLE)
    ]
    return [
        line for line in lines if not any(line[0][2:] in other and len(other) > len(line[0]) + 2 for other, _ in lines)
    ]


def _is_same_text(one: str, other: str) -> bool:
    """Another number is news, however alike the lines are."""
    same_digits = list(filter(str.isdigit, one)) == list(filter(str.isdigit, other))
    return same_digits and SequenceMatcher(None, one, other).ratio() >= _SAME_TEXT


def text_lines(frame: np.ndarray) -> list[np.ndarray]:
    """uint8 RGB -> what may be lines of text, from the top down, each as dark letters on white."""
    import cv2

    found, neighbourhood = [], np.ones((_STROKE_PIXELS, _STROKE_PIXELS), np.uint8)
    for shrink in (1, 3):
        if min(frame.shape[:2]) < shrink * _STROKE_PIXELS:
            break
        picture = cv2.resize(frame, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        for light_or_dark in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT):
            strokes = cv2.morphologyEx(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), light_or_dark, neighbourhood)
            for letters, box in _rows_of_letters(strokes):
                found.append((letters, box[0].start * shrink, _ink_alone(picture[box], strokes[box])))
    longest = sorted(found, key=lambda line: -line[0])[:_MAX_LINES]
    return [line for _, _, line in sorted(longest, key=lambda line: line[1])]


def _rows_of_letters(strokes: np.ndarray) -> Iterator[tuple[int, tuple[slice, slice]]]:
    """Marks of a letter's size that stand on one baseline: how many, and the box around them."""
    import cv2

    is_stroke = strokes > np.maximum(_MIN_CONTRAST, cv2.dilate(strokes, np.ones((7, 7), np.uint8)) // 2)
    left, top, width, height, area = cv2.connectedComponentsWithStats(is_stroke.astype(np.uint8))[2][1:].T
    is_letter = np.isin(height, _LETTER_HEIGHTS) & (width < 4 * height) & (area > 0.15 * width * height)
    left, top, width, height = (values[is_letter] for values in (left, top, width, height))
    # Each letter reaches out sideways from its middle, so those of one line join and those of two lines do not.
    joined = np.zeros_like(strokes)
    for x, y, w, h in zip(left, top, width, height, strict=True):
        joined[y + h // 3 : y + h - h // 3, max(0, x - h) : x + w + h] = 1
    rows = cv2.connectedComponents(joined)[1][top + height // 2, left]
    for row in np.flatnonzero(np.bincount(rows, minlength=1) >= _MIN_LETTERS):
        marks = np.flatnonzero(rows == row)
        bottoms, slack = (top + height)[marks], max(1, 0.12 * np.median(height[marks]))
        is_level = np.abs(bottoms[:, None] - bottoms) <= slack
        letters = marks[is_level[is_level.sum(axis=1).argmax()]]
        if len(letters) >= max(_MIN_LETTERS, len(marks) / 3):
            size, base = np.percentile(height[letters], 85), np.median((top + height)[letters])
            edges = (
                base - 1.35 * size,
                base + 0.45 * size,
                left[letters].min() - size,
                (left + width)[letters].max() + size,
            )
            upper, lower, first, last = (max(0, round(edge)) for edge in edges)
            yield len(letters), (slice(upper, lower), slice(first, last))


def _ink_alone(picture: np.ndarray, strokes: np.ndarray) -> np.ndarray:
    """Of a line's strokes, those in its letters' colour, at the size for reading."""
    import cv2

    scale = _READ_HEIGHT / len(strokes)
    picture, strokes = (cv2.resize(it, None, None, scale, scale, cv2.INTER_CUBIC) for it in (picture, strokes))
    strong = max(1, np.percentile(strokes, 95))
    colour = np.median(picture[strokes >= min(strong, strokes.max())], axis=0)
    likeness = (1.5 - np.linalg.norm(picture - colour, axis=2) / strong).clip(0, 1)
    ink = ((likeness * strokes / strong - 0.2) / 0.6).clip(0, 1)
    return np.pad(255 - (255 * ink).astype(np.uint8), 8, constant_values=255)


def read_lines(lines: Sequence[np.ndarray]) -> list[tuple[str, float]]:
    """Each line's text, and Tesseract's confidence in it. They go as the pages of one TIFF, as it is slow to start."""
    import cv2

    read = [("", 0.0)] * len(lines)
    if not lines:
        return read
    command = ["tesseract", "stdin", "stdout", "--psm", "7", "-c", "tessedit_do_invert=0", "tsv"]
    pages, environment = cv2.imencodemulti(".tiff", lines)[1].tobytes(), os.environ | {"OMP_THREAD_LIMIT": "1"}
    done = subprocess.run(command, input=pages, capture_output=True, env=environment, check=False)
    if done.returncode:
        raise VideoError(f"Tesseract failed: {done.stderr.decode(errors='replace').strip().splitlines()[-1:]}")
    cells = csv.DictReader(done.stdout.decode().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    for page, its_cells in groupby((cell for cell in cells if cell["text"].strip()), lambda cell: cell["page_num"]):
        words = [(cell["text"], float(cell["conf"]) / 100) for cell in its_cells]
        for edge in (0, -1):  # where a bit of the picture is often read as a letter
            if len(words) > 1 and len(words[edge][0]) == 1 and words[edge][1] < _CREDIBLE[0][0]:
                del words[edge]
        confidence = np.average([sureness for _, sureness in words], weights=[len(word) for word, _ in words])
        read[int(page) - 1] = (
            " ".join(word for word, _ in words).strip("|_~[]\N{LEFT SINGLE QUOTATION MARK} "),
            round(float(confidence), 2),
        )
    return read
