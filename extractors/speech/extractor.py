"""A video's timed transcript. Whisper writes words for any sound, so it is given only the stretches with a voice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from pipeline.data.texts import Line
from pipeline.extractors.base import Device, Extractor, Files
from pipeline.extractors.speech.voice_activity import Stretch, VoiceDetector
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.windows import SAMPLE_RATE, Window

if TYPE_CHECKING:
    from pipeline.extractors.speech.recognition import Transcriber

MAX_SAMPLES = 30 * SAMPLE_RATE  # that Whisper hears at once
# Stretches this close are transcribed together, as one passage: Whisper needs the context, and a call costs the same
# for one second as for thirty.
_MAX_PAUSE_SAMPLES = 3 * SAMPLE_RATE // 2
_LEAD_SAMPLES = SAMPLE_RATE  # of sound that the detector hears again before the speech that it has not finished
_SLACK_SAMPLES = SAMPLE_RATE  # by which Whisper's times may be off


@dataclass
class Speech(Extractor):
    model: str  # of the Whisper family
    revision: str | None = None
    language: str | None = None  # None: Whisper tells it for each passage

    name, needs_frames = "speech", False

    def prepare(self, window: Window) -> tuple[np.ndarray, bool]:
        return window.samples(), window.is_last

    def load(self, files: Files, device: Device) -> Callable[[], "Transcriber"]:
        """Whisper is not loaded until somebody speaks."""
        from pipeline.extractors.speech.recognition import Transcriber

        return cache(partial(Transcriber, self.model, device, self.revision, self.language))

    def begin(self, model: Callable[[], "Transcriber"]) -> "Transcript":
        return Transcript(model)

    def finish(self, model: object, results: "Transcript", clip: Decoded) -> list[Line]:
        return results.lines


class Transcript:
    """Takes a video's sound piece by piece, and holds back the speech that may go on in the next piece."""

    def __init__(self, transcriber: Callable[[], "Transcriber"]) -> None:
        self.transcriber, self.lines = transcriber, list[Line]()
        self._held, self._first = np.empty(0, np.float32), 0

    @cached_property
    def _detector(self) -> VoiceDetector:
        return VoiceDetector()

    def append(self, piece: tuple[np.ndarray, bool]) -> None:
        samples, is_last = piece
        self._held = np.concatenate([self._held, samples])
        passages = _passages(self._detector.stretches(self._held)) if self._held.any() else []
        undecided = len(self._held)
        if passages and not is_last and len(self._held) - passages[-1][-1].end <= _MAX_PAUSE_SAMPLES:
            undecided = passages.pop()[0].first
        for passage in passages:
            self._transcribe(passage)
        done = max(undecided - _LEAD_SAMPLES, passages[-1][-1].end if passages else 0)
        self._held, self._first = self._held[done:], self._first + done

    def _transcribe(self, passage: Sequence[Stretch]) -> None:
        first = passage[0].first
        voiced_seconds = sum(stretch.end - stretch.first for stretch in passage) / SAMPLE_RATE
        lines = self.transcriber().lines(self._held[first : passage[-1].end], voiced_seconds)
        if not lines:
            return
        for line in lines:
            start, end = (first + round(seconds * SAMPLE_RATE) for seconds in (line.start_seconds, line.end_seconds))
            # Whisper often begins a line where the last one ended. The detector knows where the voice sets in.
            spoken = _within(passage, start, end) or [Stretch(start, end)]
            start_seconds, end_seconds = ((self._first + at) / SAMPLE_RATE for at in (spoken[0].first, spoken[-1].end))
            self.lines.append(
                Line(start_seconds=round(start_seconds, 2), end_seconds=round(end_seconds, 2), text=line.text)
            )
        if rest := _within(passage, max(end, first + _SLACK_SAMPLES), passage[-1].end):  # Whisper stopped early
            self._transcribe(rest)


def _passages(stretches: Sequence[Stretch]) -> list[list[Stretch]]:
    passages: list[list[Stretch]] = []
    for stretch in stretches:
        is_near = passages and stretch.first - passages[-1][-1].end <= _MAX_PAUSE_SAMPLES
        if is_near and stretch.end - passages[-1][0].first <= MAX_SAMPLES:
            passages[-1].append(stretch)
        else:
            passages.append([stretch])
    return passages


def _within(stretches: Sequence[Stretch], first: int, end: int) -> list[Stretch]:
    """The parts of the stretches between two samples, without mere slivers of those that lie mostly outside."""
    parts = [(Stretch(max(first, whole.first), min(end, whole.end)), whole) for whole in stretches]
    return [part for part, whole in parts if part.end - part.first > min(_SLACK_SAMPLES, (whole.end - whole.first) / 2)]
