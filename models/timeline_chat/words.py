"""Answers from the words in a video, spoken or on screen. Each quotes the line that it rests on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.timeline import Moment
from pipeline.models.conversation import Reply
from pipeline.models.retrieval import READING_WORDS, Match, TimelineIndex
from pipeline.models.timeline_chat.asked import Asked
from pipeline.models.timeline_chat.wording import joined_up, quoted, sureness

_READ_WORDS = 280  # that the reader gets, so that an answer takes as long for an hour of talk as for two minutes
_QUOTED_WORDS, _QUOTED_LINES, _MENTIONS = 60, 6, 8
_WORTH_READING, _MENTIONED = -3.0, -1.0  # log-odds of the best passage
# How sure the reader must be that the words tell the answer. Less will do if they are asked about, or the last hope.
_CONFIDENCE, _NAMED_CONFIDENCE = 0.75, 0.2
_CLEAR_READING = 0.9  # below this confidence of Tesseract's, the vision model reads the frame


@dataclass(frozen=True)
class Fact:
    answer: str
    line: Moment
    confidence: float  # that the words tell it at all

    def reply(self) -> Reply:
        answer = self.answer[0].upper() + self.answer[1:].rstrip(".")
        opening = f"{answer}." if self.confidence >= 0.5 else f"Perhaps {self.answer.rstrip('.')}."
        return Reply(f"{opening} {quoted(self.line)}", [self.line])


@dataclass(frozen=True)
class Words:
    index: TimelineIndex
    read_again: Callable[[Moment], Moment]  # a line on screen, by the vision model

    def answer(self, asked: Asked, is_last_hope: bool = False) -> Reply | None:
        """From what is said or written, if either tells. First the one that is named, or else fits better."""
        timeline, facts = self.index.timeline, list[Fact]()
        span = timeline.span if asked.intent.place == "same" and asked.subject else asked.span
        tracks = {
            "speech": (self.index.said(asked.text, span, READING_WORDS), timeline.speech),
            "text": (self.index.written(asked.text, span), timeline.screen_text),
        }
        fits = {source: matches[0].log_odds for source, (matches, _) in tracks.items() if matches}
        for source in sorted(fits, key=lambda source: (source != asked.intent.source, -fits[source])):
            (matches, lines), is_named = tracks[source], source == asked.intent.source
            if is_named or fits[source] > _WORTH_READING:
                fact = self._fact(asked.text, matches, lines)
                facts += [fact] * (fact.confidence >= (_NAMED_CONFIDENCE if is_named or is_last_hope else _CONFIDENCE))
                if fact.confidence >= _CONFIDENCE:
                    break
        if not facts:
            return None
        fact = max(facts, key=lambda fact: fact.confidence)
        return fact.reply() if _is_clear(fact.line) else self._quote(fact.line)

    def mentions(self, subject: str, span: Moment, is_spoken: bool) -> list[Moment]:
        """The lines that are most about the subject, if any are, in order."""
        matches = (self.index.said if is_spoken else self.index.written)(subject, span)[:_MENTIONS]
        passages = [it.moment for it in matches if it.log_odds > max(_MENTIONED, matches[0].log_odds - 1.5)]
        if is_spoken:
            speech = self.index.timeline.speech
            passages = [self.index.best_line(subject, _lines_of(passage, speech)).moment for passage in passages]
        return sorted(set(passages), key=lambda line: line.start_seconds)

    def nearest_speech(self, asked: Asked) -> Reply | None:
        lines = self.mentions(asked.subject or asked.text, asked.span, is_spoken=True)
        lines = [self.index.best_line(asked.text, lines).moment] if lines else []
        return Reply(f"I am not sure; this comes nearest. {quoted(lines[0])}", lines) if lines else None

    def nearest_text(self, asked: Asked) -> Reply | None:
        """The line on screen that fits the question; or, if it asks for none in particular, the clear ones."""
        clear = list(filter(_is_clear, self.index.timeline.during(asked.span).screen_text))
        matches = self.index.written(asked.text, asked.span)
        if matches and matches[0].log_odds > (_WORTH_READING if asked.subject else _MENTIONED):
            return self._quote(matches[0].moment)
        return recital(clear) if clear and (asked.is_placed or not asked.subject or len(clear) <= 2) else None

    def _quote(self, line: Moment) -> Reply:
        line = line if _is_clear(line) else self.read_again(line)
        return Reply(quoted(line), [line])

    def _fact(self, question: str, matches: Sequence[Match], lines: Sequence[Moment]) -> Fact:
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
        runs = joined_up(lines, gap_seconds=5)
        runs = [replace(run, text=" ".join(line.text for line in _lines_of(run, lines))) for run in runs]
        return Reply(" ".join(map(quoted, runs)), runs)
    stretches = np.array_split(np.arange(len(lines)), min(len(lines), _QUOTED_LINES))
    chosen = [max((lines[place] for place in stretch), key=lambda line: len(line.text)) for stretch in stretches]
    opening = f"These are {len(chosen)} of {len(lines):,} lines. " if len(chosen) < len(lines) else ""
    return Reply(opening + " ".join(map(quoted, chosen)), chosen)


def _is_clear(line: Moment) -> bool:
    return sureness(line) >= _CLEAR_READING


def _lines_of(passage: Moment, lines: Sequence[Moment]) -> list[Moment]:
    return [
        line
        for line in lines
        if line.start_seconds >= passage.start_seconds and line.end_seconds <= passage.end_seconds
    ]
