"""Which rows of a long video a trained run reads. Averaged to its budget, many scenes would blur into one."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.data.dialogues import Turn
from pipeline.data.features import Features
from pipeline.data.timeline import Moment, rows_during
from pipeline.models.questions.classifier import QuestionClassifier
from pipeline.models.retrieval import TimelineIndex
from pipeline.models.timeline_chat.places import beside, named_span


@dataclass(frozen=True)
class RowSelector:
    features: Features
    index: TimelineIndex  # of their SigLIP2 stream
    classifier: QuestionClassifier

    def rows_after(self, history: Sequence[Turn], question: str) -> Features:
        """Those of the place that the question names, follows up on or matches best; all, if there is none."""
        span = None
        for text in [*(turn.question for turn in history), question]:
            span = self._span(text, span)
        return rows_during(self.features, span) if span else self.features

    def _span(self, question: str, last: Moment | None) -> Moment | None:
        intent, timeline = self.classifier.intent(question), self.index.timeline
        span = named_span(intent, timeline, last)
        if not (span and span.overlaps(timeline.span)):
            if len(intent.subjects) > 1 or not (intent.subjects or intent.form == "detail"):
                return None
            span = self.index.seen(question, timeline.span).moment
        return (intent.form in ("after", "before") and beside(span, timeline, intent.form == "after")) or span
