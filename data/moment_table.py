"""Many videos' moments of one kind in one file, so that a search need not open a file for each video."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import save_file

from pipeline.data.files import DamagedFileError, replacing
from pipeline.data.tensor_files import TensorHeader

_ARRAYS = ("counts", "times_seconds", "vectors", "offsets")


@dataclass(frozen=True)
class MomentTable:
    contents: list[str]  # the videos
    counts: np.ndarray  # [videos]: each one's number of moments, which may be 0
    times_seconds: np.ndarray  # [moments, 2]
    vectors: np.ndarray  # float16 [moments, D]
    offsets: np.ndarray  # float32 [moments]: added to each one's score
    texts: list[str]  # [moments]

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or damaged: it is made from the tracks, and can be made again."""
        with suppress(FileNotFoundError, DamagedFileError):
            _, arrays = TensorHeader.read_checked(path)
            contents, texts = json.loads(arrays.pop("names").tobytes())
            return cls(contents, texts=texts, **arrays)
        return None

    def write(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}
        arrays["names"] = np.frombuffer(json.dumps([self.contents, self.texts]).encode(), np.uint8)
        with replacing(path) as partial:
            save_file(arrays, partial, TensorHeader().as_metadata(arrays.values()))

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        arrays = {name: np.concatenate([getattr(table, name) for table in tables]) for name in _ARRAYS}
        contents = [content for table in tables for content in table.contents]
        return cls(contents, texts=[text for table in tables for text in table.texts], **arrays)

    def only(self, contents: Collection[str]) -> Self:
        is_kept = np.array([content in contents for content in self.contents], bool)
        if is_kept.all():
            return self
        moments = np.flatnonzero(np.repeat(is_kept, self.counts))
        return type(self)(
            [content for content in self.contents if content in contents],
            self.counts[is_kept],
            self.times_seconds[moments],
            self.vectors[moments],
            self.offsets[moments],
            [self.texts[place] for place in moments],
        )
