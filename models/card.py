"""What a model folder says about itself. Importing this does not load torch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from pipeline.data.errors import UserError
from pipeline.data.features import FeatureSet
from pipeline.data.files import Document, file_sha256, key_of
from pipeline.models.settings import DecodeSettings, StoredSettings
from pipeline.models.text_style import TextStyle

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
RESTORE = "Restore it from a copy of the model, or train the model again."
# What transformers reads from the folder to build the backbone and its tokeniser.
_BACKBONE_FILES = ("config.json", "tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model")


class Pretrained(BaseModel, frozen=True):
    """The backbone that a fine-tuned model's folder does not hold."""

    name: str  # a Hugging Face repository, or an absolute path
    revision: str | None
    checksum: int


class ModelCard(Document):
    damage_advice: ClassVar[str] = RESTORE

    format_version: int = 3
    settings: StoredSettings
    feature_set: FeatureSet | None  # None for a text-only model
    text_style: TextStyle
    question_marks: bool = True  # whether the training questions had them
    pretrained: Pretrained | None = None
    decode: dict[str, Any] = {}  # the [decode] table of the recipe that it was trained with
    files: dict[str, str] | None = None  # `backbone_file_keys` of the folder as it was saved

    @property
    def reads_frames(self) -> bool:
        """Whether its backbone is a vision-language model."""
        return bool(self.feature_set and self.feature_set.frame_tokens)

    @property
    def backbone(self) -> tuple[str, str | None]:
        """Its name, and the commit if that is fixed: a vision-language model is the one that made the frame tokens."""
        spec = self.feature_set.frame_tokens if self.feature_set else None
        return (spec.model, spec.revision) if spec and spec.model else (self.settings.backbone, None)

    def decoding(self, chosen: DecodeSettings) -> DecodeSettings:
        """The recipe's settings, under those that were chosen expressly."""
        given = chosen.model_dump(exclude_unset=True)
        return DecodeSettings(**self.decode | ({"method": "beam"} if "beams" in given else {}) | given)

    def require_own_files(self, folder: Path) -> None:
        """Another tokeniser or configuration usually loads without complaint, and the answers are then nonsense."""
        if self.files is None:
            return
        found = backbone_file_keys(folder)
        for name in sorted(found.keys() | self.files.keys()):
            if name not in self.files:
                raise UserError(f"{folder / name} was added after this model was saved.\nMove it out of the folder.")
            if found.get(name) != self.files[name]:
                state = "has changed" if name in found else "has gone"
                raise UserError(f"{folder / name} {state} since this model was saved.\nPut the original back.")


def backbone_file_keys(folder: Path) -> dict[str, str]:
    return {path.name: _content_key(path) for pattern in _BACKBONE_FILES for path in sorted(folder.glob(pattern))}


def _content_key(path: Path) -> str:
    """JSON counts by its values, so other line ends do no harm. Nor does `auto_map`, whose code is never run."""
    with suppress(ValueError):
        if isinstance(values := json.loads(path.read_bytes()), dict):
            return key_of({key: value for key, value in values.items() if key != "auto_map"})
    return key_of(file_sha256(path))
