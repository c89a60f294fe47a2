"""Where in the tracks a subject is, and what to say where it is not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from pipeline.data.timeline import Moment, Timeline
from pipeline.models.conversation import Reply
from pipeline.models.retrieval import TimelineIndex
from pipeline.models.timeline_chat.asked import Asked, Found
from pipeline.models.timeline_chat.pictures import Pictures
from pipeline.models.timeline_chat.sounds import SURE, cannot_hear
from pipeline.models.timeline_chat.wording import joined_up, quoted, spans, sureness, whole_name
from pipeline.models.timeline_chat.words import Words

_SPEECH_GAP_SECONDS = 5


@dataclass(frozen=True)
class Finder:
    index: TimelineIndex
    pictures: Pictures
    words: Words

    @property
    def timeline(self) -> Timeline:
        return self.index.timeline

    def find(self, subject: str, asked: Asked) -> Found:
        """In the track that the question is about."""
        timeline = self.timeline.during(asked.span)
        match asked.intent.source:
            case "picture":
                return self.pictures.find(subject or asked.text, asked.span, looks=True)
            case "sound":
                heard = [it.moment for it in self.index.heard(subject, asked.span)] if subject else timeline.sounds
                moments = joined_up(heard or [])
            case source if subject:
                moments = self.words.mentions(subject, asked.span, is_spoken=source == "speech")
            case source:
                lines = timeline.speech if source == "speech" else timeline.screen_text
                moments = joined_up(lines, _SPEECH_GAP_SECONDS)
        return Found(moments, bool(moments))

    def find_anywhere(self, subject: str, span: Moment) -> Found:
        """In the track that fits best, for a subject that only marks a time. What is merely spoken of counts less."""
        seen = self.index.seen(subject, span).log_odds
        heard, said = self.index.heard(subject, span), self.index.said(subject, span)
        if max((match.log_odds for match in heard), default=-inf) > max(seen, 1):
            return Found(joined_up([match.moment for match in heard]), True)
        if (written := self.index.written(subject, span)) and written[0].log_odds > max(seen, 1):
            return Found(self.words.mentions(subject, span, is_spoken=False), True)
        if seen < 0 and said and said[0].log_odds > 1:
            return Found(self.words.mentions(subject, span, is_spoken=True), True)
        return self.pictures.find(subject, span, looks=False)

    def not_found(self, asked: Asked, nearest: Sequence[Moment] = (), as_no: bool = False) -> Reply:
        place = spans([asked.span]) if asked.is_placed else f"in {whole_name(self.timeline)}"
        match asked.intent.source:
            case "sound" | "speech" if not self.timeline.has_sound:
                text = "the video has no sound."
            case "sound" if reason := cannot_hear(self.timeline):
                return reason  # which is no "No"
            case "sound":
                text = f"I {'do not hear that' if asked.subject else 'hear no distinct sound'} {place}."
            case "speech" if self.timeline.during(asked.span).speech:
                text = f"I find nothing about that in what is said {place}."
            case "speech":
                text = f"I hear nobody speak {place}."
            case "text":
                text = f"I find no such text {place}."
            case _:
                text = f"I do not see that {place}." + (f" The closest match is {spans(nearest)}." if nearest else "")
        return Reply(
            f"No, {text}" if as_no else text[0].upper() + text[1:],
            nearest or [replace(asked.span, source=asked.intent.source)],
        )

    def in_the_other_sense(self, asked: Asked) -> Reply | None:
        """For what was not found: "Is there a piano?" does not say whether it is to be seen or heard."""
        if asked.intent.source == "picture" and (heard := self.index.heard(asked.subject or asked.text, asked.span)):
            found = Found(joined_up([match.moment for match in heard]), True)
            is_clear = max(match.log_odds for match in heard) > 1 and max(map(sureness, found.moments)) >= SURE
            return Reply(f"I do not see that, but {where(found, False)}", found.moments) if is_clear else None
        if asked.intent.source == "sound" and asked.subject and self.timeline.sounds is not None:
            found = self.pictures.presence(asked.subject, asked.span)
            if found.is_there:
                return Reply(f"I do not hear that, but the picture fits {where(found, False)}", found.moments)
        return None


def where(found: Found, is_quoted: bool) -> str:
    best, *others = found.moments
    if best.source == "sound":
        return (
            f"I {'' if max(map(sureness, found.moments)) >= SURE else 'may '}hear {best.text} {spans(found.moments)}."
        )
    if best.source == "picture":
        return f"{spans([best])}." + (f" It may also be {spans(joined_up(others))}." if others else "")
    if is_quoted:
        return quoted(best) + (f" It comes up again {spans(others)}." if others else "")
    return f"{spans(found.moments)}."
