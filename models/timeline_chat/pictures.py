"""Answers from the picture: SigLIP2's rows say where to look, and the vision-language model looks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.dialogues import Turn
from pipeline.data.timeline import Moment, clock
from pipeline.models import everyday
from pipeline.models.conversation import OnText, Reply
from pipeline.models.retrieval import SCALE, TimelineIndex
from pipeline.models.timeline_chat.asked import Asked, Found
from pipeline.models.timeline_chat.places import scenes_around, summary_parts
from pipeline.models.timeline_chat.viewer import Times, Viewer
from pipeline.models.timeline_chat.wording import listing, quoted

_BRIEFLY, _WHAT_HAPPENS = "Answer with one short sentence.", "What is happening?"
# The model's own yes or no is not to be taken at face value. `benchmarks.timeline.calibration` fits these.
YES_WEIGHTS = (0.97, 0.03)  # of its log-odds, and of 1
PRESENCE_WEIGHTS = (0.46, -0.17, 0.79, 2.36)  # of `presence_signs`, and of 1
_LIKELY, _UNLIKELY = 1.0, -1.0  # log-odds
_FEW_SCENES = 2
_HINT_PROBABILITY, _HINT_SECONDS = 0.3, 4
_SUMMARY_PARTS, _SUMMARY_BATCH = 12, 4
_SCENE_SECONDS, _PART_SECONDS = (
    6,
    20,
)  # a summary has a part for each scene of the first length, or for each of the second


@dataclass(frozen=True)
class Pictures:
    index: TimelineIndex
    viewer: Viewer

    def frames_for(self, subject: str, span: Moment) -> tuple[Moment, Times]:
        """Where in a span the subject is seen best; with no subject, frames from all over it."""
        if not subject:
            count = self.viewer.frame_count
            times = np.linspace(span.start_seconds, span.end_seconds, 2 * count + 1)[1::2]
            return Moment(span.start_seconds, span.end_seconds), tuple(times.round(2).tolist())
        sighting = self.index.seen(subject, span)
        return sighting.moment, tuple(sorted(sighting.frame_seconds[: self.viewer.frame_count]))

    def tell(self, asked: Asked, caption: str, history: Sequence[Turn]) -> Reply | None:
        """None if its subject is not to be seen. The model would answer even so."""
        has_choice = not asked.is_placed and len(self.index.timeline.scenes) > _FEW_SCENES
        moment, times = self.frames_for(asked.text if asked.subject or has_choice else "", asked.span)
        if asked.subject and not caption:
            signs = [*self.index.seen(asked.subject, asked.span).signs, self._shows(times, asked.subject), 1]
            if np.dot(PRESENCE_WEIGHTS, signs) < _UNLIKELY:
                return None
        context = self.context(moment, caption)
        return Reply(self.viewer.write(times, f"{asked.text} {_BRIEFLY}", context, history, asked.on_text), [moment])

    def read(self, line: Moment) -> Moment:
        """The text in a frame, as the model reads it."""
        seconds = min(line.middle_seconds, line.start_seconds + 1)  # of the frame in which the line was first found
        read = self.viewer.write((seconds,), "What does the text in the picture say? Give only the text.")
        return Moment(line.start_seconds, line.end_seconds, "text", read.strip('"'))

    def look_for_text(self, asked: Asked) -> Reply | None:
        """For what Tesseract misses, such as handwriting or a sign at an angle."""
        seconds = self.index.seen(asked.text, asked.span).frame_seconds[0]
        if np.dot(YES_WEIGHTS, [self._shows((seconds,), "any written text"), 1]) < _LIKELY:
            return None
        line = self.read(Moment(seconds, seconds))
        return Reply(quoted(line), [replace(line, start_seconds=max(0, seconds - 1), end_seconds=seconds + 1)])

    def describe(self, span: Moment, caption: str, on_text: OnText | None) -> Reply:
        """In order, a sentence for each part."""
        timeline = self.index.timeline.during(span)
        scenes = sum(scene.seconds >= _SCENE_SECONDS for scene in timeline.scenes)
        parts = summary_parts(timeline, min(max(1, scenes, int(span.seconds / _PART_SECONDS)), _SUMMARY_PARTS))
        if len(parts) == 1:
            moment, times = self.frames_for("", span)
            context = self.context(moment, caption, self._hint(moment))
            return Reply(self.viewer.write(times, f"{_WHAT_HAPPENS} {_BRIEFLY}", context, (), on_text), [moment])
        told: list[tuple[Moment, str]] = []
        for first in range(0, len(parts), _SUMMARY_BATCH):
            batch = parts[first : first + _SUMMARY_BATCH]
            for part, sentence in zip(batch, self._sentences(batch), strict=True):
                if told and told[-1][1] == sentence:
                    part = Moment(told.pop()[0].start_seconds, part.end_seconds)
                told.append((part, sentence))
            text = " ".join(f"{part.describe()}: {sentence}" for part, sentence in told)
            if on_text:
                on_text(text)
        return Reply(text, [Moment(span.start_seconds, span.end_seconds), *(part for part, _ in told)])

    def presence_signs(self, subject: str, span: Moment) -> list[float]:
        """Those of the rows, and the model's log-odds of yes when it is shown the best frames."""
        times = self.frames_for(subject, span)[1]
        return [*self.index.seen(subject, span).signs, self._shows(times, subject)]

    def presence(self, subject: str, span: Moment) -> Found:
        log_odds = np.dot(PRESENCE_WEIGHTS, [*self.presence_signs(subject, span), 1])
        sighting = self.index.seen(subject, span)
        return Found([sighting.moment, *sighting.others * bool(log_odds > 0)], bool(log_odds > 0))

    def is_plain_to_see(self, subject: str, span: Moment) -> bool:
        return self.index.seen(subject, span).log_odds > _LIKELY

    def find(self, subject: str, span: Moment, looks: bool) -> Found:
        """For a question that takes it to be there. The model looks only if the rows leave doubt."""
        if looks and not self.is_plain_to_see(subject, span):
            return self.presence(subject, span)
        sighting = self.index.seen(subject, span)
        return Found([sighting.moment, *sighting.others], sighting.log_odds > _UNLIKELY)

    def check(self, question: str, subject: str, span: Moment, caption: str) -> Reply:
        """Yes or no about a detail, which the rows are too coarse for."""
        moment, times = self.frames_for(subject, span)
        word = "Yes" if np.dot(YES_WEIGHTS, [self.viewer.yes_log_odds(times, question, caption), 1]) > 0 else "No"
        return Reply(f"{word}, going by what I see at {listing([*dict.fromkeys(map(clock, times))])}.", [moment])

    def context(self, moment: Moment, *others: str) -> str:
        """What the model is told beside the frames: any stored caption of that time, among others."""
        stored = [
            it.text for it in self.index.timeline.captions if it.start_seconds <= moment.middle_seconds < it.end_seconds
        ]
        return "\n".join(filter(None, [*stored, *others]))

    def _shows(self, times: Times, subject: str) -> float:
        """Always in these words, as the model's leaning changes with the wording."""
        return self.viewer.yes_log_odds(times, f"Does the video show {subject}?")

    def _hint(self, moment: Moment) -> str:
        """SigLIP2 knows more things by sight than the small model does, so it names one where it is fairly sure."""
        timeline, middle = self.index.timeline, moment.middle_seconds
        near = Moment(
            min(moment.start_seconds, middle - _HINT_SECONDS), max(moment.end_seconds, middle + _HINT_SECONDS)
        )
        rows = timeline.during(near.within(scenes_around(moment, timeline))).pictures.rows
        logits = SCALE * everyday.vectors() @ rows.mean(axis=0)
        is_sure = np.exp(logits.max() - np.logaddexp.reduce(logits)) >= _HINT_PROBABILITY
        return f"This seems to show {everyday.things()[logits.argmax()]}." if is_sure else ""

    def _sentences(self, parts: Sequence[Moment]) -> list[str]:
        """About each part's most typical frame. A caption that `describe` has stored of the part spares the look."""
        stored, looks = {}, {}
        for part in parts:
            timeline = self.index.timeline.during(part)
            typical = int((timeline.pictures.rows @ timeline.pictures.rows.mean(axis=0)).argmax())
            frame = timeline.rows_moment(typical, typical + 1)
            captions = (it for it in self.index.timeline.captions if it.overlaps(frame))
            if caption := next((it for it in captions if it.within(part).seconds > 0.7 * it.seconds), None):
                stored[part] = caption.text
            else:
                looks[part] = (frame.middle_seconds,), self._hint(frame)
        written = self.viewer.write_each(list(looks.values()), f"{_WHAT_HAPPENS} {_BRIEFLY}")
        return [(stored | dict(zip(looks, written, strict=True)))[part] for part in parts]
