"""Answers from the words in a video, spoken or on screen. Each quotes the line that it rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.data.timeline import Moment, clock
from pipeline.models.conversation import Reply
from pipeline.models.retrieval import Match, TimelineIndex

_READ_WORDS = 260  # that the reader gets, so that an answer takes as long for an hour of talk as for two minutes
_QUOTED_WORDS, _QUOTED_LINES = 60, 6
_WORTH_READING = -3.0  # the log-odds of the best passage, for a question that does not ask about words


@dataclass(frozen=True)
class Fact:
    answer: str
    line: Moment
    confidence: float  # that the words tell it at all

    def reply(self) -> Reply:
        answer = self.answer[0].upper() + self.answer[1:].rstrip(".")
        opening = f"{answer}." if self.confidence >= 0.5 else f"Perhaps {self.answer.rstrip('.')}."
        return Reply(f"{opening} {quoted(self.line)}", [self.line])


def quoted(line: Moment) -> str:
    speaker = "someone says" if line.source == "speech" else "the screen reads"
    return f'At {clock(line.start_seconds)} {speaker}: "{line.text}"'


@dataclass(frozen=True)
class Words:
    index: TimelineIndex

    def spoken_fact(self, question: str, span: Moment, is_asked_for: bool) -> Fact | None:
        return self._fact(question, self.index.said(question, span), self.index.timeline.speech, is_asked_for)

    def written_fact(self, question: str, span: Moment, is_asked_for: bool) -> Fact | None:
        return self._fact(question, self.index.written(question, span), self.index.timeline.screen_text, is_asked_for)

    def mention(self, subject: str, span: Moment, is_spoken: bool) -> Moment | None:
        """The line that is most about the subject, if any is."""
        matches = (self.index.said if is_spoken else self.index.written)(subject, span)
        if not matches or matches[0].log_odds < -1:
            return None
        lines = _lines_of(matches[0].moment, self.index.timeline.speech) if is_spoken else [matches[0].moment]
        return self.index.best_line(subject, lines).moment

    def _fact(
        self, question: str, matches: Sequence[Match], lines: Sequence[Moment], is_asked_for: bool
    ) -> Fact | None:
        if not matches or (matches[0].log_odds < _WORTH_READING and not is_asked_for):
            return None
        read: dict[Moment, None] = {}  # the best passage's lines first
        for match in matches:
            read |= dict.fromkeys(_lines_of(match.moment, lines))
            if sum(len(line.text.split()) for line in read) >= _READ_WORDS:
                break
        in_order = [line.text for line in sorted(read, key=lambda line: line.start_seconds)]
        is_spoken = lines[0].source == "speech"
        text = " ".join(in_order) if is_spoken else " ".join(f'The screen shows "{line}".' for line in in_order)
        answer, confidence = self.index.encoders.reader.read(text, question)
        with_answer = [line for line in read if answer.casefold() in line.text.casefold()]
        return Fact(answer, self.index.best_line(f"{question} {answer}", with_answer or list(read)).moment, confidence)


def recital(lines: Sequence[Moment]) -> Reply:
    """All of a few lines; of many, the longest in each stretch from start to end."""
    if lines[0].source == "speech" and sum(len(line.text.split()) for line in lines) <= _QUOTED_WORDS:
        whole = Moment(lines[0].start_seconds, lines[-1].end_seconds, "speech", " ".join(line.text for line in lines))
        return Reply(quoted(whole), [whole])
    stretches = np.array_split(np.arange(len(lines)), min(len(lines), _QUOTED_LINES))
    chosen = [max((lines[place] for place in stretch), key=lambda line: len(line.text)) for stretch in stretches]
    opening = f"These are {len(chosen)} of {len(lines):,} lines. " if len(chosen) < len(lines) else ""
    return Reply(opening + " ".join(map(quoted, chosen)), chosen)


def _lines_of(passage: Moment, lines: Sequence[Moment]) -> list[Moment]:
    return [
        line
        for line in lines
        if line.start_seconds >= passage.start_seconds and line.end_seconds <= passage.end_seconds
    ]
