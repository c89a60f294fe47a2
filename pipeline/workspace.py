"""The work folder: where things are kept, and what it remembers between commands."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from data.catalogue import Catalogue, HashedFile
from data.errors import UserError, name_some
from data.features import FeatureSet
from data.files import Document
from data.store import FeatureStore

DEFAULT_FOLDER = Path("work")


class Memory(Document):
    feature_set: str | None = None
    videos: str | None = None
    videos_with_dialogs: str | None = None  # the last folder that had a dialogue file
    weights_folders: dict[str, str] = {}  # by the name of the feature set
    weight_files: dict[str, HashedFile] = {}  # by path, so that they are hashed once
    run: str | None = None
    vision_model: str | None = None
    speech_model: str | None = None


def folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise UserError(f"{name} cannot be used as a name. Use letters, digits, dots and hyphens.")
    return name


def _dialogs_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / f"dialogs.{kind}" for kind in ("json", "jsonl", "csv", "tsv"))), None)


@contextmanager
def exclusive(folder: Path, activity: str) -> Iterator[None]:
    """Hold the folder's lock. The system frees it when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another command is {activity} in {folder}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def features(self) -> Path:
        return self.root / "features"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def memory(self) -> Memory:
        return Memory.read_or_new(self.root / "workspace.json")

    def remember(self, **changes: object) -> None:
        if self.memory.model_copy(update=changes) != self.memory:
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / ".lock"):
                self.memory.model_copy(update=changes).write(self.root / "workspace.json")

    def command(self, *words: object) -> str:
        """A command line for this workspace, ready to paste."""
        work = [] if self.root == DEFAULT_FOLDER else ["--work", self.root]
        return shlex.join(map(str, ["pipeline", *words, *work]))

    def run_folder(self, name: str) -> Path:
        return self.runs / folder_name(name)

    def catalogue_path(self, feature_set: FeatureSet | None = None) -> Path:
        """Extracted sets share the list of video files; an imported set has a list of its own."""
        name = f"videos-{feature_set.key}" if feature_set and feature_set.imported else "videos"
        return self.features / f"{name}.json"

    def catalogue(self, feature_set: FeatureSet | None = None) -> Catalogue:
        return Catalogue.read_or_new(self.catalogue_path(feature_set))

    def feature_sets(self) -> dict[str, FeatureSet]:
        return {store.feature_set.key: store.feature_set for store in FeatureStore.all_under(self.features)}

    def store(self, feature_set: FeatureSet) -> FeatureStore:
        return FeatureStore(self.features, feature_set)

    def feature_set(self, name: str | None = None) -> FeatureSet:
        """The set with this key or name; by default, the last one that was extracted or imported."""
        sets = self.feature_sets()
        if not sets:
            extract = self.command("extract", "--videos", "DIR")
            raise UserError(f"There are no features in {self.root} yet. Run `{extract}` first.")
        last = self.memory.feature_set
        matches = [key for key in sets if name in (None, key, sets[key].name)]
        if last in matches or len(matches) == 1:
            return sets[last if last and last in matches else matches[0]]
        raise UserError(f"Choose a feature set with --features; {self.root} has {name_some(sets, 10)}.")

    def contents(self, feature_set: FeatureSet, names: Iterable[str]) -> dict[str, str]:
        """The store's key for each video that dialogues name. All must have current features."""
        catalogue, store = self.catalogue(feature_set), self.store(feature_set)
        contents, missing = {}, []
        folders: dict[str, str] = {}  # by id, the folder that dialogues put before it
        for name in dict.fromkeys(names):
            found = catalogue.find(name) or ""
            entry = catalogue.videos.get(found)
            if entry and not store.missing_streams(entry.content) and not entry.is_stale():
                contents[name] = entry.content
                if (folder := PureWindowsPath(name).parent.name) and folders.setdefault(found, folder) != folder:
                    raise UserError(
                        f"The dialogues have a video {found} in {folders[found]} and another in {folder}, and only "
                        f"{entry.path} is known.\nExtract the folder above both."
                    )
            elif entry and entry.path in catalogue.failures:
                raise UserError(
                    f"{entry.path} failed: {catalogue.failures[entry.path]}.\nReplace it, or remove its dialogues."
                )
            else:
                missing.append(name)
        if missing:
            raise UserError(
                f"No current {feature_set.key} features for {name_some(missing)}.\n"
                f"Run `{self.command_to_make(feature_set, 'DIR')}` on them, or correct the ids."
            )
        return contents

    def remember_videos(self, folder: Path) -> None:
        self.remember(videos=str(folder), **({"videos_with_dialogs": str(folder)} if _dialogs_in(folder) else {}))

    def default_dialogs(self) -> Path | None:
        folders = filter(None, [self.memory.videos, self.memory.videos_with_dialogs])
        return next(filter(None, (_dialogs_in(Path(folder)) for folder in folders)), None)

    def train_command(self) -> str:
        return self.command("train", *([] if self.default_dialogs() else ["--dialogs", "FILE"]))

    def command_to_make(self, feature_set: FeatureSet, videos: object) -> str:
        if feature_set.imported:
            return self.command("import", *(word for s in feature_set.streams for word in (f"--{s}", "DIR")))
        return self.command("extract", "--videos", videos, "--features", feature_set.key)
