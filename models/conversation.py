"""A conversation about one clip, with any model."""

from dataclasses import dataclass, field

from pipeline.data.dialogues import Turn
from pipeline.data.errors import UserError
from pipeline.data.features import Features
from pipeline.models import generation
from pipeline.models.decoding import KvCache
from pipeline.models.evidence import Evidence, find_evidence
from pipeline.models.model import DialogueModel
from pipeline.models.settings import DecodeSettings
from pipeline.models.text_style import to_reader


@dataclass
class Conversation:
    model: DialogueModel
    features: Features | None
    caption: str
    settings: DecodeSettings
    instructions: str = ""
    history: list[Turn] = field(default_factory=list)
    kv_cache: KvCache = field(default_factory=KvCache)

    def ask(self, text: str) -> str:
        """The answer, as ordinary text."""
        if not text.strip():
            raise UserError("The question is empty.")
        rows = self.features.rows if self.features else None
        question = generation.Question(rows, self.caption, self.history, text, instructions=self.instructions)
        [reply] = generation.answer(self.model, [question], self.settings, self.kv_cache)
        self.history.append(Turn(text, (reply,)))
        return to_reader(reply, self.model.card.text_style)

    def evidence(self) -> Evidence | None:
        """For the last answer. None if the model reads no feature rows."""
        if not (self.features and self.model.network.video and self.history):
            return None
        return find_evidence(self.model, self.features, self.caption, self.history)
