"""Which known file a dialogue means by a video's name. docs/video-ids.md gives the rules."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from pipeline.data.catalogue import VIDEO_SUFFIXES, Catalogue, Entry, HashedFile, is_preview
from pipeline.data.errors import UserError, name_some

_Parts = tuple[str, ...]
_LEVELS_TO_SEARCH, _FOLDERS_TO_SEARCH = 3, 40


@dataclass(frozen=True)
class VideoName:
    """A path to a video, however it is spelt."""

    parts: _Parts  # the folders, then the name without its extension
    extension: str  # in lower case; empty if none is given
    is_absolute: bool

    @classmethod
    def parse(cls, text: str) -> "VideoName":
        text = normalize("NFC", text).replace("\\", "/")
        stem, dot, extension = text.rpartition(".")
        if not stem or (extension := dot + extension.lower()) not in VIDEO_SUFFIXES:
            stem, extension = text, ""
        parts = tuple(part for part in stem.split("/") if part not in ("", "."))
        return cls(parts or (text,), extension, text.startswith("/") or PureWindowsPath(text[:3]).is_absolute())

    def within(self, folder: Path) -> "VideoName":
        start = "/" if self.is_absolute else folder
        return VideoName.parse(os.path.normpath(Path(start, *self.parts)) + self.extension)


def dialogs_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / f"dialogs.{kind}" for kind in ("json", "jsonl", "csv", "tsv"))), None)


@dataclass(frozen=True)
class _File:
    entry: Entry
    path: VideoName
    has_id: bool

    def has_extension_of(self, name: VideoName) -> bool:
        return not (name.extension and self.path.extension) or name.extension == self.path.extension

    def is_former_path(self) -> bool:
        return not self.has_id and (self.entry.is_superseded or self.entry.is_gone())


class VideoFinder:
    """Looks names up for one dialogue file, in time that does not grow with the number of videos."""

    def __init__(
        self, catalogue: Catalogue, is_imported: bool, dialogue_file: Path | None, hashed: Sequence[Entry] = ()
    ) -> None:
        """`hashed` are videos outside this catalogue that need not be read again to know their content."""
        self.is_imported, self.dialogue_file = is_imported, dialogue_file
        self.home = dialogue_file.parent.resolve() if dialogue_file else None
        self.files = [
            _File(entry, VideoName.parse(entry.path[:-4] if is_imported else entry.path), has_id)  # less ".npy"
            for entries, has_id in [(catalogue.videos.values(), True), (catalogue.aliases, False)]
            for entry in entries
        ]
        self.guesses: dict[str, Path] = {}  # names with other folders than their file's, and the folder that was taken
        self._by_ending, self._videos_in = cache(self._index_by_ending), cache(_videos_in)
        self._real, self._folders_under = cache(Path.resolve), cache(self._video_folders_under)
        self._known = {entry.path: entry.sources[0] for entry in [*catalogue.entries, *hashed]}
        self._is_a_rival = cache(self._is_a_rival_collection)

    def find_all(self, names: Iterable[str]) -> dict[str, Entry | None]:
        """Each name's file, which may be one that was never extracted. A name that could mean two is refused."""
        parsed = {text: VideoName.parse(text) for text in names}
        self._asked = {name.parts[-1] for name in parsed.values()}
        levels = zip(*(name.parts[:-1] for name in parsed.values()), strict=False)
        shared = tuple(folders[0] for folders in takewhile(lambda folders: len(set(folders)) == 1, levels))
        found = {text: self._find(text, name, shared) for text, name in parsed.items()}
        claims: dict[str, str] = {}  # by path, a name that put a folder before the file
        for text, entry in found.items():
            if entry and len(parsed[text].parts) > 1:
                rival = claims.setdefault(entry.path, text)
                if {text, rival} & self.guesses.keys() and parsed[rival].parts[-2] != parsed[text].parts[-2]:
                    raise UserError(
                        f"The dialogues have both {rival} and {text}, and only {entry.path} is known.\n"
                        f"{'Import' if self.is_imported else 'Extract'} the folder above both."
                    )
        return found

    def namesakes(self, text: str) -> list[str]:
        """The known files with this name, whatever their folder and extension."""
        return [file.entry.path for file in self._by_ending(1).get(VideoName.parse(text).parts[-1:], []) if file.has_id]

    def _find(self, text: str, name: VideoName, shared: _Parts) -> Entry | None:
        entries = self._made_from_video_there(name) or self._at_that_path(name)
        if not entries and (entries := self._by_last_parts(name)):
            entries += [it for folder in self._folders_like_the_file for it in self._on_disk(name.within(folder))]
        if not entries and (entries := self._under_other_folders(name, shared)):
            self.guesses[text] = entries[0].folder
        entries = [entry for entry in entries if not is_preview(entry.path)] or entries
        if len({entry.content for entry in entries}) > 1:
            raise UserError(
                f"The video {text} could be {name_some(list(dict.fromkeys(entry.path for entry in entries)))}.\n"
                "Give its folder and extension, keep the dialogues in its folder, or "
                f"{'import' if self.is_imported else 'extract'} that with --overwrite."
            )
        if entries and self._is_of_another_collection(entries[0], name):
            raise UserError(
                f"There is no video {text} beside {self.dialogue_file}, and {entries[0].path} belongs to another "
                "collection.\nIf it is meant, give its folder too."
            )
        return min(entries, key=Entry.is_gone) if len(entries) > 1 else next(iter(entries), None)

    def _made_from_video_there(self, name: VideoName) -> list[Entry]:
        """Exported rows know their video's hash, so a video by the dialogue file decides. Its rows may be lacking."""
        if not (self.home and self._by_video):
            return []
        videos = self._on_disk(name.within(self.home)) or [
            video for folder in self._folders_under(self.home) for video in self._on_disk(name.within(folder))
        ]
        stem = name.parts[-1]
        if agreeing := [self._by_video[stem, v.content] for v in videos if (stem, v.content) in self._by_video]:
            return agreeing
        is_checkable = stem not in self._stems_without_a_hash
        return [self._by_video.get(("", video.content), video) for video in videos] if is_checkable else []

    def _at_that_path(self, name: VideoName, folder: Path | None = None) -> list[Entry]:
        """The name as a path from the dialogue file. A file that is there is meant, extracted or not."""
        if not (self.home or name.is_absolute):
            return []
        path = name.within(folder or self.home or Path("/"))
        known = self._known_at(path) or self._known_at(self._without_links(path))
        present = [file.entry for file in known if not (file.entry.is_gone() or file.entry.is_superseded)]
        present = present or ([] if self.is_imported else self._on_disk(path))
        # A video that was deleted still counts, but not the former path of one that was renamed.
        entries = present + [file.entry for file in known if file.has_id and file.entry.is_gone()]
        return (present if name.extension and present else entries) or [file.entry for file in known]

    def _known_at(self, path: VideoName) -> list[_File]:
        return [file for file in self._ending_in(path) if len(file.path.parts) == len(path.parts)]

    def _without_links(self, path: VideoName) -> VideoName:
        with suppress(OSError, RuntimeError, ValueError):  # a name need not be a path that can exist here
            return replace(path, parts=(*self._real(Path("/", *path.parts[:-1])).parts[1:], path.parts[-1]))
        return path

    def _by_last_parts(self, name: VideoName) -> list[Entry]:
        """Files whose path ends in the name. Those in the dialogue file's folder, or under it, come first."""
        files = self._ending_in(name)
        current = [file for file in files if not file.is_former_path()]
        former = [
            file
            for file in files
            if file.is_former_path() and (file.entry.is_under(self.home) or len(name.parts) > file.entry.depth)
        ]
        if near := [file for file in current if file.entry.is_under(self.home)]:
            return _best_named(
                near if any(file.entry.depth <= len(name.parts) for file in near) else near + former, name
            )
        # A video close to the dialogue file may be meant though it was never extracted.
        for top in [self.home, self.home.parent] if self.home and not self.is_imported else []:
            if any(file.entry.is_under(top) for file in current):
                break
            if there := [entry for folder in self._folders_under(top) for entry in self._at_that_path(name, folder)]:
                return there
        return _best_named(current, name) + [file.entry for file in former]

    def _under_other_folders(self, name: VideoName, shared: _Parts) -> list[Entry]:
        """Files whose id ends the name, where the folders before it have no bearing on which file is meant."""
        for depth in range(len(name.parts) - 1, 0, -1):
            before = name.parts[:-depth]
            files = [
                file
                for file in self._by_name.get(name.parts[-depth:], [])
                if file.has_extension_of(name) and self._is_stand_in(file, name, before, shared)
            ]
            if files:
                return [file.entry for file in [f for f in files if before[-1] in f.path.parts] or files]
        return []

    def _is_stand_in(self, file: _File, name: VideoName, before: _Parts, shared: _Parts) -> bool:
        """Whether the file's folder can stand for the folders `before`."""
        folder = file.entry.folder
        rivals = [] if before[-1] in folder.parts else [above / before[-1] for above in folder.parents]
        if self.is_imported:  # arrays are never in the videos' own folders
            array = Path(file.entry.path).relative_to(folder)
            return not any((place / array).is_file() for rival in rivals for place in (rival, rival / folder.name))
        has_a_rival = any(map(Path.is_dir, rivals))
        if name.is_absolute and Path("/", *before).is_dir():
            return False
        from_another_machine = name.is_absolute and before[-1] == folder.name
        renamed_with_its_dialogues = folder == self.home and shared[: len(before)] == before and not has_a_rival
        return from_another_machine or renamed_with_its_dialogues

    def _is_of_another_collection(self, entry: Entry, name: VideoName) -> bool:
        """Whether a name that gives no more than the id would leave the dialogue file's own videos for others'."""
        if not self.home or len(name.parts) > entry.depth or entry.is_under(self.home):
            return False
        return self._is_a_rival(Path(entry.path).parents[len(name.parts) - 1])

    def _is_a_rival_collection(self, folder: Path) -> bool:
        """Whether the dialogue file has videos beside it, and `folder` has its own dialogues or the same names."""
        assert self.home and self.dialogue_file
        ours, theirs = self._by_folder[str(self.home)], self._by_folder[str(folder)]
        beside = self._videos_in(self.home)
        if not (ours or (beside and self.dialogue_file.stem == "dialogs") or beside.keys() & self._asked):
            return False
        return bool(dialogs_in(folder)) or any(ours.get(stem, content) != content for stem, content in theirs.items())

    def _ending_in(self, name: VideoName) -> list[_File]:
        index = self._by_ending(len(name.parts))
        files = [file for file in index.get(name.parts, []) if file.has_extension_of(name)]
        # The id of `cat.avi.mp4` is `cat.avi`.
        return files or index.get((*name.parts[:-1], name.parts[-1] + name.extension), []) * bool(name.extension)

    def _on_disk(self, path: VideoName) -> list[Entry]:
        found = self._videos_in(Path("/", *path.parts[:-1])).get(path.parts[-1], [])
        found = [file for file in found if path.extension in ("", file.suffix.lower())]
        sources = [HashedFile.of(file, self._known.get(str(file))) for file in found]
        self._known |= {source.path: source for source in sources}
        return [Entry(content=source.sha256, sources=[source], name=path.parts[-1]) for source in sources]

    def _index_by_ending(self, length: int) -> dict[_Parts, list[_File]]:
        index = defaultdict(list)
        for file in self.files:
            index[file.path.parts[-length:]].append(file)
        return index

    @cached_property
    def _folders_like_the_file(self) -> list[Path]:
        """Such as `test/` for `test.csv`, whose videos may be meant though others of their names were extracted."""
        if not (self.home and self.dialogue_file) or self.is_imported:
            return []
        words = set(re.findall(r"[^\W_]+", self.dialogue_file.stem.lower())) - {"video", "videos", "clips"}
        near = {*self._folders_under(self.home), *self._folders_under(self.home.parent)}
        return sorted(folder for folder in near if folder.name.lower() in words)

    @cached_property
    def _by_name(self) -> dict[_Parts, list[_File]]:
        index = defaultdict(list)
        for file in self.files:
            if not file.is_former_path():
                index[file.path.parts[-file.entry.depth :]].append(file)
        return index

    @cached_property
    def _by_folder(self) -> dict[str, dict[str, str]]:
        """The contents of each folder's files, by their names without extension."""
        index: dict[str, dict[str, str]] = defaultdict(dict)
        for file in self.files:
            index[file.entry.path.rpartition("/")[0]][file.path.parts[-1]] = file.entry.content
        return index

    @cached_property
    def _by_video(self) -> dict[tuple[str, str], Entry]:
        """Exported rows by their name, or by no name, and their video's hash."""
        exported = [file for file in reversed(self.files) if file.entry.video_sha256]
        by_stem = {(file.path.parts[-1], str(file.entry.video_sha256)): file.entry for file in exported}
        return by_stem | {("", str(file.entry.video_sha256)): file.entry for file in exported if file.has_id}

    @cached_property
    def _stems_without_a_hash(self) -> set[str]:
        return {file.path.parts[-1] for file in self.files if not file.entry.video_sha256}

    def _video_folders_under(self, top: Path) -> list[Path]:
        """Those that hold videos, level by level, until there are too many to be the layout of one project."""
        folders: list[Path] = []
        level = [top]
        for _ in range(_LEVELS_TO_SEARCH):
            level = [Path(item.path) for folder in level for item in _listing(folder) if item.is_dir()]
            if len(folders) + len(level) > _FOLDERS_TO_SEARCH:
                break
            folders += level
        return [folder for folder in folders if self._videos_in(folder)]


def _best_named(files: Sequence[_File], name: VideoName) -> list[Entry]:
    """A file whose id is the name goes before one whose id only ends in it."""
    return [file.entry for file in [file for file in files if file.entry.depth <= len(name.parts)] or files]


def _videos_in(folder: Path) -> dict[str, list[Path]]:
    videos = defaultdict(list)
    for item in _listing(folder):
        if (name := VideoName.parse(item.name)).extension and item.is_file():
            videos[name.parts[-1]].append(Path(item.path))
    return videos


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError, ValueError):  # a name need not be a path that exists here, or that may be read
        return [item for item in os.scandir(folder) if not item.name.startswith(".")]
    return []
