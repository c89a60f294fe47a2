"""Tracks of events: sounds, and text on screen."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.data.files import DamagedFileError, Document
from pipeline.data.store import Track
from pipeline.data.timeline import Event


class _StoredEvents(Document):
    events: list[Event]


@dataclass(frozen=True)
class EventTrack(Track):
    folder: Path

    def has(self, content: str) -> bool:
        try:
            self.read(content)
        except (FileNotFoundError, DamagedFileError):
            return False
        return True

    def read(self, content: str) -> list[Event]:
        return _StoredEvents.read(self.folder / f"{content}.json").events

    def write(self, content: str, value: list[Event]) -> None:
        _StoredEvents(events=value).write(self.folder / f"{content}.json")
