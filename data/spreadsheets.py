"""Dialogues and answers as a spreadsheet has them: CSV or TSV, one row a question."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pipeline.data.catalogue import VIDEO_SUFFIXES
from pipeline.data.choices import option_names
from pipeline.data.errors import UserError
from pipeline.data.fields import ANSWER, OPTIONS, POSITION, VIDEO, field_name, is_caption, question_fields
from pipeline.data.files import lines_of

DELIMITERS = {".csv": ",", ".tsv": "\t"}  # that we write; any is read
OFFICE_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_KNOWN = ("video", "question", "caption", "summary", *ANSWER, *POSITION, *OPTIONS)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMBERS = re.compile(r"\[[-\d.,\s]+\]")  # as an answer, this is a text, such as a box's corners
_MAX_LINES_ABOVE_HEADER = 20
_MAX_HEADER_CHARACTERS = 100_000  # within what the csv module takes for one cell
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")  # with any apostrophes before it, so that guarding can be undone


def parse_spreadsheet(text: str, path: Path) -> Iterator[dict[str, Any]]:
    """Entries of the JSON form. Neighbouring rows are one dialogue until the video or the caption changes."""
    entry: dict[str, Any] = {}
    for line, row in spreadsheet_rows(text, path):
        video = row["video"] or entry.get("image_id")  # a merged cell is saved in its first row only
        if not video or not row["question"]:
            raise UserError(f"{path}, line {line}: there is no {'question' if video else 'video'}. Fill it in.")
        captions = {name: _listed(row[name]) for name in filter(is_caption, row) if row[name]}
        if video != entry.get("image_id") or any(entry.get(name, cell) != cell for name, cell in captions.items()):
            if entry:
                yield entry
            entry = {"image_id": video, "dialog": []}
        entry |= captions
        turn: dict[str, Any] = row | {name: _listed(row[name]) for name in (*ANSWER, *OPTIONS) if name in row}
        for name in (name for name in OPTIONS if _NUMBERS.fullmatch(row.get(name, ""))):
            turn[name] = re.findall(r"[-\d.]+", row[name])
        try:
            question_fields(turn)
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}.") from error
        if len(entry["dialog"]) == 1 and entry["dialog"][0]["question"] == row["question"]:
            entry["independent"] = True  # nobody begins so, and one answer must not give the next away
        entry["dialog"].append(turn)
    if entry:
        yield entry


def spreadsheet_rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows that hold anything, each with the line that it starts on."""
    lines = lines_of(text)
    above, delimiter, names = _header(lines, path)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if again := _column_names(cells, path):  # files were joined, and each has its own order
                names = again
            elif any(cell.strip() for cell in cells[len(names) :]):
                raise UserError(f"{path}, line {line}: there are more cells than columns. Put text in quotes.")
            elif _has_swallowed_rows(cells, delimiter, names):
                raise UserError(
                    f"{path}, line {line}: a quote opens here and takes in the rows after it. Close it, or remove it."
                )
            else:
                row = dict.fromkeys(names, "") | {n: _unguarded(c).strip() for n, c in zip(names, cells, strict=False)}
                if any(row.get(name) for name in _KNOWN):
                    yield line, row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Check the quotes.") from error


def spreadsheet_bytes(rows: Iterable[Sequence[object]], delimiter: str) -> bytes:
    """With the byte-order mark by which Excel knows UTF-8, and an apostrophe before what it would run as a formula."""
    text = io.StringIO()
    guarded = ([f"'{cell}" if _FORMULA.match(str(cell)) else cell for cell in row] for row in rows)
    # Always in quotes, because a spreadsheet that splits at semicolons would start a new cell within the text.
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(guarded)
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _has_swallowed_rows(cells: Sequence[str], delimiter: str, names: Sequence[str]) -> bool:
    """A cell may have several lines. But if each is a row once the quotes are taken as text, a quote has strayed."""
    if not any("\n" in cell for cell in cells):
        return False
    _, *rows = (line.split(delimiter) for line in delimiter.join(cells).split("\n") if line.strip())
    video, question = names.index("video"), names.index("question")
    if not rows or any(not max(video, question) < len(row) for row in rows):
        return False
    # Commas and semicolons also divide sentences, but those do not begin with one word, as a row does with an id.
    return delimiter not in ",;" or all(
        Path(row[video]).suffix.lower() in VIDEO_SUFFIXES or (len(row) == len(names) and len(row[video].split()) == 1)
        for row in rows
    )


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _listed(cell: str) -> list[str] | str:
    """A list of texts in one cell, as JSON, Python or NumPy writes it. Any other cell stays as it is."""
    if re.fullmatch(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)+\]", cell):
        with suppress(ValueError):
            return list(json.loads(cell))
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(text) for text in re.findall(_QUOTED, cell)]
    return cell


def _column_names(cells: Sequence[str], path: Path) -> list[str] | None:
    """If these cells are a header."""
    if not any("question" in cell.lower() for cell in cells):
        return None
    names = list(map(field_name, cells))
    if not ("question" in names and set(VIDEO) & set(names)):
        return None
    names[names.index(next(name for name in VIDEO if name in names))] = "video"
    if twice := [name for name in (*_KNOWN, *option_names(names)[0]) if names.count(name) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]}. Rename one.")
    return names


def _header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    """How many lines reach to the header's end, the delimiter, and the column names."""
    for count, line in enumerate(islice(lines, _MAX_LINES_ABOVE_HEADER), start=1):
        for delimiter in ",;\t|":
            [cells] = csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True)
            if names := _column_names(cells, path):
                return count, delimiter, names
    raise UserError(f"{path} has no row that names the columns video and question. Add one above the others.")
