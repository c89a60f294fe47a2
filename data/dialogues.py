"""Dialogue files: the AVSD challenge's JSON form, JSON Lines, CSV and TSV."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from pipeline.data.choices import Label, chosen_options, without_letters
from pipeline.data.errors import UserError, first_problem
from pipeline.data.fields import VIDEO, caption_texts, field_name, question_fields
from pipeline.data.files import lines_of, read_text
from pipeline.data.spreadsheets import DELIMITERS, OFFICE_SUFFIXES, parse_spreadsheet

UNDISCLOSED = "__UNDISCLOSED__"
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
MAX_TEXT_CHARACTERS = 100_000
MAX_TURNS = 1000
MAX_OPTIONS = 1000
_Schema = TypeVar("_Schema", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Turn:
    question: str
    answers: tuple[str, ...] = ()  # none if it is still to be answered; several if they are references
    index: int = 0  # its place in the file's dialogue, by which the challenge names its answer
    options: tuple[str, ...] = ()  # of a multiple-choice question, whose `answers` are among them; some may be blank

    @property
    def answer(self) -> str:
        return self.answers[0]


@dataclass(frozen=True, slots=True)
class Dialogue:
    video: str
    caption: str  # the caption, then the summary
    turns: tuple[Turn, ...]
    unanswered: int = 0  # how many turns in the file had a blank answer, as against an undisclosed one
    independent: bool = False  # the questions only share a video, and none follows from another
    file: Path | None = field(default=None, compare=False)  # where it was read, which helps to tell its video

    @property
    def answered(self) -> tuple[Turn, ...]:
        return tuple(turn for turn in self.turns if turn.answers)

    def history(self, place: int) -> tuple[Turn, ...]:
        """The turns that `turns[place]` follows from. A multiple-choice question stands alone."""
        if self.independent or self.turns[place].options:
            return ()
        return tuple(turn for turn in self.turns[:place] if turn.answers and not turn.options)

    def is_followed(self, turn: Turn) -> bool:
        """Whether later turns may follow from this one."""
        return not (self.independent or turn.options or turn is self.turns[-1])

    def ending_at(self, place: int) -> "Dialogue":
        """One question, after its history."""
        return replace(self, turns=(*self.history(place), self.turns[place]))

    @property
    def has_history(self) -> bool:
        """Whether any answer follows from another."""
        return not self.independent and sum(not turn.options for turn in self.answered) > 1


class FileEntry(BaseModel, coerce_numbers_to_str=True, str_max_length=MAX_TEXT_CHARACTERS):
    """A part of a user's file."""


