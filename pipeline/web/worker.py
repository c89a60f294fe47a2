"""The one thread that uses the models. It reads the conversations' state, and does whatever that lacks.

Reading a video or downloading a model is a long job. Whenever one reports progress, the short jobs that wait are done:
searches, and answers about videos that have been read. That is also when a long job that nobody wants any more ends.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, NoReturn

from pipeline import api
from pipeline.data.timeline import Moment, Timeline
from pipeline.web.conversations import Conversation, Conversations, Interrupted
from pipeline.web.loaded_models import LoadedModels
from pipeline.web.records import TimelineRecord
from pipeline.web.wording import Activity, Explainer, activity_of, evidence_of

_IDLE_SECONDS = 600  # after which expired conversations are looked for
_PREPARING, _MAKING_TIMELINE, _ANSWERING = "Getting the model ready", "Making the timeline", "Answering"


class Worker:
    def __init__(self, conversations: Conversations, models: LoadedModels, explainer: Explainer) -> None:
        self.conversations, self.models, self.explainer = conversations, models, explainer
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()

    def run(self) -> NoReturn:
        while True:
            self.conversations.changed.clear()
            self.conversations.delete_expired()
            self._do_short_jobs()
            with suppress(Interrupted):
                if unprepared := self._unprepared():
                    self._prepare(unprepared[0])
                elif without_timeline := self._without_timeline():
                    self._make_timeline(without_timeline[0])
                else:
                    self.conversations.changed.wait(_IDLE_SECONDS)

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        """Have a short job done in the worker's thread."""
        future: Future[Any] = Future()
        self._calls.put((call, future))
        self.conversations.changed.set()
        return future

    def _usable(self) -> list[Conversation]:
        """In the order in which they were opened."""
        usable = [it for it in self.conversations.all() if it.is_accepted and not it.problem]
        return sorted(usable, key=lambda it: it.open_since or float("inf"))

    def _unprepared(self) -> list[Conversation]:
        def needs_chat(conversation: Conversation) -> bool:
            is_new = conversation.open_since and conversation.prepared_model != conversation.record.model
            return bool(is_new or (conversation.next_turn and not self.models.has_chat(conversation)))

        return list(filter(needs_chat, self._usable()))

    def _without_timeline(self) -> list[Conversation]:
        return [it for it in self._usable() if it.open_since and not (it.is_timeline_current or it.timeline_problem)]

    def _do_short_jobs(self) -> None:
        """Conversations take turns, one answer each, with any searches in between."""
        while True:
            self._do_calls()
            idle = [it for it in self._usable() if not it.growing_answer and self.models.has_chat(it)]
            if not (asking := [it for it in idle if it.next_turn]):
                return
            with suppress(Interrupted):
                self._answer(min(asking, key=lambda it: it.answered_at))

    def _do_calls(self) -> None:
        while not self._calls.empty():
            call, future = self._calls.get()
            if future.set_running_or_notify_cancel():
                try:
                    with api.progress_to(lambda *_: None):  # its progress is not that of the long job around it
                        future.set_result(call())
                except Exception as error:
                    future.set_exception(error)

    def _prepare(self, conversation: Conversation) -> None:
        name, filling = conversation.record.model, _FillingTimeline(conversation)

        def on_progress(share: float, title: str) -> None:
            conversation.activity = activity_of(share, title, _PREPARING, filling.has_pictures)
            self._do_short_jobs()
            wanted = self._unprepared()
            has_been_left = wanted and not conversation.open_since and wanted[0] is not conversation
            if conversation.is_deleted or conversation.record.model != name or has_been_left:
                raise Interrupted

        conversation.prepared_model, conversation.activity = None, Activity(_PREPARING)
        try:
            with api.progress_to(on_progress):
                chat = self.models.open_chat(conversation, name, filling.show)
            with conversation.changing() as record:
                record.caption = chat.caption
            conversation.prepared_model = name
        except Exception as error:
            with conversation.changing() as record:  # under its lock, so that a newer choice is not blamed
                if record.model == name:
                    conversation.problem = self._explain(error, conversation)
        finally:
            conversation.activity = None

    def _make_timeline(self, conversation: Conversation) -> None:
        """The starter has made it already. For a trained run it is an extra, which the chat does not depend on."""
        filling = _FillingTimeline(conversation)

        def on_progress(share: float, title: str) -> None:
            conversation.timeline_activity = activity_of(share, title, _MAKING_TIMELINE, filling.has_pictures)
            self._do_short_jobs()
            has_been_left = not conversation.open_since and self._without_timeline()
            if conversation.is_deleted or has_been_left or self._unprepared():
                raise Interrupted

        conversation.timeline_activity = Activity(_MAKING_TIMELINE)
        try:
            with api.progress_to(on_progress):
                model = self.models.model(conversation.record.model)
                timeline = model.timeline(conversation.video, filling.show)
            conversation.write_timeline(_timeline_record(timeline, is_complete=True))
            conversation.is_timeline_current = True
        except Exception as error:
            conversation.timeline_problem = self._explain(error, conversation)
        finally:
            conversation.timeline_activity = None

    def _answer(self, conversation: Conversation) -> None:
        turn, (name, chat) = conversation.next_turn, self.models.chat(conversation)
        assert turn

        def on_text(text: str) -> None:
            if conversation.is_deleted:
                raise Interrupted
            conversation.growing_answer = turn.id, text

        def on_progress(share: float, title: str) -> None:
            """Some questions need a model that is downloaded only then."""
            conversation.activity = activity_of(share, title, _ANSWERING)
            self._do_short_jobs()
            if conversation.is_deleted or conversation.record.model != name:
                raise Interrupted

        conversation.growing_answer, conversation.activity = (turn.id, ""), Activity(_ANSWERING)
        try:
            with api.progress_to(on_progress):
                answer = chat.ask(turn.question, on_text=on_text)
            _store_in_turn(conversation, turn.id, answer=answer, model=name, moments=_plain(chat.moments))
            if evidence := chat.evidence():
                _store_in_turn(conversation, turn.id, evidence=evidence_of(evidence))
        except Exception as error:
            self.models.forget_chat(conversation)  # its history may no longer be the record's
            problem = self._explain(error, conversation)
            try:
                _store_in_turn(conversation, turn.id, problem=problem)
            except OSError:  # the question would stay first in line, and be asked for ever
                conversation.problem = problem
        finally:
            conversation.growing_answer, conversation.activity = None, None
            conversation.answered_at = time.monotonic()

    def _explain(self, error: Exception, conversation: Conversation) -> str:
        return self.explainer.explain(error, {conversation.video: conversation.record.name})


def _store_in_turn(conversation: Conversation, turn_id: str, **changes: Any) -> None:
    with conversation.changing() as record:
        record.turns = [turn.model_copy(update=changes) if turn.id == turn_id else turn for turn in record.turns]


@dataclass
class _FillingTimeline:
    conversation: Conversation
    has_pictures: bool = False  # which come before the speech and sounds

    def show(self, timeline: Timeline) -> None:
        self.has_pictures = True
        if not self.conversation.read_timeline().is_complete:
            self.conversation.write_timeline(_timeline_record(timeline, is_complete=False))


def _timeline_record(timeline: Timeline, is_complete: bool) -> TimelineRecord:
    return TimelineRecord(
        scenes=_plain(timeline.scenes),
        speech=_plain(timeline.speech),
        sounds=None if timeline.sounds is None else _plain(timeline.sounds),
        screen_text=_plain(timeline.screen_text),
        is_complete=is_complete,
    )


def _plain(moments: Sequence[Moment]) -> list[Moment]:
    """Without numpy's numbers and the fields of subclasses, as they are after a restart."""
    return [Moment(float(it.start_seconds), float(it.end_seconds), it.source, it.text) for it in moments]
