"""The model's input: video rows, caption, history, question and answer as one sequence.

Training, `generate` and `chat` all go through `SequenceBuilder.prompt`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache

from transformers import PreTrainedTokenizerBase

from pipeline.data.answers import CUT_OFF
from pipeline.data.dialogues import MAX_TEXT_CHARACTERS, Turn
from pipeline.data.errors import UserError
from pipeline.models.settings import MAX_ANSWER_TOKENS, Task
from pipeline.models.text_style import TextStyle, to_model


class Segment(IntEnum):
    VIDEO = 0
    CAPTION = 1
    USER1 = 2  # asks
    USER2 = 3  # answers


# Words are the tokeniser's ids. Markers and rows count down from -1, so no text can spell one.
FIRST_ROW = -1 - len(Segment)


def marker(segment: Segment) -> int:
    return -1 - segment


@dataclass
class Example:
    """A causal sequence whose positions are 0, 1, 2, and so on."""

    tokens: list[int] = field(default_factory=list)
    segments: list[int] = field(default_factory=list)
    task: Task = "rlm"
    targets: dict[int, int] = field(default_factory=dict)  # position -> the word or row that comes next
    counts_once: bool = False  # the loss takes the mean over its targets, and not their sum

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, segment: Segment, tokens: Sequence[int] = ()) -> None:
        self.tokens += [marker(segment), *tokens]
        self.segments += [segment] * (1 + len(tokens))

    def add_video(self, row_count: int) -> None:
        if row_count:
            self.add(Segment.VIDEO, range(FIRST_ROW, FIRST_ROW - row_count, -1))


class SequenceBuilder:
    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        context: int,
        style: TextStyle,
        opening: Sequence[int] = (),
        question_marks: bool = True,
    ) -> None:
        self.opening = opening
        self.tokenizer = tokenizer
        self.context = context
        self.style, self.question_marks = style, question_marks
        self.eos: int = tokenizer.eos_token_id
        self.answer_room = min(MAX_ANSWER_TOKENS, context // 8)
        self.encode = lru_cache(maxsize=256)(self._encode)  # a dialogue's examples repeat its texts

    def prompt(self, row_count: int, caption: str, history: Sequence[Turn], question: str) -> Example:
        """All that precedes an answer. To fit, the oldest turns go first, then the caption's end."""
        example = self._start()
        example.add_video(row_count)
        asked = self.words(self.as_asked(question))
        room = self.context - self.answer_room - len(example) - 2
        if len(asked) > room:
            raise question_too_long(question, len(asked), room)
        self._add_text(example, caption, history, room - len(asked))
        example.add(Segment.USER1, asked)
        example.add(Segment.USER2)
        return example

    def response(self, row_count: int, caption: str, history: Sequence[Turn], turn: Turn) -> Example:
        return self._teach(self.prompt(row_count, caption, history, turn.question), "rlm", turn.answer)

    def caption_prompt(self, row_count: int) -> Example:
        example = self._start()
        example.add_video(row_count)
        example.add(Segment.CAPTION)
        return example

    def captioning(self, row_count: int, caption: str) -> Example:
        return self._teach(self.caption_prompt(row_count), "clm", caption)

    def video_modelling(self, row_count: int, caption: str, turns: Sequence[Turn]) -> Example:
        """Equation 4. The text comes first, so it sees no video and cannot pass later rows back."""
        example = self._start("vasm")
        example.counts_once = True
        self._add_text(example, caption, turns, self.context - len(example) - row_count - 1)
        example.add_video(row_count)
        example.targets = {p: example.tokens[p + 1] for p in range(len(example) - row_count, len(example) - 1)}
        return example

    def reply(self, tokens: Sequence[int], is_cut_off: bool) -> str:
        text = str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))
        return text.strip() + CUT_OFF * is_cut_off

    def words(self, text: str) -> tuple[int, ...]:
        return self.encode(f" {styled}") if (styled := self.styled(text)) else ()

    def styled(self, text: str) -> str:
        if len(text) > 2 * MAX_TEXT_CHARACTERS + 1:  # a caption and a summary
            raise UserError(f'The text "{text[:40]}..." is over the limit of {MAX_TEXT_CHARACTERS:,} characters.')
        return to_model(text, self.style)

    def as_asked(self, question: str) -> str:
        return question if self.question_marks else question.rstrip("? ")

    def _encode(self, text: str) -> tuple[int, ...]:
        # With its special tokens split, a typed "<|endoftext|>" or "<image>" stays text.
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False))

    def _start(self, task: Task = "rlm") -> Example:
        return Example(list(self.opening), [Segment.CAPTION] * len(self.opening), task)

    def _add_text(self, example: Example, caption: str, history: Sequence[Turn], room: int) -> None:
        if described := self.words(caption)[: max(0, room - 2)]:
            example.add(Segment.CAPTION, (*described, self.eos))
            room -= len(described) + 2
        kept: list[tuple[tuple[int, ...], tuple[int, ...]]] = []
        for turn in reversed(history):
            asked, answered = self.words(self.as_asked(turn.question)), self.words(turn.answer)
            room -= len(asked) + len(answered) + 2
            if room < 0:
                break
            kept.append((asked, answered))
        for asked, answered in reversed(kept):
            example.add(Segment.USER1, asked)
            example.add(Segment.USER2, answered)

    def _teach(self, example: Example, task: Task, text: str) -> Example:
        """Continue the open segment with `text` and `[eos]`. The last target is not an input."""
        targets = (*self.words(text), self.eos)[: self.context - len(example) + 1]
        example.task = task
        example.targets = dict(enumerate(targets, start=len(example) - 1))
        example.tokens += targets[:-1]
        example.segments += example.segments[-1:] * (len(targets) - 1)
        return example


def question_too_long(question: str, tokens: int, room: int, advice: str = "Shorten it.") -> UserError:
    return UserError(
        f'The question "{question[:40]}..." has {tokens} tokens, and the model has room for {max(room, 0)}. {advice}'
    )


def recent(turns: Sequence[Turn], count: int) -> Sequence[Turn]:
    return turns[max(0, len(turns) - count) :]
