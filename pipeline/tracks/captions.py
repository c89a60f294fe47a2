"""The caption track. It is here, and not among the other extractors, because it answers with a dialogue model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.data.features import FRAMES, FeatureSet, Pictures, StreamSpec
from pipeline.data.texts import Line
from pipeline.extractors.base import Device, Extractor, Files
from pipeline.extractors.frame_tokens import FrameEncoder, FrameTokens
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.windows import SCENES, Window
from pipeline.models.settings import DEFAULT_FRAMES, DecodeSettings
from pipeline.models.starter import CAPTION_REQUEST, starter_card

MIN_SCENE_SECONDS = 3  # a shorter end of a video gets no caption of its own


@dataclass
class Captions(Extractor):
    model: str  # a vision-language model
    revision: str | None = None

    name = "captions"

    def prepare(self, window: Window) -> tuple[Pictures, float] | None:
        """Frames from all over the window, timed from its start, and its length."""
        start, end = window.start_seconds, window.end_seconds
        if window.first_frame and end - start < MIN_SCENE_SECONDS:
            return None
        pictures = window.pictures(DEFAULT_FRAMES, start, end)
        return Pictures(pictures.frames, pictures.seconds - start), end - start

    def load(self, files: Files, device: Device) -> Any:
        """A function from what `prepare` gives to its caption."""
        from pipeline.models.generation import Question, answer
        from pipeline.models.model import DialogueModel

        spec = StreamSpec(extractor=FrameTokens.name, width=0, model=self.model, revision=self.revision)
        card = starter_card(FeatureSet(name=FRAMES, windowing=SCENES, streams={FRAMES: spec}))
        encoder = FrameEncoder(self.model, self.revision, device)
        model = DialogueModel.pretrained(card, "--vision-model").for_answering(device)
        settings = DecodeSettings(**card.decode)
        return lambda *scene: answer(model, [Question(encoder.rows(*scene), "", (), CAPTION_REQUEST)], settings)[0]

    def compute(self, model: Any, inputs: Sequence[tuple[Pictures, float] | None]) -> list[str | None]:
        return [scene and model(*scene) for scene in inputs]

    def finish(self, model: Any, results: list[str | None], clip: Decoded) -> list[Line]:
        timed = zip(clip.times_seconds.tolist(), results, strict=True)
        return [
            Line(start_seconds=start, end_seconds=end, text=text) for (start, end), text in timed if text is not None
        ]
