"""A conversation about one video, with any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pipeline.data.dialogues import MAX_TEXT_CHARACTERS, Turn
from pipeline.data.errors import UserError
from pipeline.data.timeline import Moment

if TYPE_CHECKING:
    from pipeline.models.evidence import Evidence

OnText = Callable[[str], object]  # gets the answer so far, each time that it grows


@dataclass(frozen=True)
class Reply:
    text: str
    moments: Sequence[Moment] = ()  # that it rests on; a follow-up goes on from the first


@dataclass(frozen=True, slots=True)
class PlacedTurn(Turn):
    moments: tuple[Moment, ...] = ()


@dataclass(kw_only=True)
class Conversation(ABC):
    caption: str = ""
    history: list[Turn] = field(default_factory=list)

    def ask(self, text: str, on_text: OnText | None = None) -> str:
        """The answer, as ordinary text."""
        if not text.strip():
            raise UserError("The question is empty.")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise UserError(f"The question is over the limit of {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
        reply = self.reply(text, on_text)
        self.add_turn(text, reply.text, reply.moments)
        return self.for_reader(reply.text)

    def add_turn(self, question: str, answer: str, moments: Sequence[Moment] = ()) -> None:
        """As if it had just been asked and answered."""
        self.history.append(PlacedTurn(question, (answer,), moments=tuple(moments)))

    @property
    def moments(self) -> list[Moment]:
        """Those that the last answer rests on."""
        return list(getattr(self.history[-1], "moments", ())) if self.history else []

    @abstractmethod
    def reply(self, question: str, on_text: OnText | None) -> Reply:
        """Without adding it to the history."""

    def for_reader(self, answer: str) -> str:
        return answer

    def evidence(self) -> "Evidence | None":
        """For the last answer. None if the model reads no feature rows."""
        return None
