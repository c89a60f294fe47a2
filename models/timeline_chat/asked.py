"""A question as it has been understood, and where in the tracks its subject is."""

from dataclasses import dataclass

from pipeline.data.timeline import Moment
from pipeline.models.conversation import OnText
from pipeline.models.questions.classifier import Intent


@dataclass(frozen=True)
class Asked:
    text: str
    intent: Intent
    span: Moment  # to which the answer keeps
    is_placed: bool  # false if that is the whole video only because the question names no place
    on_text: OnText | None = None

    @property
    def subject(self) -> str:
        return next(iter(self.intent.subjects), "")


@dataclass(frozen=True)
class Found:
    moments: list[Moment]  # the best first; if it is not there, any that come nearest
    is_there: bool

    @property
    def earliest(self) -> Moment:
        return min(self.moments, key=lambda moment: moment.start_seconds)
