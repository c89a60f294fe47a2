"""The store of tracks. A track is timed data about videos: a folder, with one file named by each video's content."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from pipeline.data.catalogue import Entry
from pipeline.data.features import Features, FeatureSet, Precision, Stream
from pipeline.data.files import DamagedFileError, Document, remove_partials, replacing, write_bytes
from pipeline.data.tensor_files import TensorHeader

if TYPE_CHECKING:
    from pipeline.data.dataset import FeatureDataset


class Track(ABC):
    folder: Path

    @abstractmethod
    def has(self, content: str) -> bool:
        """Whether the video's file is there, and not cut off."""

    @abstractmethod
    def read(self, content: str) -> Any: ...

    @abstractmethod
    def write(self, content: str, value: Any) -> None: ...


class RowsHeader(TensorHeader):
    """As in `Features`."""

    sound_seconds: float | None = None
    labels: dict[str, float] = {}
    is_exact: bool = True


class RowTrack(Track):
    def __init__(self, folder: Path, precision: Precision = "auto") -> None:
        """With `float32`, rows from a 16-bit type count as missing."""
        self.folder, self.precision = folder, precision

    def path(self, content: str) -> Path:
        return self.folder / f"{content}.safetensors"

    def header(self, content: str) -> RowsHeader | None:
        with suppress(FileNotFoundError, DamagedFileError):
            return RowsHeader.read_header(self.path(content))
        return None

    def has(self, content: str) -> bool:
        header = self.header(content)
        return header is not None and (header.is_exact or self.precision == "auto")

    def read(self, content: str) -> Features:
        header, tensors = RowsHeader.read_checked(self.path(content))
        return Features(tensors["rows"], tensors["times_seconds"], is_exact=header.is_exact)

    def read_times(self, content: str) -> np.ndarray:
        with safe_open(self.path(content), "numpy") as file:
            return file.get_tensor("times_seconds")

    def write(self, content: str, value: Features) -> None:
        header = RowsHeader(sound_seconds=value.sound_seconds, labels=value.labels, is_exact=value.is_exact)
        tensors = {name: np.ascontiguousarray(getattr(value, name)) for name in ("rows", "times_seconds")}
        with replacing(self.path(content)) as partial:
            save_file(tensors, partial, header.as_metadata(tensors.values()))


@dataclass
class TrackStore:
    """Some tracks under one root, by name."""

    root: Path
    tracks: Mapping[str, Track]

    def missing(self, content: str) -> list[str]:
        return [name for name, track in self.tracks.items() if not track.has(content)]

    def remove_partials(self) -> None:
        for folder in [self.root, self.root / "sets", *(track.folder for track in self.tracks.values())]:
            remove_partials(folder)


class _StoredSet(Document):
    format_version: int = 2  # a release that knows only version 1 would overlook `decoder_version`
    feature_set: FeatureSet


class FeatureStore(TrackStore):
    """The tracks of a feature set, one for each stream. Sets that have a stream in common share its track."""

    tracks: dict[Stream, RowTrack]

    def __init__(self, root: Path, feature_set: FeatureSet, precision: Precision = "auto") -> None:
        folders = {name: root / feature_set.stream_key(name) for name in feature_set.order}
        super().__init__(root, {name: RowTrack(folder, precision) for name, folder in folders.items()})
        self.feature_set = feature_set

    @staticmethod
    def sets_under(root: Path) -> list[FeatureSet]:
        return [_StoredSet.read(path).feature_set for path in sorted(root.glob("sets/*.json"))]

    def register(self) -> None:
        path = self.root / "sets" / f"{self.feature_set.key}.json"
        if not path.exists() or _StoredSet.read(path).feature_set != self.feature_set:  # an encoder may have moved
            _StoredSet(feature_set=self.feature_set).write(path)

    def headers(self, content: str) -> dict[Stream, RowsHeader]:
        """Of the streams that the video has."""
        return {name: header for name, track in self.tracks.items() if (header := track.header(content))}

    def adopt(self, content: str, other: "FeatureStore") -> None:
        """Take over the rows that `other` has of a video, where they are known to be right for this set too."""
        for stream in set(self.missing(content)) & set(other.headers(content)):
            theirs, ours = other.tracks[stream].path(content), self.tracks[stream].path(content)
            ours.parent.mkdir(exist_ok=True)
            try:
                os.link(theirs, ours)  # no file is ever changed in place, so the two can share their space
            except OSError:
                write_bytes(ours, theirs.read_bytes())

    def read_times(self, content: str) -> np.ndarray:
        return next(iter(self.tracks.values())).read_times(content)

    def read(self, content: str) -> Features:
        """The streams' rows, joined."""
        parts = [track.read(content) for track in self.tracks.values()]
        rows = np.concatenate([part.rows for part in parts], axis=1)
        return Features(rows, parts[0].times_seconds, is_exact=all(part.is_exact for part in parts))


class StoredFeatures(Mapping[str, Features]):
    """The videos that have current rows, by id. Rows are read when they are asked for."""

    def __init__(self, store: FeatureStore, catalogue: Mapping[str, Entry]) -> None:
        self.store, self.feature_set, self._catalogue = store, store.feature_set, catalogue

    def __contains__(self, video: object) -> bool:
        entry = self._catalogue.get(str(video))
        return bool(entry and not (self.store.missing(entry.content) or entry.is_stale()))

    def __getitem__(self, video: str) -> Features:
        if video not in self:
            raise KeyError(
                f"{video} has no current rows. An id has no extension, as in {next(iter(self), 'day1/cat')}."
            )
        return replace(self.store.read(self._catalogue[video].content), video=video)

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._catalogue)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def dataset(self) -> "FeatureDataset":
        from pipeline.data.dataset import FeatureDataset

        return FeatureDataset(self)
