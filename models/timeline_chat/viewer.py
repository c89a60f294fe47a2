"""The vision-language model, shown the frames that a question needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from pipeline.data.dialogues import Turn
from pipeline.models import generation
from pipeline.models.conversation import OnText
from pipeline.models.decoding import KvCache
from pipeline.models.generation import Question
from pipeline.models.model import DialogueModel
from pipeline.models.settings import DecodeSettings

Times = tuple[float, ...]  # of frames, in order
_KEPT_FRAME_SETS = 16


@dataclass
class Viewer:
    load_model: Callable[[], DialogueModel]
    encode: Callable[[Times], np.ndarray]  # the frame tokens
    settings: DecodeSettings
    frame_count: int  # how many it looks at for one answer
    _kv_caches: dict[Times, KvCache] = field(default_factory=dict)  # that of the last frames

    def write(
        self, times: Times, request: str, context: str = "", history: Sequence[Turn] = (), on_text: OnText | None = None
    ) -> str:
        question = Question(self._rows(times), context, history, request)
        return generation.answer(self.load_model(), [question], self.settings, self._kv_cache(times), on_text)[0]

    def write_each(self, looks: Sequence[tuple[Times, str]], request: str) -> list[str]:
        """For each set of frames, with its context. A batch takes hardly longer to write than one answer."""
        if not looks:
            return []
        questions = [Question(self._rows(times), context, (), request) for times, context in looks]
        return generation.answer(self.load_model(), questions, self.settings)

    def choose(self, times: Times, request: str, options: Sequence[str], context: str = "") -> str:
        return generation.answer(
            self.load_model(), [Question(self._rows(times), context, (), request, options)], self.settings
        )[0]

    def yes_log_odds(self, times: Times, request: str, context: str = "") -> float:
        question = Question(self._rows(times), context, (), f"{request} Answer yes or no.")
        yes, no = generation.first_word_scores(self.load_model(), question, ("Yes", "No"), self._kv_cache(times))
        return yes - no

    @cached_property
    def _rows(self) -> Callable[[Times], np.ndarray]:
        return lru_cache(_KEPT_FRAME_SETS)(self.encode)

    def _kv_cache(self, times: Times) -> KvCache:
        """A cache tells prompts apart by their tokens, which are the same for any frames."""
        self._kv_caches = {times: self._kv_caches.get(times) or KvCache()}
        return self._kv_caches[times]
