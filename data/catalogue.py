"""The catalogue: the files that a workspace knows, each with its path, content and id."""

import filecmp
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Self
from unicodedata import normalize

from pydantic import BaseModel, Field, model_validator

from pipeline.data.errors import UserError
from pipeline.data.files import DamagedFileError, Document, file_sha256, json_bytes, remove_partials, write_bytes

MAX_FILE_TB = 1
VIDEO_SUFFIXES = frozenset({
    ".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2t", ".m2ts", ".m4v", ".mkv", ".mod",
    ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv",
})  # fmt: skip


class HashedFile(BaseModel, frozen=True):
    """A file's hash, with what is needed to see that it still holds without reading the file."""

    path: str
    stamp: tuple[int, int, int]  # bytes, then the modification and change times in nanoseconds
    sha256: str

    @classmethod
    def of(cls, path: Path, known: "HashedFile | None" = None) -> "HashedFile":
        stamp = _stamp(path)
        if stamp[0] > MAX_FILE_TB * 1e12:
            raise UserError(f"{path.name} is over the limit of {MAX_FILE_TB} TB. Split it")
        unchanged = known is not None and (known.path, known.stamp) == (str(path), stamp)
        return known if known and unchanged else cls(path=str(path), stamp=stamp, sha256=file_sha256(path))

    def has_changed(self) -> bool:
        """Whether the file now holds something else. A file that has gone has not changed."""
        path = Path(self.path)
        return path.is_file() and HashedFile.of(path, self).sha256 != self.sha256


def _stamp(path: Path) -> tuple[int, int, int]:
    # The change time shows a replacement that kept the size and the modification time.
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Entry(BaseModel):
    content: str = Field(pattern="^[0-9a-f]+$")  # the key in the feature store
    sources: list[HashedFile]  # the video, or each imported stream's file
    name: str = ""  # its path under the folder that was extracted or imported, without the extension
    video_sha256: str | None = None  # for imported rows, the video that they were made from, if that is known
    is_superseded: bool = False  # `--overwrite` gave its name to another file

    @property
    def path(self) -> str:
        return self.sources[0].path

    @property
    def folder(self) -> Path:
        """The folder that was extracted or imported."""
        return Path(self.path.rsplit("/", self.depth)[0] or "/")

    @property
    def depth(self) -> int:
        """How many parts of its path lie under that folder."""
        return self.name.count("/") + 1

    def is_under(self, folder: Path | None) -> bool:
        return folder is not None and self.path.startswith(f"{folder}/".replace("//", "/"))

    def is_gone(self) -> bool:
        return not Path(self.path).exists()

    def is_stale(self) -> bool:
        return any(source.has_changed() for source in self.sources)


class Catalogue(Document):
    """It alone names the rows of videos that were deleted, so it is kept twice."""

    damage_advice: ClassVar[str] = (
        "Restore it from a backup. Without it, `extract` finds the rows again only of videos that still exist."
    )

    videos: dict[str, Entry] = {}  # by id
    aliases: list[Entry] = []  # paths with no id of their own: where a video used to be, and its namesake copies
    failures: dict[str, str] = {}  # a file's path -> the cause

    @model_validator(mode="after")
    def _with_names(self) -> Self:
        for video_id, entry in self.videos.items():
            entry.name = entry.name or video_id  # the two were the same before ids could take more folders
        return self

    @property
    def entries(self) -> list[Entry]:
        return [*self.videos.values(), *self.aliases]

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.read(path)
        except (FileNotFoundError, DamagedFileError) as error:
            state = "missing" if isinstance(error, FileNotFoundError) else "damaged"
            if _backup(path).exists():
                logging.getLogger(__name__).info(f"{path} is {state}, so {_backup(path)} is read instead.")
                return cls.read(_backup(path))
            if state == "missing":
                return cls()
            raise

    def save(self, path: Path) -> None:
        content = json_bytes(self.model_dump(mode="json", exclude_none=True))
        for copy in (path, _backup(path)):
            remove_partials(copy.parent)
            write_bytes(copy, content)


def is_kept_twice(path: Path) -> bool:
    """Whether both copies of a catalogue are whole and alike, with nothing left over from a killed writer."""
    remove_partials(_backup(path).parent)
    return path.exists() and _backup(path).exists() and filecmp.cmp(path, _backup(path), shallow=False)


def _backup(path: Path) -> Path:
    return path.parent / "backup" / path.name


def by_id(entries: Sequence[Entry]) -> dict[str, Entry]:
    """An id is the entry's name. Files with the same name each get as much more of their path as tells them apart."""
    twins: dict[str, set[str]] = defaultdict(set)  # files that differ only in their extension
    for entry in entries:
        twins[entry.path.rpartition(".")[0]].add(entry.path)
    choices = [_possible_ids(entry, twins[entry.path.rpartition(".")[0]]) for entry in entries]
    ids = [next(choice) for choice in choices]
    while True:
        paths: dict[str, set[str]] = defaultdict(set)
        for video_id, entry in zip(ids, entries, strict=True):
            paths[video_id].add(entry.path)
        if all(len(sharing) == 1 for sharing in paths.values()):
            return dict(zip(ids, entries, strict=True))
        ids = [
            next(choice, video_id) if len(paths[video_id]) > 1 else video_id
            for video_id, choice in zip(ids, choices, strict=True)
        ]


def is_preview(path: str) -> bool:
    """Beside a video of the same name, a GIF is taken to be its preview, and leaves the plain name to it."""
    return path.lower().endswith(".gif")


def _possible_ids(entry: Entry, twins: set[str]) -> Iterator[str]:
    """From the shortest to the whole path."""
    needs_extension = any(other != entry.path and not is_preview(other) for other in twins)
    video_id = entry.name + (Path(entry.path).suffix if needs_extension else "")
    yield video_id
    for folder in reversed(entry.folder.parts[1:]):
        video_id = f"{normalize('NFC', folder)}/{video_id}"
        yield video_id
    yield entry.path.lstrip("/")
