"""The text models with which chat and search match words to tracks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.data.features import StreamSpec
from pipeline.device import choose_device
from pipeline.extractors.siglip import TextEncoder
from pipeline.extractors.weights import HubModel
from pipeline.tracks.choice import weight_files, weight_finder
from pipeline.workspace import Workspace

if TYPE_CHECKING:
    from pipeline.models.questions.classifier import QuestionClassifier
    from pipeline.models.reading import Reader
    from pipeline.models.sentences import SentenceEncoder

_TOKENISER = ("tokenizer.json", "tokenizer_config.json")
SENTENCE_MODEL = HubModel(
    "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", _TOKENISER
)
READING_MODEL = HubModel("google/flan-t5-base", "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2", _TOKENISER)


@dataclass
class TextEncoders:
    workspace: Workspace
    pictures: StreamSpec  # SigLIP2's
    weights: Path | None = None
    device: str | None = None

    @cached_property
    def picture_text(self) -> TextEncoder:
        return TextEncoder(weight_files(self.workspace, self.pictures, self.weights)[0], choose_device(self.device))

    @cached_property
    def _picture_vector(self) -> Callable[[str], np.ndarray]:
        return lru_cache(256)(lambda text: self.picture_text.scene_vectors([text])[0])

    def picture_vector(self, text: str) -> np.ndarray:
        return self._picture_vector(text)

    @cached_property
    def sentences(self) -> "SentenceEncoder":
        from pipeline.models.sentences import SentenceEncoder

        return SentenceEncoder(self._folder(SENTENCE_MODEL), choose_device(self.device))

    @cached_property
    def reader(self) -> "Reader":
        from pipeline.models.reading import Reader

        return Reader(self._folder(READING_MODEL), choose_device(self.device))

    @cached_property
    def classifier(self) -> "QuestionClassifier":
        from pipeline.models.questions.classifier import QuestionClassifier

        return QuestionClassifier(self.sentences)

    def _folder(self, model: HubModel) -> Path:
        with weight_finder(self.workspace) as finder:
            return Path(finder.find(model, self.weights).path).parent
