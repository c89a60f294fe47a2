"""The models that are in memory, and their live conversations. Only the worker's thread changes them."""

from collections.abc import Callable
from typing import Any

from pipeline import api
from pipeline.data.timeline import Timeline
from pipeline.models.conversation import Conversation as Chat
from pipeline.web.conversations import Conversation

_MAX_MODELS = 2
_MAX_CHATS = 16  # each holds a key-value cache. One that is dropped is restored from its record


class LoadedModels:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        # In both, the one that was used longest ago comes first.
        self._models: dict[str, tuple[float, api.Model]] = {}  # with the time at which each was saved
        self._chats: dict[Conversation, tuple[str, Chat]] = {}  # with the name of each one's model

    def choices(self) -> dict[str, str]:
        return api.list_models(**{key: value for key, value in self._options.items() if key == "work"})

    def model(self, name: str) -> api.Model:
        if name not in self.choices():  # `load_model` would take a browser's text for a path
            raise api.UserError(f"There is no model {name} any more. Choose another.")
        fresh = api.load_model(name, **self._options)  # which loads no network yet
        saved_at = fresh.folder.stat().st_mtime if fresh.folder else 0
        known = self._models.pop(name, None)
        self._models[name] = known if known and known[0] == saved_at else (saved_at, fresh)
        for unused in list(self._models)[:-_MAX_MODELS]:
            self.forget_model(unused)
        return self._models[name][1]

    def forget_model(self, name: str) -> None:
        self._models.pop(name, None)
        self._chats = {conversation: live for conversation, live in self._chats.items() if live[0] != name}

    def open_chat(self, conversation: Conversation, name: str, on_timeline: Callable[[Timeline], None]) -> Chat:
        """A model goes on from its own earlier answers, and knows nothing of another's."""
        self.forget_chat(conversation)
        model = self.model(name)
        chat = model.talk_about(conversation.video, on_timeline=on_timeline)
        _ = model.loaded  # now, or the starter would pass for ready with gigabytes still to download
        for turn in conversation.record.turns:
            if turn.answer is not None and turn.model == name:
                chat.add_turn(turn.question, turn.answer, turn.moments)
        kept = [(other, live) for other, live in self._chats.items() if not other.is_deleted]
        self._chats = dict([*kept, (conversation, (name, chat))][-_MAX_CHATS:])
        return chat

    def has_chat(self, conversation: Conversation) -> bool:
        """With the model that is chosen now."""
        return conversation in self._chats and self._chats[conversation][0] == conversation.record.model

    def chat(self, conversation: Conversation) -> tuple[str, Chat]:
        """With its model's name."""
        self._chats[conversation] = self._chats.pop(conversation)
        return self._chats[conversation]

    def forget_chat(self, conversation: Conversation) -> None:
        self._chats.pop(conversation, None)
