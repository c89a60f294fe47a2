"""Answer files, in the challenge's format or as plain records, and the references that they are scored against."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from pipeline.data.dialogues import (
    JSON_LINES_SUFFIXES,
    UNDISCLOSED,
    Dialogue,
    FileEntry,
    VideoEntry,
    checked,
    parse_dialogues,
    read_value,
)
from pipeline.data.errors import UserError, name_some
from pipeline.data.files import FORMAT_VERSION, json_bytes, read_text
from pipeline.data.spreadsheets import DELIMITERS, spreadsheet_bytes, spreadsheet_rows

CUT_OFF = "..."  # ends an answer that reached `max_tokens`


@dataclass(frozen=True)
class Item:
    """An answer, or the references for one."""

    video: str
    turn: int
    question: str | None
    texts: tuple[str, ...]
    is_last: bool = True
    options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.video}_{self.turn}"


@dataclass(frozen=True)
class References:
    items: list[Item]
    official: bool  # the challenge's multi-reference form, as against a labelled dialogue file


def result_entries(dialogues: Sequence[Dialogue], answers: Sequence[str], answers_only: bool) -> list[dict[str, Any]]:
    shared = _shared_names((f"{d.video}_{turn.index}", turn.question) for d in dialogues for turn in d.turns)
    entries = []
    for dialogue, answer in zip(dialogues, answers, strict=True):
        *history, last = dialogue.turns
        turns = [{"question": turn.question, "answer": turn.answer} for turn in history if not answers_only]
        asked = {"question": last.question} if not answers_only or f"{dialogue.video}_{last.index}" in shared else {}
        entries.append({"image_id": dialogue.video, "turn": last.index, "dialog": [*turns, asked | {"answer": answer}]})
    return entries


def answer_file_bytes(path: Path, entries: Sequence[dict[str, Any]], generated_with: dict[str, Any]) -> bytes:
    """CSV, TSV or JSON Lines, with a record for each answer, or else the challenge's JSON: by the file's extension."""
    records = [
        {"video": entry["image_id"], "turn": entry["turn"], "question": "", **entry["dialog"][-1]}
        | {key: entry[key] for key in ["written_caption", "moments"] if key in entry}
        for entry in entries
    ]
    if delimiter := DELIMITERS.get(path.suffix.lower()):
        return spreadsheet_bytes([list(records[0]), *(list(record.values()) for record in records)], delimiter)
    if path.suffix.lower() in JSON_LINES_SUFFIXES:
        return "".join(json.dumps(record) + "\n" for record in records).encode()
    return json_bytes({"format_version": FORMAT_VERSION, "generated_with": generated_with, "dialogs": entries})


def _shared_names(named_questions: Iterable[tuple[str, str | None]]) -> set[str]:
    """Two dialogues about one video can share a name; their questions tell them apart."""
    return {name for name, count in Counter(name for name, _ in set(named_questions)).items() if count > 1}


class _ResultTurn(FileEntry):
    question: str | None = None
    answer: str | None = None


class _Result(VideoEntry):
    turn: int | None = None
    dialog: list[_ResultTurn] = Field(min_length=1)


class _Results(BaseModel):
    dialogs: list[_Result] = Field(fail_fast=True)


class _Image(BaseModel):
    id: int
    name: str = Field(pattern=r"^.+_\d+$")


class _Annotation(FileEntry):
    image_id: int
    caption: str


class _Official(BaseModel):
    images: list[_Image] = Field(min_length=1)
    annotations: list[_Annotation]


def read_answers(path: Path) -> list[Item]:
    """Each dialogue's last answer. One that stands alone, with no `turn`, does not say which turn it is: -1."""
    items = []
    is_sheet = path.suffix.lower() in DELIMITERS
    value = (
        [row | {"turn": row.get("turn") or None} for _, row in spreadsheet_rows(read_text(path), path)]
        if is_sheet
        else read_value(path)
    )
    results = checked(_Results, value, path).dialogs
    for result in results:
        last = result.dialog[-1]
        turn = result.turn if result.turn is not None else len(result.dialog) - 1 or -1
        if last.answer is not None and last.answer != UNDISCLOSED:
            items.append(Item(result.image_id, turn, last.question, (last.answer,)))
    if results and not items:
        raise UserError(f"{path} has questions but no answers. Pass the file that `generate` wrote.")
    return items


