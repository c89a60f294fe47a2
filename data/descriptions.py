"""Machine-written text about a video: a caption for each stretch of it, and a transcript."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel

from data.files import DamagedFileError, Document, key_of

Part = Literal["caption", "transcript"]
_Item = TypeVar("_Item")
_CAPTION_BYTES = 700  # about twice an AVSD caption with its summary


class Line(BaseModel, frozen=True):
    start_seconds: float
    end_seconds: float
    text: str


class _StoredLines(Document):
    model: str
    weights: str | None = None
    lines: list[Line]


@dataclass(frozen=True)
class TextStore:
    """One model's captions or transcripts, beside the features and named, like them, by the video's content."""

    root: Path
    part: Part
    model: str

    @property
    def folder(self) -> Path:
        return self.root / f"{self.part}-{key_of(self.model)}"

    @cached_property
    def weights(self) -> str | None:
        """For a model in a folder, a name that changes when its weight files do."""
        files = {path.name: path.stat() for path in Path(self.model).glob("*.safetensors")}
        return key_of({name: [file.st_size, file.st_mtime_ns] for name, file in files.items()}) if files else None

    def has(self, content: str) -> bool:
        try:
            stored = _StoredLines.read(self.folder / f"{content}.json").weights
        except (FileNotFoundError, DamagedFileError):
            return False
        return None in (stored, self.weights) or stored == self.weights

    def read(self, content: str) -> list[Line]:
        return _StoredLines.read(self.folder / f"{content}.json").lines

    def write(self, content: str, lines: list[Line]) -> None:
        _StoredLines(model=self.model, weights=self.weights, lines=lines).write(self.folder / f"{content}.json")


def spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """At most `count` items, evenly spaced from the first to the last."""
    count = min(count, len(items))
    return [items[round(index * (len(items) - 1) / max(1, count - 1))] for index in range(count)]


def joined(lines: Sequence[Line], most_bytes: int = _CAPTION_BYTES) -> str:
    """One text. If the lines are too long, some are left out from all over, and never just the end."""
    texts = list(dict.fromkeys(line.text for line in lines))
    count = len(texts)
    while (
        len((text := " ".join(spread(texts, count))).encode()) > most_bytes and count > 2
    ):  # bounds tokens in any script
        count = max(2, count * most_bytes // len(text.encode()))
    return text
