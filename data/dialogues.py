"""Dialogue files: the AVSD challenge's JSON form, JSON Lines, CSV and TSV."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from data.errors import UserError, first_problem
from data.files import key_of, read_text
from data.spreadsheets import parse_spreadsheet

UNDISCLOSED = "__UNDISCLOSED__"
MAX_TEXT_CHARACTERS = 100_000
MAX_TURNS = 1000
_Schema = TypeVar("_Schema", bound=BaseModel)


@dataclass(frozen=True)
class Turn:
    question: str
    answers: tuple[str, ...] = ()  # none if it is still to be answered; several if they are references
    index: int = 0  # its place in the file's dialogue, by which the challenge names its answer

    @property
    def answer(self) -> str:
        return self.answers[0]


@dataclass(frozen=True)
class Dialogue:
    video: str
    caption: str  # the caption, then the summary
    turns: tuple[Turn, ...]  # all but the last have an answer
    unanswered: int = 0  # how many turns in the file had no answer

    @property
    def answered(self) -> tuple[Turn, ...]:
        return tuple(turn for turn in self.turns if turn.answers)


class FileEntry(BaseModel, coerce_numbers_to_str=True, str_max_length=MAX_TEXT_CHARACTERS):
    """A part of a user's file."""


class _FileTurn(FileEntry, str_strip_whitespace=True):
    question: str
    answer: str | list[str] | None = None


class _FileDialogue(FileEntry, str_strip_whitespace=True):
    image_id: str = Field(min_length=1)
    caption: str | None = None
    summary: str | None = None
    dialog: list[_FileTurn] = Field(min_length=1, max_length=MAX_TURNS, fail_fast=True)


class _File(BaseModel):
    dialogs: list[_FileDialogue] = Field(min_length=1, fail_fast=True)


def read_value(path: Path) -> Any:
    """What a user's file holds, as the JSON value that it stands for. Its extension says which kind it is."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is in a spreadsheet program's own format. Save it as CSV in UTF-8.")
    text = read_text(path)
    if suffix in (".csv", ".tsv"):
        return parse_spreadsheet(text, path)
    if suffix in (".jsonl", ".ndjson"):
        return [_parse_json(line, path, above) for above, line in enumerate(text.split("\n")) if line.strip()]
    return _parse_json(text, path)


def _parse_json(text: str, path: Path, lines_above: int = 0) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {lines_above + error.lineno}, column {error.colno}"
        hint = " If it has one dialogue a line, name it .jsonl." if error.msg == "Extra data" else ""
        raise UserError(f"{path} is not valid JSON at {place}: {error.msg}.{hint}") from error
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} has nesting or a number far past those of a dialogue file.") from error


def checked(schema: type[_Schema], value: Any, path: Path) -> _Schema:
    """Check a user's JSON against `schema`. A bare list stands for `{"dialogs": [...]}`."""
    try:
        return schema.model_validate(value if isinstance(value, dict) else {"dialogs": value})
    except ValidationError as error:
        raise UserError(f"{path}: {first_problem(error)}. See docs/dialogues.md for the form.") from error


def read_dialogues(path: Path) -> list[Dialogue]:
    return parse_dialogues(read_value(path), path)


def parse_dialogues(value: Any, path: Path) -> list[Dialogue]:
    return [_dialogue(entry) for entry in checked(_File, value, path).dialogs]


def _dialogue(entry: _FileDialogue) -> Dialogue:
    turns, unanswered = [], 0
    for index, turn in enumerate(entry.dialog):
        given = turn.answer if isinstance(turn.answer, list) else [turn.answer or ""]
        turns.append(Turn(turn.question, tuple(text for text in given if text and text != UNDISCLOSED), index))
        unanswered += not any(given)
    return Dialogue(
        video=entry.image_id,
        caption=" ".join(filter(None, [entry.caption, entry.summary])),
        turns=(*(turn for turn in turns[:-1] if turn.answers), turns[-1]),
        unanswered=unanswered,
    )


def every_turn(dialogues: Sequence[Dialogue]) -> list[Dialogue]:
    """One dialogue for each turn, ending at that turn."""
    return [
        Dialogue(dialogue.video, dialogue.caption, dialogue.turns[: index + 1])
        for dialogue in dialogues
        for index in range(len(dialogue.turns))
    ]


def held_out_videos(videos: set[str]) -> set[str]:
    """A tenth of the videos, at most 500. The choice depends on neither order nor seed."""
    if len(videos) < 2:
        raise UserError("Validation needs a second video. Add dialogues about another, or pass --valid FILE.")
    return set(sorted(videos, key=key_of)[: min(500, max(1, round(len(videos) / 10)))])
