"""Multiple choice: where a record has its options, and which one its answer means."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.data.errors import UserError

_OPTION_NAME = re.compile(r"((?:option|choice|opt|candidate|answer|ans)s?_?|a(?=\d)|(?=[a-z]$))([a-z]|\d{1,2})")
_LETTER = re.compile(r"\(?([a-z])[.)]?", re.IGNORECASE)
_NUMBER = re.compile(r"(\d{1,3})(?:\.0+)?")  # pandas writes 2.0 in a column that has gaps


@dataclass(frozen=True, slots=True)
class Label:
    """A multiple-choice question's answer, as the file gives it."""

    question: str
    options: Sequence[str]
    text: str
    first_mark: str  # of the options' own names: 0, 1, a, or none for a list
    is_position: bool  # its field's name says that it is not the option's text


def option_names(names: Iterable[str]) -> tuple[list[str], str]:
    """Those of a record's field names that hold options, in order, and the first one's mark: `0`, `1` or `a`."""
    families: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _OPTION_NAME.fullmatch(name):
            families.setdefault(match[1], {})[match[2]] = name
    for _, family in sorted(families.items(), reverse=True):  # bare letters last
        for first in "01a":
            marks = [chr(ord(first) + k) if first == "a" else str(int(first) + k) for k in range(26)]
            count = next((k for k, mark in enumerate(marks) if mark not in family), len(marks))
            if count >= 2:
                return [family[mark] for mark in marks[:count]], first
    return [], ""


def without_letters(options: Sequence[str]) -> list[str]:
    """`A. cat`, `B. dog` -> `cat`, `dog`"""
    parts = [option.partition(" ") for option in options]
    in_order = all(
        len(mark) > 1 and by_letter(mark, options) == o for (mark, _, _), o in zip(parts, options, strict=True)
    )
    return [text.strip() for _, _, text in parts] if in_order and all(text for _, _, text in parts) else list(options)


def looks_like_position(text: str) -> bool:
    return bool(_LETTER.fullmatch(text) or _NUMBER.fullmatch(text))


def by_text(text: str, options: Sequence[str]) -> str | None:
    alike = (option for option in options if option.casefold() == text.casefold())
    return text if text in options else next(alike, None)


def by_letter(text: str, options: Sequence[str]) -> str | None:
    match = _LETTER.fullmatch(text)
    return _at(options, ord(match[1].lower()) - ord("a")) if match else None


def _by_number(label: Label, first: int) -> str | None:
    match = _NUMBER.fullmatch(label.text)
    return _at(label.options, int(match[1]) - first) if match else None


def _by_name(label: Label) -> str | None:
    """As a column is named, `a1` or `Option B`; or as an option is printed, `B. dog` or `(B) dog`."""
    if match := _OPTION_NAME.fullmatch("_".join(label.text.lower().split())):
        numbered = replace(label, text=match[2])
        return by_letter(match[2], label.options) or _by_number(numbered, int(label.first_mark == "1"))
    mark, _, text = label.text.partition(" ")
    option = by_letter(mark, label.options) if len(mark) > 1 else None
    return option and by_text(text.strip(), [option])


def _at(options: Sequence[str], index: int) -> str | None:
    return options[index] or None if 0 <= index < len(options) else None


def chosen_options(labels: Sequence[Label], path: Path) -> list[str] | None:
    """Each label's option; or None, if the answers have nothing to do with what looked like options.

    One way of reading must fit the whole file, so that `1` means the same in every row. Numbers that fit both from 0
    and from 1 count as the options' names do, and in a list from 0.
    """
    spelt = [
        [None if label.is_position else by_text(label.text, label.options) for label in labels],
        [by_letter(label.text, label.options) for label in labels],
        [_by_name(label) for label in labels],
    ]
    as_named = [_by_number(label, int(label.first_mark == "1")) for label in labels]
    counted = [[_by_number(label, first) for label in labels] for first in (0, 1)]
    if any(label.first_mark == "a" for label in labels) and all(map(all, counted)) and not any(map(all, spelt)):
        raise UserError(f"{path}: the answers' numbers could count the options from 0 or from 1. Give letters instead.")
    best = max([*spelt, as_named, *counted], key=lambda found: sum(map(bool, found)))
    if not any(best) and not all(looks_like_position(label.text) for label in labels):
        return None
    for label, option in zip(labels, best, strict=True):
        if not option:
            raise UserError(
                f'{path}: the answer "{label.text[:40]}" is not one of the options of "{label.question[:60]}".\n'
                "Give the option's text, its letter or its number, in the same way throughout the file."
            )
    return [option for option in best if option]
