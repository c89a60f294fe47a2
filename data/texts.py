"""Tracks of machine-written text: a caption for each stretch of a video, and a transcript."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from pipeline.data.files import DamagedFileError, Document, file_sha256, key_of
from pipeline.data.hub import SETTINGS_FILES, cached_revision
from pipeline.data.store import Track

TextKind = Literal["caption", "transcript"]
_CAPTION_BYTES = 700  # about twice an AVSD caption with its summary
# Part of the transcripts' key: a method that finds other words or times needs a new name.
_TRANSCRIPT_METHOD = "voice-activity"
_REVISION_FILE = "revision"


class Line(BaseModel, frozen=True):
    start_seconds: float
    end_seconds: float
    text: str


class _StoredLines(Document):
    model: str
    revision: str | None = None
    weights: str | None = None
    lines: list[Line]


class _FirstRevision(Document):
    revision: str


@dataclass(frozen=True)
class TextTrack(Track):
    """One model's captions or transcripts.

    Each revision of the model has a folder, so a new one neither passes for the old nor overwrites its texts.
    """

    root: Path
    kind: TextKind
    model: str  # a Hugging Face repository, or an absolute path
    commit: str | None = None  # of a repository; by default, the one that has been downloaded
    language: str | None = None  # that a transcript was told to expect

    @classmethod
    def named(cls, root: Path, kind: TextKind, name: str, language: str | None = None) -> Self:
        """For a folder, a repository, or `repository@commit`."""
        if Path(name).is_dir():
            return cls(root, kind, str(Path(name).resolve()), None, language)
        pinned = re.fullmatch(r"(.+)@([0-9a-f]{40})", name)
        return cls(root, kind, pinned[1] if pinned else name, pinned[2] if pinned else None, language)

    @property
    def name(self) -> str:
        """What `named` takes to give this very track again."""
        return f"{self.model}@{self.hub_revision}" if self.hub_revision else self.model

    @property
    def hub_revision(self) -> str | None:
        return None if Path(self.model).is_absolute() else self.revision

    @property
    def revision(self) -> str | None:
        """A repository's commit, or a key of a folder's files. Stored texts stay usable where the model is not."""
        return self.commit or self._installed_revision or self._first_revision or cached_revision(self.model)

    @property
    def folder(self) -> Path:  # type: ignore[override]  # a model's first download decides it
        if self._first_revision is None or self._first_revision == self.revision:
            return self._first_folder
        return self._first_folder.with_name(f"{self._first_folder.name}-{self.revision}")

    def read_any(self, content: str) -> list[Line] | None:
        """This track's lines; else the newest of this kind, by another model, method or language."""
        with suppress(FileNotFoundError):
            return self.read(content)
        others = self.root.glob(f"{self.kind}-*/{content}.json")
        newest = max(others, key=lambda path: path.stat().st_mtime, default=None)
        return _StoredLines.read(newest).lines if newest else None

    def register(self) -> None:
        """The first revision gets the plain folder, with any texts that are older than the record of revisions."""
        if not self._first_revision and self.revision:
            _FirstRevision(revision=self.revision).write(self._first_folder / _REVISION_FILE)

    def has(self, content: str) -> bool:
        try:
            stored = _StoredLines.read(self.folder / f"{content}.json").weights
        except (FileNotFoundError, DamagedFileError):
            return False
        return None in (stored, self._weights) or stored == self._weights

    def read(self, content: str) -> list[Line]:
        return _StoredLines.read(self.folder / f"{content}.json").lines

    def write(self, content: str, value: list[Line]) -> None:
        self.register()
        stored = _StoredLines(model=self.model, revision=self.revision, weights=self._weights, lines=value)
        stored.write(self.folder / f"{content}.json")

    @property
    def _first_folder(self) -> Path:
        method = [_TRANSCRIPT_METHOD, *filter(None, [self.language])]
        key = key_of([self.model, *method] if self.kind == "transcript" else self.model)
        return self.root / f"{self.kind}-{key}"

    @property
    def _first_revision(self) -> str | None:
        path = self._first_folder / _REVISION_FILE
        return _FirstRevision.read(path).revision if path.exists() else None

    @cached_property
    def _installed_revision(self) -> str | None:
        if not Path(self.model).is_absolute():
            return cached_revision(self.model)
        files = {p.name: file_sha256(p) for pattern in SETTINGS_FILES for p in Path(self.model).glob(pattern)}
        files |= self._stamps("*.safetensors") | self._stamps("pytorch_model*.bin")
        return key_of(files) if files else None

    @cached_property
    def _weights(self) -> str | None:
        """For a model in a folder, a name that changes when its weight files do."""
        return key_of(stamps) if (stamps := self._stamps("*.safetensors")) else None

    def _stamps(self, pattern: str) -> dict[str, Any]:
        """Sizes and dates, for files that are too large to hash at every command."""
        files = {path.name: path.stat() for path in Path(self.model).glob(pattern)}
        return {name: [file.st_size, file.st_mtime_ns] for name, file in files.items()}


def joined(lines: Sequence[Line], most_bytes: int = _CAPTION_BYTES) -> str:
    """One text. If the lines are too long, some are left out from all over, and never just the end.

    The limit is in bytes, which bounds the tokens in any script.
    """
    texts = list(dict.fromkeys(line.text for line in lines))
    text, count = " ".join(texts), len(texts)
    while len(text.encode()) > most_bytes and count > 2:
        count = max(2, count * most_bytes // len(text.encode()))
        text = " ".join(texts[round(index * (len(texts) - 1) / (count - 1))] for index in range(count))
    return text
