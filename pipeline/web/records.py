"""What is stored of a conversation."""

from typing import ClassVar

from pydantic import BaseModel

from pipeline.data.files import Document
from pipeline.data.timeline import Moment


class EvidenceSpan(BaseModel):
    start_seconds: float
    end_seconds: float
    weight: float  # from 0, for a span that makes no difference to the answer, to 1


class Evidence(BaseModel):
    summary: str
    spans: list[EvidenceSpan] = []


class Turn(BaseModel):
    id: str  # chosen by the browser, so that a question that is sent twice is asked once
    question: str
    answer: str | None = None
    model: str | None = None  # the one that answered
    moments: list[Moment] = []
    evidence: Evidence | None = None
    problem: str | None = None  # why it has no answer

    @property
    def is_waiting(self) -> bool:
        return self.answer is None and self.problem is None


class Record(Document):
    damage_advice: ClassVar[str] = "Restore it, or delete its folder."

    owner: str  # the SHA-256 of the browser's cookie
    name: str  # the uploaded file's name, or the id of one of the workspace's videos
    model: str
    opened_at: float  # in seconds since 1970, to within an hour
    workspace_video: str | None = None  # its path; None for an upload
    previous: str | None = None  # the conversation to go back to if this video is refused
    duration_seconds: float | None = None  # known once the video is accepted
    refusal: str | None = None  # why it was not
    caption: str = ""
    turns: list[Turn] = []

    def turn(self, turn_id: str) -> Turn | None:
        return next((turn for turn in self.turns if turn.id == turn_id), None)


class TimelineRecord(Document):
    scenes: list[Moment] = []
    speech: list[Moment] = []
    sounds: list[Moment] | None = None  # None if nothing has listened for them
    screen_text: list[Moment] = []
    is_complete: bool = False
