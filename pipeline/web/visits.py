"""Uploaded clips. Each belongs to the browser that sent it, and is deleted with its conversation."""

import re
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.data.errors import UserError
from pipeline.models.conversation import Conversation

COOKIE = "visitor"
MAX_VISITS = 20


@dataclass
class Visit:
    owner: str
    folder: Path
    name: str  # as the visitor's file was called
    run: str | None = None
    chat: Conversation | None = None
    turns: list[str] = field(default_factory=list)  # as HTML

    @property
    def token(self) -> str:
        return self.folder.name

    @property
    def video(self) -> Path:
        """Under its own id, where that is a plain one: a run on imported features finds the rows by it."""
        stem = Path(self.name).stem
        return self.folder / f"{stem if re.fullmatch(r'[A-Za-z0-9_-]+', stem) else 'video'}.upload"

    @property
    def preview(self) -> Path:
        return self.folder / "preview.mp4"


class Visits:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._open: dict[str, Visit] = {}  # the one that was used longest ago comes first

    def begin(self, owner: str, name: str) -> Visit:
        for token in list(self._open)[: 1 - MAX_VISITS]:
            self.end(token)
        visit = Visit(owner, self.root / secrets.token_urlsafe(), name)
        visit.folder.mkdir()
        return self._open.setdefault(visit.token, visit)

    def find(self, token: object, owner: str | None) -> Visit:
        visit = self._open.get(str(token))
        if not visit or visit.owner != owner:
            raise UserError("Drop in a video first.")
        return self._open.setdefault(visit.token, self._open.pop(visit.token))

    def end(self, token: object) -> None:
        if visit := self._open.pop(str(token), None):
            shutil.rmtree(visit.folder)
