"""Bringing the workspace's list of videos up to date with a folder."""

import time
from pathlib import Path

from data.catalogue import VIDEO_SUFFIXES, Catalogue, Entry, HashedFile
from data.errors import UserError
from data.scan import files_under, video_id
from pipeline import console
from pipeline.workspace import Workspace

_SAVE_EVERY_SECONDS = 10


def find_videos(videos: Path) -> tuple[Path, list[Path]]:
    """The folder that ids are relative to, and the files, for `--videos` as a folder or as one file."""
    if not videos.exists():
        raise UserError(f"There is no file or folder {videos}. Check the path after --videos.")
    if not videos.is_dir():
        return videos.parent.resolve(), [videos.parent.resolve() / videos.name]
    if paths := list(files_under(videos.resolve(), VIDEO_SUFFIXES)):
        return videos.resolve(), paths
    raise UserError(f"There are no videos under {videos}. Looked for {' '.join(sorted(VIDEO_SUFFIXES))}.")


def hashed_video(workspace: Workspace, video: Path) -> HashedFile:
    """A file that the workspace knows, and that has not changed, is not read again."""
    path = video.parent.resolve() / video.name
    known = (entry.sources[0] for entry in workspace.catalogue().videos.values() if entry.path == str(path))
    return HashedFile.of(path, next(known, None))


class Cataloguer:
    """Holds a catalogue while a stage changes it, and saves it often enough to lose little."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.overwrite = path, overwrite
        self.catalogue = Catalogue.read_or_new(path)
        self.failures: dict[str, str] = {}  # those of this command
        self._saved, self._saved_at = self.catalogue.model_dump(), time.monotonic()
        gone = {path for path in self.catalogue.failures if not Path(path).exists()}
        self.catalogue.videos = {
            name: entry
            for name, entry in self.catalogue.videos.items()
            if entry.path not in gone or any(path.parent.glob(f"*/{entry.content}.*"))  # another set has its rows
        }
        self.catalogue.failures = {p: cause for p, cause in self.catalogue.failures.items() if p not in gone}

    def add_videos(self, folder: Path, paths: list[Path]) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        with console.Meter("Looking at files", len(paths)) as meter:
            for done, path in enumerate(paths, start=1):
                self.catalogue.failures.pop(str(path), None)
                try:
                    name = video_id(path, folder)
                    entries[name] = self.claim(name, self._entry(name, path), entries.get(name))
                except (UserError, OSError) as error:
                    self.fail(str(path), getattr(error, "strerror", None) or str(error))
                meter.update(done, f"{done:,}/{len(paths):,}")
                self.save_if_due()
        self._forget_former_ids(entries)
        self.save()
        return entries

    def claim(self, name: str, entry: Entry, rival: Entry | None = None) -> Entry:
        """Give `entry` the id, unless dialogues about another video would then get its features unasked."""
        earlier = self.catalogue.videos.get(name)
        if earlier and earlier.content != entry.content and earlier.path != entry.path:
            converted = Path(earlier.path).parent == Path(entry.path).parent and not Path(earlier.path).exists()
            if rival or not (converted or self.overwrite):
                remedy = "" if rival else ", give the folder above both, or pass --overwrite"
                raise UserError(f"its id, {name}, already stands for {earlier.path}. Rename one{remedy}")
        self.catalogue.videos[name] = entry
        return entry

    def fail(self, path: str, cause: str) -> None:
        path = path.encode(errors="replace").decode()
        self.failures[path] = self.catalogue.failures[path] = cause
        self.save_if_due()

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self.save()

    def save(self) -> None:
        if (now := self.catalogue.model_dump()) != self._saved:
            self.catalogue.write(self.path)
        self._saved, self._saved_at = now, time.monotonic()

    def _entry(self, name: str, path: Path) -> Entry:
        if str(path).encode(errors="replace").decode() != str(path):
            raise UserError("its name is not UTF-8. Rename it")
        if not path.is_file():
            raise UserError("it is a broken link, or not an ordinary file")
        earlier = self.catalogue.videos.get(name)
        source = HashedFile.of(path, earlier.sources[0] if earlier else None)
        return Entry(content=source.sha256, sources=[source])

    def _forget_former_ids(self, found: dict[str, Entry]) -> None:
        """Those of videos that were renamed, or are now known with their folder. A deleted video keeps its id."""
        contents = {entry.content for entry in found.values()}
        names = {entry.path: name for name, entry in found.items()}
        for name, entry in list(self.catalogue.videos.items()):
            superseded = names.get(entry.path, "").endswith(f"/{name}")
            if name not in found and (superseded or (entry.content in contents and not Path(entry.path).exists())):
                del self.catalogue.videos[name]
