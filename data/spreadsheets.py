"""Dialogues as a spreadsheet saves them: CSV or TSV, one row a question."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data.errors import UserError

_NEEDED = ("video", "question", "answer")
_COLUMNS = (*_NEEDED, "caption")
_MAX_LINES_ABOVE_HEADER = 20
_MAX_HEADER_CHARACTERS = 100_000  # within what the csv module takes for one cell


def parse_spreadsheet(text: str, path: Path) -> list[dict[str, Any]]:
    """Entries of the JSON form. Neighbouring rows are one dialogue until the video or the caption changes."""
    entries: list[dict[str, Any]] = []
    for line, row in _rows(text, path):
        last = entries[-1] if entries else {}
        video = row["video"] or last.get("image_id")  # a merged cell is saved in its first row only
        if not video or not row["question"]:
            raise UserError(f"{path}, line {line}: there is no {'question' if video else 'video'}. Fill it in.")
        caption = row.get("caption", "")
        if video != last.get("image_id") or (caption and last["caption"] not in ("", caption)):
            entries.append({"image_id": video, "caption": "", "dialog": []})
        entries[-1]["caption"] = entries[-1]["caption"] or caption
        entries[-1]["dialog"].append({"question": row["question"], "answer": row["answer"]})
    return entries


def _rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows that hold anything, each with the line that it starts on."""
    lines = io.StringIO(text).readlines()
    above, delimiter, names = _header(lines, path)
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise UserError(f"{path}, line {line}: there are more cells than columns. Put text in quotes.")
            row = dict.fromkeys(_NEEDED, "") | {
                n: c.strip() for n, c in zip(names, cells, strict=False) if n in _COLUMNS
            }
            if any(row.values()) and any(row[name].lower() != name for name in _NEEDED):  # not the header again
                yield line, row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Check the quotes.") from error


def _header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """How many lines reach to the header's end, the delimiter, and the column names."""
    for count, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER], start=1):
        for delimiter in ",;\t|":
            [cells] = csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True)
            names = [cell.strip().lower() for cell in cells]
            if set(_NEEDED) <= set(names):
                if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise UserError(f"{path} has two columns named {twice[0]}. Rename one.")
                return count, delimiter, names
    raise UserError(f"{path} has no row that names the columns {', '.join(_NEEDED)}. Add one above the others.")
