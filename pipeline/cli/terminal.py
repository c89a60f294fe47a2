"""A conversation in the terminal."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, fields
from typing import Any

from pipeline import console
from pipeline.data.errors import UserError
from pipeline.data.timeline import Moment
from pipeline.models.conversation import Conversation


def ask(chat: Conversation, question: str, with_evidence: bool = False) -> dict[str, Any]:
    turn: dict[str, Any] = {"question": question, "answer": chat.ask(question)}
    turn["moments"] = [{field.name: getattr(moment, field.name) for field in fields(Moment)} for moment in chat.moments]
    if with_evidence:
        evidence = chat.evidence()
        turn["evidence"] = evidence and asdict(evidence)
    return turn


def cited(chat: Conversation) -> str:
    return f"  [{', '.join(moment.cite() for moment in chat.moments)}]"


def why(chat: Conversation) -> str:
    evidence = chat.evidence()
    return evidence.describe() if evidence else "Evidence needs an answer from a run that was trained on feature rows."


def ask_typed(chat: Conversation, as_json: bool) -> Iterator[dict[str, Any]]:
    """Questions from standard input, until it ends."""
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it gives `input` line editing and recall)

        console.note("Ask about the video. /why shows an answer's evidence, /reset forgets, /quit or Ctrl-D leaves.")
    while True:
        try:
            question = input("> " if sys.stdin.isatty() and not as_json else "").strip()
            if question == "/quit":
                return
            if question == "/reset":
                chat.history.clear()
            elif question == "/why":
                console.note(why(chat))
            elif question:
                yield ask(chat, question, with_evidence=as_json)
        except EOFError:
            return
        except UserError as error:
            console.note(str(error))
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            console.note("\n(/quit or Ctrl-D leaves)")
