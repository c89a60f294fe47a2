"""From a question's intent to the track that answers it. Where no track tells, the answer says so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.data.timeline import Event, Moment, Timeline, clock
from pipeline.models.conversation import Conversation, OnText, Reply
from pipeline.models.questions.classifier import Intent, QuestionClassifier
from pipeline.models.retrieval import TimelineIndex
from pipeline.models.timeline_chat.pictures import Pictures
from pipeline.models.timeline_chat.places import beside, named_span
from pipeline.models.timeline_chat.sounds import cannot_hear, what_is_heard
from pipeline.models.timeline_chat.viewer import Viewer
from pipeline.models.timeline_chat.wording import amount, joined_up, spans
from pipeline.models.timeline_chat.words import Fact, Words, quoted, recital

# How sure the reader must be that the words tell the answer: where the question asks about them, and where it does not.
_ASKED_CONFIDENCE, _UNASKED_CONFIDENCE = 0.2, 0.75
_CLEAR_READING = 0.9  # below this confidence of Tesseract's, the vision model reads the frame
_LIKELY, _UNLIKELY = 1.0, -1.0  # log-odds that something is seen
_FOLLOW_UP_TURNS = 2  # that the vision model is given; with more, it repeats them


@dataclass(frozen=True)
class Asked:
    text: str
    intent: Intent
    span: Moment  # to which the answer keeps
    is_placed: bool  # false if that is the whole video only because the question names no place
    on_text: OnText | None

    @property
    def subject(self) -> str:
        return next(iter(self.intent.subjects), "")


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
        return Words(self.index)

    def reply(self, question: str, on_text: OnText | None) -> Reply:
        intent, whole = self.classifier.intent(question), self.timeline.span
        span = named_span(intent, self.timeline, self.place)
        if span and not span.overlaps(whole):
            return Reply(f"That time is outside {self._whole}, which runs {spans([whole])}.")
        asked = Asked(question, intent, (span or whole).within(whole), span is not None, on_text)
        match intent.form:
            case "length":
                return Reply(f"{self._whole.capitalize()} is {amount(whole.seconds)} long.", [whole])
            case "when" | "duration":
                return self._when(asked)
            case "order" | "precedes" | "follows" if len(intent.subjects) == 2:
                return self._order(asked)
            case "after" | "before":
                return self._beside(asked)
            case "occurs" | "check" | "precedes" | "follows":
                return self._whether(asked)
        return self._tell(asked)

    def choose(self, question: str, options: Sequence[str]) -> str:
        """The likeliest option, from the frames and the speech that bear on the question."""
        intent, whole = self.classifier.intent(question), self.timeline.span
        span = named_span(intent, self.timeline, None)
        span = span.within(whole) if span and span.overlaps(whole) else whole
        moment, times = self.pictures.frames_for(next(iter(intent.subjects), ""), span)
        said = [quoted(match.moment) for match in self.index.said(" ".join([question, *options]), span)[:3]]
        heard = (
            [what_is_heard(self.timeline.during(span)).text]
            if intent.source == "sound" and self.timeline.sounds
            else []
        )
        return self.viewer.choose(times, question, options, self.pictures.context(moment, self.caption, *said, *heard))

    @property
    def _whole(self) -> str:
        return "the chosen part" if self.timeline.part else "the video"

    def _find(self, subject: str, asked: Asked) -> tuple[list[Moment], bool]:
        """Where a subject is, in the track that the question is about; or else the nearest thing to it, and False."""
        source, timeline = asked.intent.source, self.timeline.during(asked.span)
        if source == "sound":
            heard = self.index.heard(subject, asked.span) if subject else timeline.sounds or []
            return joined_up(heard), bool(heard)
        if source in ("speech", "text") and subject:
            line = self.words.mention(subject, asked.span, source == "speech")
            return [line] if line else [], bool(line)
        if source in ("speech", "text"):
            lines = joined_up(timeline.speech if source == "speech" else timeline.screen_text, gap_seconds=5)
            return lines, bool(lines)
        match = self.index.seen(subject or asked.text, asked.span)
        return [match.moment], match.log_odds > _UNLIKELY

    def _when(self, asked: Asked) -> Reply:
        source = asked.intent.source
        if asked.is_placed and not asked.subject and source == "picture":
            found, is_there = [asked.span], True
        else:
            if not (asked.subject and self.index.seen(asked.subject, asked.span).log_odds > _LIKELY) and (
                source == "picture" and (fact := self._fact(asked))  # as in "When does the shop open?"
            ):
                return fact
            found, is_there = self._find(asked.subject, asked)
        if not is_there:
            return self._not_found(asked, found)
        if source in ("speech", "text") and asked.subject:
            return Reply(quoted(found[0]), found)
        if asked.intent.form == "duration":
            return Reply(f"About {amount(sum(moment.seconds for moment in found))}, {spans(found)}.", found)
        return Reply(
            f"{spans(found).capitalize()}." if source != "sound" else f"I hear {found[0].text} {spans(found)}.", found
        )

    def _not_found(self, asked: Asked, nearest: Sequence[Moment] = (), opening: str = "") -> Reply:
        where = spans([asked.span]) if asked.is_placed else f"in {self._whole}"
        match asked.intent.source:
            case "speech":
                return Reply(f"{opening}I hear {'nobody say that' if asked.subject else 'nobody speak'} {where}.")
            case "text":
                return Reply(f"{opening}I find no such text {where}.")
            case "sound" if reason := cannot_hear(self.timeline):
                return (
                    reason
                    if self.timeline.has_sound
                    else Reply(opening + "the video has no sound." if opening else reason.text)
                )
            case "sound":
                return Reply(f"{opening}I {'do not hear that' if asked.subject else 'hear no distinct sound'} {where}.")
        closest = f" The closest match is {spans(nearest)}." if nearest else ""
        return Reply(f"{opening}I do not see that {where}.{closest}", nearest)

    def _whether(self, asked: Asked) -> Reply:
        if asked.intent.source != "picture":
            found, is_there = self._find(asked.subject, asked)
            if not is_there:
                return self._not_found(asked, opening="No, ")
            if asked.intent.source == "sound":
                heard = what_is_heard(self.timeline.during(asked.span)) if not asked.subject else None
                return (
                    Reply(f"Yes. {heard.text}", heard.moments)
                    if heard
                    else Reply(f"Yes, I hear {found[0].text} {spans(found)}.", found)
                )
            return Reply(f"Yes. {quoted(found[0])}" if asked.subject else f"Yes, {spans(found)}.", found)
        if asked.intent.form != "occurs" or not asked.subject:
            return self.pictures.check(asked.text, asked.subject, self._scenes_of(asked), self.caption)
        span = self.timeline.span if asked.intent.place == "same" else asked.span
        if self.pictures.is_there(asked.text, asked.subject, span):
            moment = self.index.seen(asked.subject, span).moment
            return Reply(f"Yes, {spans([moment])}.", [moment])
        return replace(
            self._not_found(replace(asked, is_placed=span != self.timeline.span), opening="No, "), moments=[span]
        )

    def _order(self, asked: Asked) -> Reply:
        found = [self._find(subject, asked) for subject in asked.intent.subjects]
        if not all(moments for moments, _ in found):
            return self._not_found(asked)
        timed = sorted(
            ((moments[0], subject) for (moments, _), subject in zip(found, asked.intent.subjects, strict=True)),
            key=lambda pair: pair[0].middle_seconds,
        )
        (first, earlier), (second, later) = timed
        doubted = [subject for (_, is_there), subject in zip(found, asked.intent.subjects, strict=True) if not is_there]
        doubt = "".join(f' I am not sure that "{subject}" is there at all.' for subject in doubted)
        if first.within(second).seconds >= 0.9 * max(first.seconds, second.seconds):
            return Reply(f"I cannot tell them apart in time: both fit best {spans([first])}.{doubt}", [first])
        text = f'First comes "{earlier}", {spans([first])}, and then "{later}", {spans([second])}.{doubt}'
        if asked.intent.form != "order":
            text = f"{'Yes' if (earlier == asked.subject) == (asked.intent.form == 'precedes') else 'No'}. {text}"
        return Reply(text, [first, second])

    def _beside(self, asked: Asked) -> Reply:
        is_after, anchor = asked.intent.form == "after", asked.span
        if asked.subject:
            found, is_there = self._find(asked.subject, replace(asked, span=self.timeline.span))
            if not is_there:
                return self._not_found(replace(asked, is_placed=False), found)
            anchor = found[0]
        elif len(asked.intent.seconds) == 1:
            anchor = Moment(asked.intent.seconds[0], asked.intent.seconds[0])
        elif place := self.place:
            anchor = place
        elif self.history and self.history[-1].answers:  # turns from a file, which do not say where they are
            anchor = self.index.seen(self.history[-1].answer, self.timeline.span).moment
        else:
            return self.pictures.describe(self.timeline.span, self.caption, asked.on_text)
        if not (span := beside(anchor, self.timeline, is_after)):
            edge = self.timeline.span.end_seconds if is_after else self.timeline.span.start_seconds
            return Reply(
                f"Nothing: {self._whole} {'ends' if is_after else 'begins'} there, at {clock(edge)}.", [anchor]
            )
        if anchor.source == "speech" and (lines := self.timeline.during(span).speech):
            return recital(lines[:3] if is_after else lines[-3:])
        on_text, opening = asked.on_text, f"{span.describe()}: "
        told = self.pictures.describe(span, self.caption, on_text and (lambda text: on_text(opening + text)))
        return replace(told, text=opening + told.text)

    def _tell(self, asked: Asked) -> Reply:
        intent, timeline = asked.intent, self.timeline.during(asked.span)
        is_general = intent.form == "describe" and not asked.subject
        if intent.source == "sound":
            return cannot_hear(timeline) or what_is_heard(timeline)
        if intent.source == "picture" and is_general:
            return self.pictures.describe(asked.span, self.caption, asked.on_text)
        if intent.source == "speech" and not timeline.speech:
            return self._fact(asked) or self._not_found(replace(asked, intent=replace(intent, subjects=[])))
        if intent.source == "speech" and is_general:
            return recital(timeline.speech)
        clear_lines = [line for line in timeline.screen_text if line.score >= _CLEAR_READING]
        if intent.source == "text" and not asked.subject and clear_lines:
            return recital(clear_lines)
        if fact := self._fact(asked):
            return fact
        if intent.source == "speech":
            nearest = self.words.mention(asked.subject or asked.text, asked.span, is_spoken=True)
            return (
                Reply(f"I find no clear answer in what is said. {quoted(nearest)}", [nearest])
                if nearest
                else self._not_found(asked)
            )
        if intent.source == "text" and (lines := self.index.written(asked.text, asked.span)) and lines[0].log_odds > -3:
            return self._read_frame(asked, lines[0].moment)
        span = self._scenes_of(asked)
        subject = asked.text if asked.subject or (not asked.is_placed and len(timeline.scenes) > 2) else ""
        history = self.history[-_FOLLOW_UP_TURNS:] if intent.place == "same" else ()
        return self.pictures.tell(asked.text, subject, span, self.caption, history, asked.on_text)

    def _fact(self, asked: Asked) -> Reply | None:
        """From what is said or written, if either tells."""
        span = self.timeline.span if asked.intent.place == "same" else asked.span
        readers = {"speech": self.words.spoken_fact, "text": self.words.written_fact}
        facts: list[Fact] = []
        for source in sorted(readers, key=lambda source: source != asked.intent.source):
            is_asked_for = source == asked.intent.source
            fact = readers[source](asked.text, span, is_asked_for)
            if fact and fact.confidence >= (_ASKED_CONFIDENCE if is_asked_for else _UNASKED_CONFIDENCE):
                facts.append(fact)
                if fact.confidence >= _UNASKED_CONFIDENCE:
                    break
        if not facts:
            return None
        fact = max(facts, key=lambda fact: fact.confidence)
        is_unclear = isinstance(fact.line, Event) and fact.line.score < _CLEAR_READING
        return self._read_frame(asked, fact.line) if is_unclear else fact.reply()

    def _read_frame(self, asked: Asked, line: Moment) -> Reply:
        seconds = min(line.middle_seconds, line.start_seconds + 1)
        read = self.viewer.write((seconds,), "What does the text in the picture say? Give only the text.")
        line = Moment(line.start_seconds, line.end_seconds, "text", read.strip('"'))
        return Reply(quoted(line), [line])

    def _scenes_of(self, asked: Asked) -> Moment:
        """A follow-up may be about anything in the scenes that the last answer was in."""
        if asked.intent.place != "same":
            return asked.span
        scenes = [scene for scene in self.timeline.scenes if scene.overlaps(asked.span)]
        return Moment(scenes[0].start_seconds, scenes[-1].end_seconds)
