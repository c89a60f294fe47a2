"""The work folder: where things are kept, and what it remembers between commands."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from filelock import FileLock, Timeout

from pipeline.data.catalogue import Catalogue, HashedFile
from pipeline.data.errors import UserError, name_some
from pipeline.data.features import FeatureSet
from pipeline.data.files import Document, abandoned_partials, remove_partials, write_json
from pipeline.data.relocation import Move, guess_former_location
from pipeline.data.store import FeatureStore
from pipeline.data.video_names import dialogs_in

DEFAULT_FOLDER = Path("work")
_FOLDER_KEYS = ("videos", "videos_with_dialogs")
_RUN_FILE_KEYS = ("dialogs", "valid")


class Memory(Document):
    damage_advice: ClassVar[str] = "It holds only the last choices: delete it, then run the command again."

    location: str | None = None  # where the workspace was when its paths were stored
    feature_set: str | None = None
    videos: str | None = None
    videos_with_dialogs: str | None = None  # the last folder that had a dialogue file
    weights_folders: dict[str, str] = {}  # by the name of the feature set
    float32_sets: list[str] = []  # the keys of those that were last extracted with `--precision float32`
    weight_files: dict[str, HashedFile] = {}  # by path, so that they are hashed once
    run: str | None = None
    vision_model: str | None = None
    speech_model: str | None = None
    language: str | None = None  # of the last transcripts, for `status` and `export`
    sound_model_failed_at: float = 0  # when its download last did, in seconds since 1970


def folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise UserError(f"{name} cannot be used as a name. Use letters, digits, dots and hyphens.")
    return name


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
    # In a dry run, which writes nothing: what would have been downloaded, with its bytes if they are known.
    skipped_downloads: dict[str, int | None] | None = None

    @property
    def features(self) -> Path:
        return self.root / "features"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def answers(self) -> Path:
        return self.root / "answers"

    @property
    def demo(self) -> Path:
        return self.root / "demo"

    @property
    def memory(self) -> Memory:
        memory = self._stored_memory()
        if move := self._move():
            now = {key: str(move.folder(Path(path))) for key in _FOLDER_KEYS if (path := getattr(memory, key))}
            weights = {name: str(move.folder(Path(path))) for name, path in memory.weights_folders.items()}
            return memory.model_copy(update=now | {"weights_folders": weights})
        return memory

    def remember(self, **changes: object) -> None:
        """Also brings every stored path up to date, if the workspace has moved."""
        changes["location"] = str(self.root.resolve())
        if self.skipped_downloads is None and self.memory.model_copy(update=changes) != self._stored_memory():
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / ".lock"):
                if move := self._move():
                    self._rewrite_paths(move)
                self.memory.model_copy(update=changes).write(self.root / "workspace.json")

    def remove_partials(self) -> None:
        """From the folders that all stages share."""
        remove_partials(self.answers, is_shared=True)
        if any(abandoned_partials(self.root)):
            with suppress(OSError), FileLock(self.root / ".lock"):  # which a writer holds, on whatever machine
                remove_partials(self.root)

    def follow_move(self) -> None:
        """To be called before a path is stored, so that all are as seen from one place."""
        if self._move():
            self.remember()

    def _stored_memory(self) -> Memory:
        return Memory.read_or_new(self.root / "workspace.json")

    def _move(self) -> Move | None:
        old, new = Path(self._stored_memory().location or self._guessed_location), self.root.resolve()
        return Move(old, new) if old != new else None

    @cached_property
    def _guessed_location(self) -> Path:
        catalogues = map(Catalogue.load, self.features.glob("videos*.json"))
        guesses = (guess_former_location(self.root.resolve(), catalogue) for catalogue in catalogues)
        return next((guess for guess in guesses if guess != self.root.resolve()), self.root.resolve())

    def _rewrite_paths(self, move: Move) -> None:
        for path in self.features.glob("videos*.json"):
            move.apply_to(catalogue := Catalogue.load(path))
            catalogue.save(path)
        for path in self.runs.glob("*/run.json"):
            with suppress(ValueError):  # a damaged record is reported when it is needed
                remove_partials(path.parent)
                record = json.loads(path.read_bytes())
                write_json(path, record | {key: move.file(record[key]) for key in _RUN_FILE_KEYS if record.get(key)})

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
        catalogue = Catalogue.load(self.catalogue_path(feature_set))
        if move := self._move():
            move.apply_to(catalogue)
        return catalogue

    def feature_sets(self) -> dict[str, FeatureSet]:
        return {known.key: known for known in FeatureStore.sets_under(self.features)}

    def feature_set_in_use(self) -> FeatureSet | None:
        return self.feature_sets().get(self.memory.feature_set or "")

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

    def remember_videos(self, folder: Path) -> None:
        # The demo's dialogues are about nobody else's videos, so they must not outlast the next extraction.
        has_dialogs = dialogs_in(folder) and not self.is_in_demo(folder)
        self.remember(videos=str(folder), **({"videos_with_dialogs": str(folder)} if has_dialogs else {}))

    def default_dialogs(self) -> Path | None:
        folders = filter(None, [self.memory.videos, self.memory.videos_with_dialogs])
        return next(filter(None, (dialogs_in(Path(folder)) for folder in folders)), None)

    def is_in_demo(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.demo.resolve())

    def train_command(self) -> str:
        return self.command("train", *([] if self.default_dialogs() else ["--dialogs", "FILE"]))

    def command_to_make(self, feature_set: FeatureSet, videos: object) -> str:
        if feature_set.imported:
            return self.command("import", *(word for s in feature_set.streams for word in (f"--{s}", "DIR")))
        return self.command("extract", "--videos", videos, "--features", feature_set.key)