def read_references(path: Path) -> References:
    value = read_value(path)
    if not (isinstance(value, dict) and "annotations" in value):
        references = labelled_references(parse_dialogues(value, path))
    else:
        official = checked(_Official, value, path)
        texts = defaultdict(list)
        for annotation in official.annotations:
            texts[annotation.image_id].append(annotation.caption)
        names = [(image.name.rpartition("_"), image.id) for image in official.images]
        items = [Item(video, int(turn), None, tuple(texts[key])) for (video, _, turn), key in names]
        references = References(items, official=True)
    if not references.items:
        raise UserError(f"{path} has no answers to score against. Pass a file that has them.")
    if bare := [item.name for item in references.items if not item.texts]:
        raise UserError(f"{path} has no reference answer for {name_some(bare)}. Pass a file that has them.")
    return references


def labelled_references(dialogues: Sequence[Dialogue]) -> References:
    items = [
        Item(d.video, turn.index, turn.question, turn.answers, not d.is_followed(turn), turn.options)
        for d in dialogues
        for turn in d.turns
        if turn.answers or (turn is d.turns[-1] and not d.unanswered)  # undisclosed is reported, blank left out
    ]
    return References(items, official=False)


def match(answers: Sequence[Item], references: References, source: object) -> list[tuple[Item, str]]:
    """Each reference with its answer. Earlier turns count only if the answers go beyond last ones."""
    items, found, twice = references.items, {}, []
    for places, given in _candidates(answers, items).items():
        free = list(places) if len(given) >= len(places) else sorted(places, key=lambda at: not items[at].is_last)
        turns = {items[at].turn for at in places}
        for answer in sorted(given, key=lambda answer: answer.turn not in turns):
            if not free:
                twice.append(items[places[0]].name)
                break
            fitting = [at for at in free if answer.texts[0] in items[at].options] or free
            place = next((at for at in fitting if items[at].turn == answer.turn), fitting[0])
            free.remove(place)
            found[place] = answer.texts[0]
    all_turns = any(not items[place].is_last for place in found)
    wanted = [place for place, item in enumerate(items) if item.is_last or all_turns]
    if missing := [items[place].name for place in wanted if place not in found]:
        raise UserError(
            f"{source} lacks {len(missing):,} of the {len(wanted):,} answers: {name_some(missing)}.\n"
            "Answer the very questions that these references belong to."
        )
    if twice:
        raise UserError(f"{source} answers {name_some(twice)} more than once. Keep one answer for each.")
    return [(items[place], found[place]) for place in wanted]


def _candidates(answers: Sequence[Item], items: Sequence[Item]) -> dict[tuple[int, ...], list[Item]]:
    """The answers, by the references that they could be for: those with their question, or else with their turn."""
    by_question, by_turn, last_turns = defaultdict(list), defaultdict(list), defaultdict(list)
    for place, item in enumerate(items):
        by_question[item.video, _wording(item.question)].append(place)
        by_turn[item.video, item.turn].append(place)
        if item.is_last:
            last_turns[item.video].append(item.turn)
    candidates = defaultdict(list)
    for answer in answers:
        if answer.question and items[0].question is not None:
            places = by_question[answer.video, _wording(answer.question)]
        else:
            lone = last_turns[answer.video]
            places = by_turn[answer.video, answer.turn if answer.turn >= 0 else lone[0] if len(lone) == 1 else 0]
        if len({_wording(items[place].question) for place in places}) == 1:
            candidates[tuple(places)].append(answer)
    return candidates


def repeated_questions(items: Sequence[Item]) -> int:
    """How many ask what another has asked about the same video."""
    asked = [(item.video, _wording(item.question), item.options) for item in items if item.question]
    return len(asked) - len(set(asked))


def _wording(question: str | None) -> str:
    return "".join((question or "").casefold().split()).rstrip("?.")
