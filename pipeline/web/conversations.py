"""The conversations under `WORK/conversations`, each in a folder with its video. Each belongs to one browser."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, RLock

from pipeline import console
from pipeline.data.errors import UserError
from pipeline.data.files import key_of, remove_partials
from pipeline.web.records import Record, TimelineRecord, Turn
from pipeline.web.wording import Activity

KEPT_DAYS = 30  # after a conversation was last opened
_NOTE_OPENING_EVERY_SECONDS = 3600
_RECORD_FILE, _TIMELINE_FILE = "conversation.json", "timeline.json"


class Interrupted(BaseException):
    """Ends work that is no longer wanted. It is no `Exception`, so that nothing on its way takes it for a failure."""


@dataclass(eq=False)
class Conversation:
    """`record` is replaced as a whole, never changed in place, so any thread may read it without the lock."""

    folder: Path
    record: Record
    # The rest holds only while the server runs.
    open_since: float | None = None  # None once its page has gone on to another conversation
    uploads_under_way: int = 0
    activity: Activity | None = None
    problem: str | None = None  # why no question can be answered until the visitor retries
    prepared_model: str | None = None  # the one that has read this video
    growing_answer: tuple[str, str] | None = None  # a turn's id, and its answer so far
    answered_at: float = 0  # on the monotonic clock
    timeline_activity: Activity | None = None
    timeline_problem: str | None = None
    is_timeline_current: bool = False
    timeline_key: str = ""  # it changes with the timeline, so that the page fetches that only then
    is_deleted: bool = False
    _lock: RLock = field(default_factory=RLock)

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def upload(self) -> Path:
        """Under its own id, where that is a plain one: a run on imported features finds the rows by it."""
        stem = Path(self.record.name).stem
        return self.folder / f"{stem if re.fullmatch(r'[A-Za-z0-9_-]{1,200}', stem) else 'video'}.upload"

    @property
    def video(self) -> Path:
        return Path(self.record.workspace_video or self.upload)

    @property
    def preview(self) -> Path:
        """Like the upload it has no video's extension, so that `--videos .` does not take in a visitor's file."""
        return self.folder / "video.preview"

    @property
    def has_file(self) -> bool:
        return bool(self.record.workspace_video) or self.upload.exists()

    @property
    def is_accepted(self) -> bool:
        return self.record.duration_seconds is not None

    @property
    def next_turn(self) -> Turn | None:
        return next((turn for turn in self.record.turns if turn.is_waiting), None)

    @contextmanager
    def changing(self) -> Iterator[Record]:
        """Yields a copy of the record, which takes its place once it is on disk."""
        with self._lock:
            yield (record := self.record.model_copy(deep=True))
            if not self.is_deleted and record != self.record:
                record.write(self.folder / _RECORD_FILE)
                self.record = record

    def mark_open(self) -> None:
        self.open_since = self.open_since or time.monotonic()
        if time.time() - self.record.opened_at > _NOTE_OPENING_EVERY_SECONDS:
            with suppress(OSError), self.changing() as record:  # on a full disk it can still be read and deleted
                record.opened_at = time.time()

    def take_file(self, finished: Path, target: Path) -> bool:
        """Move a finished file into the folder, unless it has one already or has been deleted."""
        with finished.open("rb+") as file:
            os.fsync(file.fileno())
        with self._lock:
            if is_taken := not (self.is_deleted or self.record.refusal or target.exists()):
                finished.replace(target)
            return is_taken

    def refuse(self, reason: str) -> None:
        self.upload.unlink(missing_ok=True)  # first, as a full disk may be the reason
        with self.changing() as record:
            record.refusal = reason

    def read_timeline(self) -> TimelineRecord:
        try:
            return TimelineRecord.read_or_new(self.folder / _TIMELINE_FILE)
        except UserError:  # it is made again from the tracks
            return TimelineRecord()

    def write_timeline(self, timeline: TimelineRecord) -> None:
        with self._lock:
            if not self.is_deleted:
                timeline.write(self.folder / _TIMELINE_FILE)
                self.timeline_key = key_of(timeline.model_dump(mode="json"))

    def remove_files(self) -> None:
        with self._lock:
            self.is_deleted = True
            shutil.rmtree(self.folder, ignore_errors=True)


class Conversations:
    def __init__(self, root: Path, shares_workspace: bool) -> None:
        self.root, self.shares_workspace = root, shares_workspace
        self.changed = Event()  # set when there may be new work for the models
        self._by_id: dict[str, Conversation] = {}
        self._lock = RLock()
        remove_partials(root)
        for path in root.glob(f"*/{_RECORD_FILE}"):
            remove_partials(path.parent)
            try:
                self._by_id[path.parent.name] = Conversation(path.parent, Record.read(path))
            except (UserError, OSError) as error:
                console.note(f"A conversation is left out: {error}")
        self.delete_expired()

    def all(self) -> list[Conversation]:
        """Those about the workspace's videos are hidden whenever the videos are."""
        with self._lock:
            return [it for it in self._by_id.values() if self._is_shown(it)]

    def owned_by(self, owner: str) -> list[Conversation]:
        """The newest first."""
        return sorted((it for it in self.all() if it.record.owner == owner), key=lambda it: -it.record.opened_at)

    def find(self, conversation_id: str | None, owner: str) -> Conversation | None:
        found = self._by_id.get(conversation_id or "")
        return found if found and found.record.owner == owner and self._is_shown(found) else None

    def begin(self, conversation_id: str, record: Record) -> None:
        """Nothing happens if the id is taken, as it is when a browser sends its request again."""
        folder = self.root / conversation_id
        with self._lock:
            if not (folder / _RECORD_FILE).exists():
                record.write(folder / _RECORD_FILE)
                self._by_id[conversation_id] = Conversation(folder, record)

    def delete(self, conversation: Conversation) -> None:
        with self._lock:
            self._by_id.pop(conversation.id, None)
        conversation.remove_files()
        self.changed.set()

    def delete_expired(self) -> None:
        for conversation in list(self._by_id.values()):
            if time.time() - conversation.record.opened_at > KEPT_DAYS * 24 * 3600:
                self.delete(conversation)

    def _is_shown(self, conversation: Conversation) -> bool:
        return self.shares_workspace or not conversation.record.workspace_video
