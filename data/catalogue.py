"""Which content each video id stands for."""

from functools import cached_property
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from pydantic import BaseModel, Field

from data.errors import UserError, name_some
from data.files import Document, file_sha256

MAX_FILE_TB = 1
VIDEO_SUFFIXES = frozenset({
    ".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".m2t", ".m2ts", ".m4v", ".mkv", ".mod",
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

    @property
    def path(self) -> str:
        return self.sources[0].path

    def is_beside(self, folder_name: str) -> bool:
        """Whether a folder of this name exists nearby, and the file is not in it: `test/1` is not `train/1`."""
        folders = Path(self.path).parents
        return bool(folder_name) and folders[0].name != folder_name and any((f / folder_name).is_dir() for f in folders)

    def is_stale(self) -> bool:
        return any(source.has_changed() for source in self.sources)


class Catalogue(Document):
    videos: dict[str, Entry] = {}
    failures: dict[str, str] = {}  # a file's path -> the cause

    def find(self, name: str) -> str | None:
        """The id that a dialogue means, also if it gives an extension, or more or fewer folders."""
        path = PurePosixPath(normalize("NFC", name).replace("\\", "/"))
        forms = [path, path.with_suffix("")] if path.suffix.lower() in VIDEO_SUFFIXES else [path]
        for form in forms:
            if str(form) in self.videos:
                return str(form)
        wanted = forms[-1].parts
        matches = [
            video_id
            for video_id in self._ids_by_name.get(forms[-1].name, [])
            if all(a == b for a, b in zip(wanted[::-1], video_id.split("/")[::-1], strict=False))
            and not self.videos[video_id].is_beside(forms[-1].parent.name)
        ]
        if len({self.videos[video_id].content for video_id in matches}) > 1:
            raise UserError(f"The video id {name} could mean {name_some(matches)}. Give its folder too.")
        return matches[0] if matches else None

    @cached_property
    def _ids_by_name(self) -> dict[str, list[str]]:
        ids: dict[str, list[str]] = {}
        for video_id in self.videos:
            ids.setdefault(video_id.rpartition("/")[2], []).append(video_id)
        return ids
