"""From a video's rows and some text to answers: in batches, or as a conversation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from data.dialogues import Turn
from data.errors import UserError
from data.features import Features
from models.decoding import PromptMemory, decode
from models.evidence import Evidence, find_evidence
from models.model import DialogueModel
from models.packing import group_by_size, merge
from models.sequence import Example, recent
from models.settings import MAX_ANSWER_TOKENS, DecodeSettings
from models.text_style import to_reader

_BATCH_POSITIONS = 6144  # of prompts and their hypotheses together


@dataclass(frozen=True)
class Question:
    rows: np.ndarray | None  # [T, D]; None for a text-only model
    caption: str
    history: Sequence[Turn]
    text: str


def answer(
    model: DialogueModel, questions: Sequence[Question], settings: DecodeSettings, memory: PromptMemory | None = None
) -> list[str]:
    """The answers, in the style of the training text."""
    prompts, videos = [], []
    for question in questions:
        rows = None if question.rows is None else model.fitted_rows(question.rows)
        history = recent(question.history, model.card.settings.history)
        prompts.append(model.builder.prompt(0 if rows is None else len(rows), question.caption, history, question.text))
        videos.append(rows)
    return _continue(model, prompts, videos, settings, memory)


def write_captions(model: DialogueModel, videos: Sequence[np.ndarray]) -> list[str]:
    if "clm" not in model.card.settings.tasks:
        raise UserError("This model has not learnt to write captions. Train one with --tasks rlm,clm.")
    fitted = [model.fitted_rows(rows) for rows in videos]
    prompts = [model.builder.caption_prompt(len(rows)) for rows in fitted]
    return _continue(model, prompts, fitted, DecodeSettings(max_tokens=MAX_ANSWER_TOKENS))


def _continue(
    model: DialogueModel,
    prompts: Sequence[Example],
    videos: Sequence[np.ndarray | None],
    settings: DecodeSettings,
    memory: PromptMemory | None = None,
) -> list[str]:
    settings = settings.model_copy(update={"max_tokens": min(settings.max_tokens, model.builder.answer_room)})
    trees = [merge([prompt], rows)[0] for prompt, rows in zip(prompts, videos, strict=True)]
    growth = settings.max_tokens * (settings.beams if settings.method == "beam" else 1)
    texts = [""] * len(trees)
    for group in group_by_size([len(tree) + growth for tree in trees], _BATCH_POSITIONS):
        written = decode(model.network, [trees[index] for index in group], model.builder.eos, settings, memory)
        for index, tokens in zip(group, written, strict=True):
            texts[index] = model.builder.text(tokens)
    return texts


@dataclass
class Conversation:
    model: DialogueModel
    features: Features | None
    caption: str
    settings: DecodeSettings
    history: list[Turn] = field(default_factory=list)
    memory: PromptMemory = field(default_factory=PromptMemory)

    def ask(self, text: str) -> str:
        """The answer, as ordinary text."""
        question = Question(self.features.rows if self.features else None, self.caption, self.history, text)
        [reply] = answer(self.model, [question], self.settings, self.memory)
        self.history.append(Turn(text, (reply,)))
        return to_reader(reply, self.model.card.text_style)

    def evidence(self) -> Evidence | None:
        if not (self.features and self.history):
            return None
        return find_evidence(self.model, self.features, self.caption, self.history)
