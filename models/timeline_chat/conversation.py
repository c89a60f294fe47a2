"""From a question's intent to the track that answers it. Where no track tells, the answer says so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.data.timeline import Moment, Timeline, clock
from pipeline.models.conversation import Conversation, OnText, PlacedTurn, Reply
from pipeline.models.questions.classifier import QuestionClassifier
from pipeline.models.questions.negation import negation_in, positive_form
from pipeline.models.retrieval import TimelineIndex
from pipeline.models.timeline_chat.asked import Asked, Found
from pipeline.models.timeline_chat.finding import Finder, where
from pipeline.models.timeline_chat.pictures import Pictures
from pipeline.models.timeline_chat.places import beside, named_span, scenes_around
from pipeline.models.timeline_chat.sounds import cannot_hear, what_is_heard
from pipeline.models.timeline_chat.viewer import Viewer
from pipeline.models.timeline_chat.wording import amount, joined_up, quoted, spans, whole_name
from pipeline.models.timeline_chat.words import Words, recital

_FOLLOW_UP_TURNS = 2  # that the vision model is given; with more, it repeats them
_HELP = "Ask me about the video: what happens and when, whether something is in it, or what is said, heard or written."


@dataclass
class TimelineConversation(Conversation):
    index: TimelineIndex
    classifier: QuestionClassifier
    viewer: Viewer

    @property
    def timeline(self) -> Timeline:
        return self.index.timeline

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.index, self.viewer)

    @cached_property
    def words(self) -> Words:
        return Words(self.index, self.pictures.read)

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.index, self.pictures, self.words)

    def reply(self, question: str, on_text: OnText | None) -> Reply:
        if not (asked := self._understood(question, on_text)):
            return Reply(f"That time is outside {self._whole}, which runs {spans([self.timeline.span])}.")
        if asked.intent.place == "during" and asked.subject and asked.intent.form in ("describe", "detail"):
            if not (found := self.finder.find_anywhere(asked.subject, asked.span)).is_there:
                return self._no_such_time(asked)
            span = Moment(found.moments[0].start_seconds, found.moments[0].end_seconds).within(asked.span)
            asked = replace(asked, intent=replace(asked.intent, subjects=[]), span=span, is_placed=True)
        is_yes_or_no = asked.intent.form in ("occurs", "check", "precedes", "follows")
        # In a question about words, the negation may be among them.
        if is_yes_or_no and asked.intent.source in ("picture", "sound") and negation_in(question):
            if not (positive := positive_form(question)):
                return Reply("I cannot tell what is lacking or not so. Ask whether something is there, or is so.")
            told = self.reply(positive, None)
            return replace(told, text=f'I take that as "{positive}" {told.text}')
        match asked.intent.form:
            case "small talk":
                return Reply(_HELP)
            case "length":
                length = amount(self.timeline.duration_seconds)
                return Reply(f"{self._whole.capitalize()} is {length} long.", [self.timeline.span])
            case "when" | "duration":
                return self._when(asked)
            case "order" | "precedes" | "follows" if len(asked.intent.subjects) == 2:
                return self._order(asked)
            case "after" | "before":
                return self._beside(asked)
            case "occurs" | "check" | "precedes" | "follows":
                return self._whether(asked)
        return self._tell(asked)

    def choose(self, question: str, options: Sequence[str]) -> str:
        """The likeliest option, from the frames, words and sounds that bear on the question."""
        asked = self._understood(question, None)
        subject, span = (asked.subject, asked.span) if asked else ("", self.timeline.span)
        moment, times = self.pictures.frames_for(subject, span)
        notes = [quoted(match.moment) for match in self.index.said(" ".join([question, *options]), span)[:3]]
        if asked and asked.intent.source == "sound" and self.timeline.sounds:
            notes.append(what_is_heard(self.timeline.during(span)).text)
        return self.viewer.choose(times, question, options, self.pictures.context(moment, self.caption, *notes))

    @property
    def place(self) -> Moment | None:
        """An answer about the whole video, such as that something is nowhere in it, leaves it where it was."""
        places = [turn.moments[0] for turn in self.history if isinstance(turn, PlacedTurn) and turn.moments]
        parts = [place for place in places if place.seconds < self.timeline.duration_seconds]
        return next(reversed(parts or places), None)

    @property
    def _whole(self) -> str:
        return whole_name(self.timeline)

    def _understood(self, question: str, on_text: OnText | None) -> Asked | None:
        """None if it names a time that the video does not have."""
        intent, whole = self.classifier.intent(question), self.timeline.span
        span = named_span(intent, self.timeline, self.place)
        if span and not span.overlaps(whole):
            return None
        return Asked(question, intent, (span or whole).within(whole), span is not None, on_text)

    def _no_such_time(self, asked: Asked) -> Reply:
        """Unless it asks for a fact, as "What must we do before we leave?" may."""
        nowhere = Reply(f'I do not find "{asked.subject}" in {self._whole}.', [self.timeline.span])
        return self.words.answer(asked) or nowhere

    def _when(self, asked: Asked) -> Reply:
        source = asked.intent.source
        if source == "picture" and asked.is_placed and not asked.subject:
            found = Found([asked.span], True)
        elif source == "picture" and not self.pictures.is_plain_to_see(asked.subject or asked.text, asked.span):
            if told := self.words.answer(asked):  # as for "When does the shop open?"
                return told
            found = self.finder.find(asked.subject, asked)
        else:
            found = self.finder.find(asked.subject, asked)
        if not found.is_there:
            told = self.words.answer(asked) if source in ("speech", "text") else self.finder.in_the_other_sense(asked)
            return told or self.finder.not_found(asked, found.moments)
        if asked.intent.form == "duration" and not (source in ("speech", "text") and asked.subject):
            moments = joined_up(found.moments)
            return Reply(f"About {amount(sum(moment.seconds for moment in moments))}, {spans(moments)}.", moments)
        text = where(found, is_quoted=bool(asked.subject))
        return Reply(text[0].upper() + text[1:], found.moments)

    def _whether(self, asked: Asked) -> Reply:
        source = asked.intent.source
        if source == "picture" and not (asked.intent.form == "occurs" and asked.subject):
            return self.pictures.check(asked.text, asked.subject, self._scope(asked), self.caption)
        if asked.intent.form != "occurs":
            return self._evidence_on(asked)
        if asked.intent.place == "same":  # something new is looked for everywhere
            asked = replace(asked, span=self.timeline.span, is_placed=False)
        if source == "picture":
            found = self.pictures.presence(asked.subject, asked.span)
        else:
            found = self.finder.find(asked.subject, asked)
        if not found.is_there:
            if source == "picture" and self._caption_tells_of(asked.subject):
                return self.pictures.check(asked.text, asked.subject, asked.span, self.caption)
            return self.finder.in_the_other_sense(asked) or self.finder.not_found(asked, as_no=True)
        if source == "sound" and not asked.subject:
            heard = what_is_heard(self.timeline.during(asked.span))
            return replace(heard, text=f"Yes. {heard.text}" if heard.text.startswith("I hear") else heard.text)
        text = where(found, is_quoted=bool(asked.subject))
        opening = "Perhaps." if text.startswith("I may") else "Yes." if text[0].isupper() else "Yes,"
        return Reply(f"{opening} {text}", found.moments)

    def _caption_tells_of(self, subject: str) -> bool:
        caption = replace(self.timeline.span, source="caption", text=self.caption)
        return bool(self.caption) and self.index.best_line(subject, [caption]).log_odds > 0

    def _evidence_on(self, asked: Asked) -> Reply:
        """For a claim about sounds or words. That the track has something on the matter is no "Yes"."""
        if asked.intent.source == "sound":
            timeline = self.timeline.during(asked.span)
            return cannot_hear(timeline) or what_is_heard(timeline)
        if not asked.subject and self.finder.find("", asked).is_there:
            return Reply("I cannot tell: I know only the words, and when they come.", [asked.span])
        nearest = self.words.nearest_speech if asked.intent.source == "speech" else self.words.nearest_text
        return nearest(asked) or self.finder.not_found(asked)

    def _order(self, asked: Asked) -> Reply:
        found = [(self.finder.find_anywhere(subject, asked.span), subject) for subject in asked.intent.subjects]
        found.sort(key=lambda pair: pair[0].earliest.middle_seconds)
        (first, earlier), (second, later) = ((it.earliest, subject) for it, subject in found)
        doubt = "".join(f' I am not sure that "{subject}" is there at all.' for it, subject in found if not it.is_there)
        if first.within(second).seconds >= 0.9 * max(first.seconds, second.seconds):
            return Reply(f"I cannot tell them apart in time: both fit best {spans([first])}.{doubt}", [first])
        text = f'First comes "{earlier}", {spans([first])}, and then "{later}", {spans([second])}.{doubt}'
        if asked.intent.form != "order":
            text = f"{'Yes' if (earlier == asked.subject) == (asked.intent.form == 'precedes') else 'No'}. {text}"
        return Reply(text, [first, second])

    def _beside(self, asked: Asked) -> Reply:
        is_after, whole = asked.intent.form == "after", self.timeline.span
        if asked.subject:
            asked = replace(asked, span=whole, is_placed=False)
            if not (found := self.finder.find_anywhere(asked.subject, whole)).is_there:
                return self._no_such_time(asked)
            anchor = found.moments[0]
        elif asked.intent.seconds:
            anchor = Moment(asked.intent.seconds[0], asked.intent.seconds[0])
        elif place := self.place:
            anchor = place
        elif self.history and self.history[-1].answers:  # turns from a file, which do not say where they are
            anchor = self.index.seen(self.history[-1].answer, whole).moment
        else:
            return self.pictures.describe(whole, self.caption, asked.on_text)
        if not (span := beside(anchor, self.timeline, is_after)):
            edge = f"ends, at {clock(whole.end_seconds)}" if is_after else f"begins, at {clock(whole.start_seconds)}"
            return Reply(f"That is where {self._whole} {edge}.", [anchor])
        rest = Moment(anchor.end_seconds, whole.end_seconds) if is_after else Moment(0, anchor.start_seconds)
        if asked.intent.source == "sound":
            timeline = self.timeline.during(span if self.timeline.during(span).sounds else rest)
            return cannot_hear(timeline) or what_is_heard(timeline)
        lines = self.timeline.during(rest if asked.intent.source == "speech" else span).speech
        if lines and "speech" in (asked.intent.source, anchor.source):
            return recital(lines[:3] if is_after else lines[-3:])
        if asked.intent.source == "speech":
            return self.finder.not_found(replace(asked, span=rest.within(whole), is_placed=True))
        on_text, opening = asked.on_text, f"{span.describe()}: "
        told = self.pictures.describe(span, self.caption, (lambda text: on_text(opening + text)) if on_text else None)
        return replace(told, text=opening + told.text)

    def _tell(self, asked: Asked) -> Reply:
        source, timeline = asked.intent.source, self.timeline.during(asked.span)
        is_general = asked.intent.form == "describe" and not asked.subject
        if source == "sound":
            return cannot_hear(timeline) or what_is_heard(timeline)
        if source == "picture" and is_general:
            return self.pictures.describe(asked.span, self.caption, asked.on_text)
        if source == "speech" and is_general and timeline.speech:
            return recital(timeline.speech)
        if told := self.words.answer(asked):
            return told
        if source == "speech":
            return self.words.nearest_speech(asked) or self.finder.not_found(asked)
        if source == "text":
            return self.words.nearest_text(asked) or self.pictures.look_for_text(asked) or self.finder.not_found(asked)
        history = self.history[-_FOLLOW_UP_TURNS:] if asked.intent.place == "same" else ()
        return (
            self.pictures.tell(replace(asked, span=self._scope(asked)), self.caption, history)
            or self.words.answer(asked, is_last_hope=True)
            or (self.pictures.describe(asked.span, self.caption, asked.on_text) if asked.intent.seconds else None)
            or Reply(f'I cannot tell: I find nothing about "{asked.subject}".', [asked.span])
        )

    def _scope(self, asked: Asked) -> Moment:
        """A follow-up may be about anything in the scenes that the last answer was in."""
        return scenes_around(asked.span, self.timeline) if asked.intent.place == "same" else asked.span
