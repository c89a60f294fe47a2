"""The transcript track."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.data.texts import Line
from pipeline.extractors.base import Extractor
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.windows import Window

if TYPE_CHECKING:
    import torch

    from pipeline.extractors.speech.recognition import Transcriber
    from pipeline.extractors.speech.transcription import Transcript


@dataclass
class Speech(Extractor):
    model: str  # of the Whisper family
    revision: str | None = None
    language: str | None = None  # None: Whisper tells it for each passage

    name, needs_frames = "speech", False

    def prepare(self, window: Window) -> tuple[np.ndarray, bool]:
        return window.samples(), window.is_last

    def load(self, files: Sequence[Path], device: "torch.device") -> Callable[[], "Transcriber"]:
        """Whisper is not loaded until somebody speaks."""
        from pipeline.extractors.speech.recognition import Transcriber

        return cache(partial(Transcriber, self.model, device, self.revision, self.language))

    def begin(self, model: Callable[[], "Transcriber"]) -> "Transcript":
        from pipeline.extractors.speech.transcription import Transcript

        return Transcript(model)

    def finish(self, model: object, results: "Transcript", clip: Decoded) -> list[Line]:
        return results.lines