class VideoEntry(FileEntry):
    """An entry that names a video, and has either a `dialog` or a single question of its own."""

    image_id: str = Field(min_length=1, validation_alias=AliasChoices("image_id", *VIDEO))

    @model_validator(mode="before")
    @classmethod
    def _named_alike(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        fields = {field_name(key): part for key, part in value.items()}
        return ({"dialog": [fields]} if "question" in fields else {}) | fields | cls._derived(fields)

    @classmethod
    def _derived(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {}


class _FileTurn(FileEntry, str_strip_whitespace=True):
    question: str
    answer: list[str]
    options: list[str] = Field(max_length=MAX_OPTIONS)
    first_mark: str
    is_position: bool

    @model_validator(mode="before")
    @classmethod
    def _in_one_form(cls, value: Any) -> Any:
        return question_fields(value) if isinstance(value, dict) else value

    @property
    def references(self) -> list[str]:
        return [text for text in self.answer if text and text != UNDISCLOSED]


class _FileDialogue(VideoEntry, str_strip_whitespace=True):
    caption: list[str]
    dialog: list[_FileTurn] = Field(min_length=1, max_length=MAX_TURNS, fail_fast=True)
    independent: bool = False

    @classmethod
    def _derived(cls, fields: dict[str, Any]) -> dict[str, Any]:
        turns = fields["dialog"] if isinstance(fields.get("dialog"), list) else []
        first = next((turn for turn in turns[:1] if isinstance(turn, dict)), {})
        return {"caption": caption_texts(fields) or caption_texts({field_name(key): it for key, it in first.items()})}


class _File(BaseModel):
    dialogs: list[Any] = Field(min_length=1)


def read_value(path: Path) -> Any:
    """What a user's file holds, as the JSON value that it stands for. Its extension says which kind it is.

    A file of rows or lines gives its entries one at a time, since all of them would take many times its size.
    """
    suffix = path.suffix.lower()
    if suffix in OFFICE_SUFFIXES:
        raise UserError(f"{path} is in a spreadsheet program's own format. Save it as CSV in UTF-8.")
    text = read_text(path)
    if suffix in DELIMITERS:
        return parse_spreadsheet(text, path)
    if suffix in JSON_LINES_SUFFIXES:
        return (_parse_json(line, path, above) for above, line in enumerate(lines_of(text)) if line.strip())
    return _parse_json(text, path)


def _blank(_constant: str) -> None:
    """Python and pandas write a missing value as NaN."""


_JSON = json.JSONDecoder(parse_constant=_blank)


def _parse_json(text: str, path: Path, lines_above: int = 0) -> Any:
    try:
        return _JSON.decode(text.removesuffix("\n"))
    except json.JSONDecodeError as error:
        place = f"line {lines_above + error.lineno}, column {error.colno}"
        hint = " If it has one dialogue a line, name it .jsonl." if error.msg == "Extra data" else ""
        raise UserError(f"{path} is not valid JSON at {place}: {error.msg}.{hint}") from error
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} has nesting or a number far past those of a dialogue file.") from error


def checked(schema: type[_Schema], value: Any, path: Path, place: str = "") -> _Schema:
    """Check a user's JSON against `schema`. A bare list stands for `{"dialogs": [...]}`."""
    try:
        return schema.model_validate(value if isinstance(value, dict) or place else {"dialogs": value})
    except ValidationError as error:
        raise UserError(f"{path}: {first_problem(error, place)}. See docs/dialogues.md for the form.") from error


def read_dialogues(path: Path) -> list[Dialogue]:
    return parse_dialogues(read_value(path), path)


def parse_dialogues(value: Any, path: Path) -> list[Dialogue]:
    """Takes `value` apart as it goes, so that the file is not in memory in two forms at once."""
    if not isinstance(value, Iterator):
        entries = checked(_File, value, path).dialogs[::-1]
        value.clear()
        value = (entries.pop() for _ in range(len(entries)))
    dialogues, labels = [], []
    for place, raw in enumerate(value):
        entry = checked(_FileDialogue, raw, path, f"dialogs[{place}]")
        dialogues.append(_dialogue(entry, path))
        labels += [
            Label(turn.question, turn.options, text, filed.first_mark, filed.is_position)
            for turn, filed in zip(dialogues[-1].turns, entry.dialog, strict=True)
            for text in (turn.answers if turn.options else ())
        ]
    if not dialogues:
        raise UserError(f"{path} has no dialogues. See docs/dialogues.md for the form.")
    chosen = chosen_options(labels, path) if labels else []
    remaining = None if chosen is None else iter(chosen)
    for place, dialogue in enumerate(dialogues):
        if any(turn.options for turn in dialogue.turns):
            dialogues[place] = replace(dialogue, turns=tuple(_spelt_out(turn, remaining) for turn in dialogue.turns))
    return dialogues


def _spelt_out(turn: Turn, chosen: Iterator[str] | None) -> Turn:
    """With the text of the option that each answer means. Without `chosen`, what looked like options are none."""
    if chosen is None or not turn.options:
        return replace(turn, options=())
    plain = dict(zip(turn.options, without_letters(turn.options), strict=True))
    answers = tuple(plain[next(chosen)] for _ in turn.answers)
    return replace(turn, answers=answers, options=tuple(plain[option] for option in turn.options))


def _dialogue(entry: _FileDialogue, path: Path) -> Dialogue:
    return Dialogue(
        video=entry.image_id,
        caption=" ".join(entry.caption),
        turns=tuple(
            Turn(turn.question, tuple(turn.references), index, tuple(turn.options) if any(turn.options) else ())
            for index, turn in enumerate(entry.dialog)
        ),
        unanswered=sum(not any(turn.answer) for turn in entry.dialog),
        independent=entry.independent,
        file=path,
    )


def every_turn(dialogues: Sequence[Dialogue]) -> list[Dialogue]:
    """One dialogue for each turn, ending at that turn."""
    return [dialogue.ending_at(place) for dialogue in dialogues for place in range(len(dialogue.turns))]


def last_turns(dialogues: Sequence[Dialogue]) -> list[Dialogue]:
    return [dialogue.ending_at(len(dialogue.turns) - 1) for dialogue in dialogues]


def turns_to_answer(dialogues: Sequence[Dialogue], with_history: bool) -> list[Dialogue]:
    """What a file asks of a model, as one dialogue for each question.

    The challenge's files mark their last questions as undisclosed. In others, an answered turn before the last is there
    as history, unless the model reads none.
    """
    if any(len(d.answered) + d.unanswered < len(d.turns) for d in dialogues):
        return last_turns(dialogues)
    return [
        dialogue.ending_at(place)
        for dialogue in dialogues
        for place, turn in enumerate(dialogue.turns)
        if not (with_history and turn.answers and dialogue.is_followed(turn))
    ]
