"""A conversation with a trained run."""

from dataclasses import dataclass, field

from pipeline.data.features import Features
from pipeline.data.timeline import span_of
from pipeline.models import generation
from pipeline.models.conversation import Conversation, OnText, Reply
from pipeline.models.decoding import KvCache
from pipeline.models.evidence import Evidence, find_evidence
from pipeline.models.model import DialogueModel
from pipeline.models.row_selection import RowSelector
from pipeline.models.settings import DecodeSettings
from pipeline.models.text_style import to_reader


@dataclass
class RunConversation(Conversation):
    model: DialogueModel
    features: Features | None
    settings: DecodeSettings
    selector: RowSelector | None = None  # for a long video
    _read: Features | None = None  # for the last answer
    _kv_cache: KvCache = field(default_factory=KvCache)

    def reply(self, question: str, on_text: OnText | None) -> Reply:
        read = self.selector.rows_after(self.history, question) if self.selector else self.features
        if read is not self._read:  # the cache tells prompts apart by their tokens, which any rows have alike
            self._read, self._kv_cache = read, KvCache()
        asked = generation.Question(read.rows if read else None, self.caption, self.history, question)
        show = (lambda text: on_text(self.for_reader(text))) if on_text else None
        [text] = generation.answer(self.model, [asked], self.settings, self._kv_cache, show)
        return Reply(text, [span_of(read)] if read else [])

    def for_reader(self, answer: str) -> str:
        return to_reader(answer, self.model.card.text_style)

    def evidence(self) -> Evidence | None:
        if not (self.features and self.model.network.video and self.history):
            return None
        return find_evidence(self.model, self._read or self.features, self.caption, self.history)
