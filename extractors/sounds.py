"""Timed sound events, from YAMNet's scores for the 521 classes of AudioSet."""

import os
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.data.timeline import Event
from pipeline.extractors.base import Device, Extractor, Files
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.windows import SAMPLE_RATE, Window
from pipeline.extractors.weights import PublishedFile

YAMNET = PublishedFile(
    "https://raw.githubusercontent.com/tensorflow/tflite-support/dd3362ea685bb7ab1f7268c81ec567d3b720ae57/"
    "tensorflow_lite_support/cc/test/testdata/task/audio/yamnet_audio_classifier_with_metadata.tflite",
    sha256="10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de",
    timeout_seconds=2,  # chat goes on without it
)
PATCH_SAMPLES, HOP_SECONDS = 15_600, 0.5
_BEGINS, _LASTS = 0.3, 0.15  # an event has a score of the first somewhere, and lasts while it has the second
_MAX_GAP_HOPS = 4  # so that a dog's barks are one event
# YAMNet lists AudioSet's tree depth first, so a class and the last one under it stand for a whole branch.
_GENERAL = {
    0: 5, 36: 41, 56: 58, 67: 131, 68: 80, 81: 102, 93: 102, 103: 131, 133: 210, 134: 146, 147: 155, 156: 178,
    180: 183, 184: 189, 190: 193, 195: 202, 282: 291, 294: 336, 300: 321, 316: 319, 322: 328, 337: 347, 338: 341,
    382: 397, 398: 411, 412: 419, 418: 419, 420: 430, 438: 450, 507: 517,
}  # fmt: skip
# Under these lie their own calls and variants, which alone would say less: "caw" for a crow.
_SOURCES = {
    13: 18, 69: 75, 76: 80, 82: 84, 85: 86, 88: 89, 94: 96, 97: 98, 99: 100, 101: 102, 106: 109, 110: 111, 112: 113,
    114: 115, 127: 128, 132: 276, 283: 285, 292: 293, 323: 327, 349: 350, 383: 388, 400: 402, 435: 437,
}  # fmt: skip
_NO_EVENT = [494, 498, *range(500, 507), 520]  # silence, and kinds of room or recording

Scores = list[tuple[int, int, float]]  # a hop from the video's start, a class, and its score there


class SoundEvents(Extractor):
    name, weights, needs_frames = "yamnet", (YAMNET,), False

    def prepare(self, window: Window) -> tuple[range, np.ndarray]:
        """The hops that begin in the window, and the sound of the patches that are centred on them."""
        hops = range(round(window.start_seconds / HOP_SECONDS), int(np.ceil(window.end_seconds / HOP_SECONDS)))
        first = round((hops.start + 0.5) * HOP_SECONDS * SAMPLE_RATE) - PATCH_SAMPLES // 2
        return hops, window.sound.samples(first, round(len(hops) * HOP_SECONDS * SAMPLE_RATE) + PATCH_SAMPLES)

    def load(self, files: Files, device: Device) -> "Yamnet":
        return Yamnet(files[0])

    def compute(self, model: "Yamnet", inputs: Sequence[tuple[range, np.ndarray]]) -> list[Scores]:
        return [list(_notable_scores(model, *window)) for window in inputs]

    def finish(self, model: "Yamnet", results: list[Scores], clip: Decoded) -> list[Event]:
        scores = [score for window in results for score in window]
        return events_of(scores, model.labels, float(clip.times_seconds[-1, 1]))


class Yamnet:
    """On one CPU core, where it is some hundred times faster than real time."""

    def __init__(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with zipfile.ZipFile(path) as archive:  # the model file is also an archive of its labels
            self.labels = archive.read("yamnet_label_list.txt").decode().splitlines()
        with _without_native_log():
            self._network = Interpreter(model_path=str(path), num_threads=1)
            self._network.allocate_tensors()
        [self._input], [self._output] = self._network.get_input_details(), self._network.get_output_details()

    def scores(self, patch: np.ndarray) -> np.ndarray:
        """float32 [15,600] -> [521]"""
        self._network.set_tensor(self._input["index"], patch)
        self._network.invoke()
        return self._network.get_tensor(self._output["index"])[0]


def _notable_scores(model: Yamnet, hops: range, samples: np.ndarray) -> Iterator[tuple[int, int, float]]:
    for place, hop in enumerate(hops):
        patch = samples[round(place * HOP_SECONDS * SAMPLE_RATE) :][:PATCH_SAMPLES]
        if patch.any():
            scores = model.scores(patch)
            yield from ((hop, int(kind), float(scores[kind])) for kind in np.flatnonzero(scores >= _LASTS))


def events_of(scores: Scores, labels: Sequence[str], duration_seconds: float) -> list[Event]:
    """In the order of their starts."""
    runs: dict[int, list[list[tuple[int, float]]]] = defaultdict(list)
    for hop, kind, score in scores:
        if not runs[kind] or hop - runs[kind][-1][-1][0] > _MAX_GAP_HOPS + 1:
            runs[kind].append([])
        runs[kind][-1].append((hop, score))
    events: dict[int, list[Event]] = defaultdict(list)
    for kind in runs.keys() - _NO_EVENT:
        for run in runs[kind]:
            if (peak := max(score for _, score in run)) >= _BEGINS:
                start, end = run[0][0] * HOP_SECONDS, min(duration_seconds, (run[-1][0] + 1) * HOP_SECONDS)
                events[kind].append(Event(start, end, "sound", sound_name(labels[kind]), round(peak, 2)))
    named = [_among(event, kind, events) for kind, alike in sorted(events.items()) for event in alike]
    return sorted(named, key=lambda event: event.start_seconds)


def _among(event: Event, kind: int, events: dict[int, list[Event]]) -> Event:
    """A general class gives way to a specific one that is heard with it, and a call to its source, which names it."""

    def heard_with(kinds: Sequence[int]) -> list[Event]:
        return [other for each in kinds for other in events.get(each, ()) if other.overlaps(event)]

    sources = [source for source, last in _SOURCES.items() if source < kind <= last]
    if heard_with(range(kind + 1, _GENERAL.get(kind, kind) + 1)) or heard_with(sources):
        return replace(event, is_named=False)
    calls = heard_with([call for call in range(kind + 1, _SOURCES.get(kind, kind) + 1) if call not in _GENERAL])
    return replace(event, text=f"{event.text} ({max(calls, key=lambda call: call.score).text})") if calls else event


def sound_name(label: str) -> str:
    """A label lists its synonyms, as in "Chicken, rooster". Two are enough."""
    return "/".join(label.lower().replace("(", "").replace(")", "").split(", ")[:2])


@contextmanager
def _without_native_log() -> Iterator[None]:
    """LiteRT announces its CPU kernels on standard error, and has no setting for that."""
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
