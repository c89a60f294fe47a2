"""Bringing the workspace's catalogue up to date with a folder."""

import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pipeline import console
from pipeline.data.catalogue import VIDEO_SUFFIXES, Catalogue, Entry, HashedFile, by_id, is_kept_twice
from pipeline.data.errors import UserError, name_some
from pipeline.data.features import FeatureSet
from pipeline.data.ffmpeg_tools import require_ffmpeg
from pipeline.data.files import remove_partials
from pipeline.data.scan import files_under, video_id
from pipeline.workspace import Workspace, exclusive

_SAVE_EVERY_SECONDS = 10


class FoundVideos(NamedTuple):
    folder: Path  # that their ids are relative to
    paths: list[Path]


def find_videos(videos: Path) -> FoundVideos:
    """For `--videos`, as a folder or as one file."""
    if not videos.exists():
        raise UserError(f"There is no file or folder {videos}. Check the path after --videos.")
    folder = _folder_of(videos)
    if not (paths := list(files_under(folder, VIDEO_SUFFIXES)) if videos.is_dir() else [folder / videos.name]):
        raise UserError(f"There are no videos under {videos}. Looked for {' '.join(sorted(VIDEO_SUFFIXES))}.")
    require_ffmpeg()
    return FoundVideos(folder, paths)


def hashed_videos(workspace: Workspace, videos: Iterable[Path]) -> list[HashedFile]:
    """A file that the workspace knows, and that has not changed, is not read again."""
    known = {entry.path: entry.sources[0] for entry in workspace.catalogue().entries}
    return [HashedFile.of(path, known.get(str(path))) for path in (v.parent.resolve() / v.name for v in videos)]


def add_to_catalogue(workspace: Workspace, videos: Path) -> None:
    """Without extracting anything, for a model that makes its own tracks."""
    catalogued(workspace, videos)
    workspace.remember_videos(_folder_of(videos))


def catalogued(workspace: Workspace, videos: Path) -> tuple[dict[str, Entry], dict[str, str]]:
    """Adds a folder or one file. Returns its videos by id, and by path why any file cannot be read."""
    found = find_videos(videos)
    with exclusive(workspace.features, "storing features"):
        update = CatalogueUpdate(workspace, overwrite=False)
        return update.add_videos(found), update.failures


def _folder_of(videos: Path) -> Path:
    return videos.resolve() if videos.is_dir() else videos.parent.resolve()


class CatalogueUpdate:
    """Holds a catalogue while a stage changes it, and saves it often enough to lose little."""

    def __init__(self, workspace: Workspace, overwrite: bool, imported: FeatureSet | None = None) -> None:
        workspace.follow_move()
        self.path, self.overwrite = workspace.catalogue_path(imported), overwrite
        remove_partials(self.path.parent)
        self.catalogue = catalogue = workspace.catalogue(imported)
        self.failures: dict[str, str] = {}  # those of this command
        self._saved = catalogue.model_dump() if is_kept_twice(self.path) else Catalogue().model_dump()
        self._saved_at = time.monotonic()
        gone = {path for path in catalogue.failures if not Path(path).exists()}
        catalogue.failures = {path: cause for path, cause in catalogue.failures.items() if path not in gone}
        self._earlier = [
            entry
            for entry in catalogue.videos.values()
            if entry.path not in gone or any(self.path.parent.glob(f"*/{entry.content}.*"))  # another set has its rows
        ]
        self._aliases = catalogue.aliases
        self._known = {source.path: source for entry in catalogue.entries for source in entry.sources}
        self._found: dict[str, Entry] = {}  # by path

    def add_videos(self, videos: FoundVideos) -> dict[str, Entry]:
        """The videos that could be read, by id."""
        folder, paths = videos
        with console.Meter("Looking at files", len(paths)) as meter:
            for done, path in enumerate(paths, start=1):
                try:
                    source = self.hashed(path)
                    self.add(Entry(content=source.sha256, sources=[source], name=video_id(path, folder)))
                except (UserError, OSError) as error:
                    self.fail(str(path), getattr(error, "strerror", None) or str(error))
                meter.update(done, f"{done:,}/{len(paths):,}")
        return self.finish()

    def hashed(self, path: Path) -> HashedFile:
        if str(path).encode(errors="replace").decode() != str(path):
            raise UserError("its name is not UTF-8. Rename it")
        if not path.is_file():
            raise UserError("it is a broken link, or not an ordinary file")
        return HashedFile.of(path, self._known.get(str(path)))

    def add(self, entry: Entry) -> None:
        self._found[entry.path] = entry
        self.catalogue.failures.pop(entry.path, None)
        self.save_if_due()

    def finish(self) -> dict[str, Entry]:
        """Saves, and returns what was added, by id."""
        self.save()
        found = {name: entry for name, entry in self.catalogue.videos.items() if self._found.get(entry.path) is entry}
        if longer := [name for name, entry in found.items() if name != entry.name]:
            console.note(f"Other files have the same names, so these ids say more of the path: {name_some(longer)}.")
        return found

    def fail(self, path: str, cause: str) -> None:
        path = path.encode(errors="replace").decode()
        self.failures[path] = self.catalogue.failures[path] = cause
        self.save_if_due()

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self.save()

    def save(self) -> None:
        with_ids, self.catalogue.aliases = self._merged()
        self.catalogue.videos = by_id(with_ids)
        if (now := self.catalogue.model_dump()) != self._saved:
            self.catalogue.save(self.path)
        self._saved, self._saved_at = now, time.monotonic()

    def _merged(self) -> tuple[list[Entry], list[Entry]]:
        """What was known and what has been found: the entries that have an id, and the aliases."""
        found, with_ids = self._found, []
        names = {entry.name for entry in found.values()} if self.overwrite else set()
        copies = {(entry.name, entry.content) for entry in found.values()}
        had_ids = {(entry.path, entry.content) for entry in self._earlier}
        # A file that was renamed keeps its modification time, which tells it from a copy that was made of it.
        arrivals = Counter(_fingerprint(e) for e in found.values() if (e.path, e.content) not in had_ids)
        aliases = [entry for entry in self._aliases if entry.path not in found and entry.name not in names]
        for entry in self._earlier:
            if now := found.get(entry.path):
                if entry.name.endswith(f"/{now.name}"):  # it stays known under the folder above as well
                    with_ids.append(now.model_copy(update={"name": entry.name}))
            elif entry.name in names:
                aliases.append(entry.model_copy(update={"is_superseded": True}))
            elif (entry.name, entry.content) in copies:
                aliases.append(entry)
            elif arrivals[_fingerprint(entry)] and entry.is_gone():
                arrivals[_fingerprint(entry)] -= 1
                aliases.append(entry)
            else:
                with_ids.append(entry)
        return [*with_ids, *found.values()], aliases


def _fingerprint(entry: Entry) -> tuple[str, int]:
    return entry.content, entry.sources[0].stamp[1]
