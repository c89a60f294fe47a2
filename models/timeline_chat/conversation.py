"""From a question's intent to the track that answers it. Where no track tells, the answer says so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.data.timeline import Moment, Timeline, clock
from pipeline.models.conversation import Conversation, OnText, Reply
from pipeline.models.questions.classifier import QuestionClassifier
from pipeline.models.retrieval import TimelineIndex
from pipeline.models.timeline_chat.asked import Asked, Found
from pipeline.models.timeline_chat.pictures import Pictures
from pipeline.models.timeline_chat.places import beside, named_span, scenes_around
from pipeline.models.timeline_chat.sounds import cannot_hear, what_is_heard
from pipeline.models.timeline_chat.viewer import Viewer
from pipeline.models.timeline_chat.wording import amount, joined_up, quoted, spans
from pipeline.models.timeline_chat.words import Words, recital

_FOLLOW_UP_TURNS = 2  # that the vision model is given; with more, it repeats them
_SPEECH_GAP_SECONDS = 5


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

    def reply(self, question: str, on_text: OnText | None) -> Reply:
        if not (asked := self._understood(question, on_text)):
            return Reply(f"That time is outside {self._whole}, which runs {spans([self.timeline.span])}.")
        match asked.intent.form:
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
    def _whole(self) -> str:
        return "the chosen part" if self.timeline.part else "the video"

    def _understood(self, question: str, on_text: OnText | None) -> Asked | None:
        """None if it names a time that the video does not have."""
        intent, whole = self.classifier.intent(question), self.timeline.span
        span = named_span(intent, self.timeline, self.place)
        if span and not span.overlaps(whole):
            return None
        return Asked(question, intent, (span or whole).within(whole), span is not None, on_text)

    def _find(self, subject: str, asked: Asked, looks: bool = True) -> Found:
        """In the track that the question is about. Unless it `looks`, the rows alone judge a picture."""
        timeline = self.timeline.during(asked.span)
        match asked.intent.source:
            case "picture":
                return self.pictures.find(subject or asked.text, asked.span, looks)
            case "sound":
                moments = joined_up(self.index.heard(subject, asked.span) if subject else timeline.sounds or [])
            case source if subject:
                moments = self.words.mentions(subject, asked.span, is_spoken=source == "speech")
            case source:
                lines = timeline.speech if source == "speech" else timeline.screen_text
                moments = joined_up(lines, _SPEECH_GAP_SECONDS)
        return Found(moments, bool(moments))

    def _not_found(self, asked: Asked, nearest: Sequence[Moment] = (), as_no: bool = False) -> Reply:
        where = spans([asked.span]) if asked.is_placed else f"in {self._whole}"
        match asked.intent.source:
            case "sound" | "speech" if not self.timeline.has_sound:
                text = "the video has no sound."
            case "sound" if reason := cannot_hear(self.timeline):
                return reason  # which is no "No"
            case "sound":
                text = f"I {'do not hear that' if asked.subject else 'hear no distinct sound'} {where}."
            case "speech":
                text = f"I hear nobody {'say that' if self.timeline.during(asked.span).speech else 'speak'} {where}."
            case "text":
                text = f"I find no such text {where}."
            case _:
                text = f"I do not see that {where}." + (f" The closest match is {spans(nearest)}." if nearest else "")
        return Reply(f"No, {text}" if as_no else text[0].upper() + text[1:], nearest or [asked.span])

    def _when(self, asked: Asked) -> Reply:
        source = asked.intent.source
        if source == "picture" and asked.is_placed and not asked.subject:
            found = Found([asked.span], True)
        elif source == "picture" and not self.pictures.is_plain_to_see(asked.subject or asked.text, asked.span):
            if told := self.words.answer(asked):  # as for "When does the shop open?"
                return told
            found = self._find(asked.subject, asked)
        else:
            found = self._find(asked.subject, asked)
        if not found.is_there:
            return (source != "picture" and self.words.answer(asked)) or self._not_found(asked, found.moments)
        if source in ("speech", "text") and asked.subject:
            return Reply(quoted(found.moments[0]), found.moments)
        if asked.intent.form == "duration":
            total = sum(moment.seconds for moment in found.moments)
            return Reply(f"About {amount(total)}, {spans(found.moments)}.", found.moments)
        heard = f"I hear {found.moments[0].text} " * (source == "sound")
        return Reply(
            f"{heard}{spans(found.moments)}." if heard else f"{spans(found.moments).capitalize()}.", found.moments
        )

    def _whether(self, asked: Asked) -> Reply:
        source = asked.intent.source
        if source == "picture" and not (asked.intent.form == "occurs" and asked.subject):
            return self.pictures.check(asked.text, asked.subject, self._scope(asked), self.caption)
        if asked.intent.place == "same":  # something new is looked for everywhere
            asked = replace(asked, span=self.timeline.span, is_placed=False)
        if source == "picture":
            found = self.pictures.presence(asked.subject, asked.span)
        else:
            found = self._find(asked.subject, asked)
        if not found.is_there:
            return self._not_found(asked, as_no=True)
        if source == "sound" and not asked.subject:
            heard = what_is_heard(self.timeline.during(asked.span))
            return replace(heard, text=f"Yes. {heard.text}")
        if source in ("speech", "text") and asked.subject:
            return Reply(f"Yes. {quoted(found.moments[0])}", found.moments)
        heard_as = f"I hear {found.moments[0].text} " * (source == "sound")
        return Reply(f"Yes, {heard_as}{spans(found.moments)}.", found.moments)

    def _order(self, asked: Asked) -> Reply:
        found = [(self._find(subject, asked, looks=False), subject) for subject in asked.intent.subjects]
        if not all(it.moments for it, _ in found):
            return self._not_found(asked)
        found.sort(key=lambda pair: pair[0].moments[0].middle_seconds)
        (first, earlier), (second, later) = ((it.moments[0], subject) for it, subject in found)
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
            if not (found := self._find(asked.subject, asked, looks=False)).is_there:
                return self._not_found(asked, found.moments)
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
        if anchor.source == "speech" and (lines := self.timeline.during(span).speech):
            return recital(lines[:3] if is_after else lines[-3:])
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
            return self.words.nearest_speech(asked) or self._not_found(asked)
        if source == "text":
            return self.words.nearest_text(asked) or self.pictures.look_for_text(asked) or self._not_found(asked)
        history = self.history[-_FOLLOW_UP_TURNS:] if asked.intent.place == "same" else ()
        return (
            self.pictures.tell(replace(asked, span=self._scope(asked)), self.caption, history)
            or self.words.answer(asked, is_last_hope=True)
            or Reply(f'I cannot tell: I find nothing about "{asked.subject}".', [asked.span])
        )

    def _scope(self, asked: Asked) -> Moment:
        """A follow-up may be about anything in the scenes that the last answer was in."""
        return scenes_around(asked.span, self.timeline) if asked.intent.place == "same" else asked.span
