"""Progress, failures and evidence, in words for a visitor, who knows nothing of tracks or of the server's folders."""

import logging
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import console
from pipeline.data.errors import UserError
from pipeline.data.hub import is_out_of_memory
from pipeline.web.records import Evidence, EvidenceSpan

if TYPE_CHECKING:
    from pipeline.models import evidence

UNEXPECTED = "Something went wrong on the server. Its terminal has the details."
_STREAMS = {"rgb": "the picture", "flow": "the motion", "audio": "the sound"}
_ABSOLUTE_PATH = re.compile(r"(?<![\w:/.~-])(?:/+[^\s/'\"()]+)+/?")
_LOGIN_IN_ADDRESS = re.compile(r"(?<=://)[^\s/]*@")


@dataclass(frozen=True)
class Activity:
    text: str
    share: float | None = None  # how far it is, where that is known


def activity_of(share: float, title: str, otherwise: str, has_watched: bool = False) -> Activity:
    """For what `progress_to` reports. Between meters and as one begins, networks load, which takes an unknown time."""
    if share >= 1:
        return Activity(otherwise)
    if title.startswith("Downloading"):
        return Activity(f"{title}. This is needed only once.", share)
    if title.startswith("Extracting"):
        return Activity("Listening to the video" if has_watched else "Watching the video", share or None)
    return Activity(otherwise, share or None)


class Explainer:
    """Gives the terminal all of a failure, and the visitor a version without the server's paths."""

    def __init__(self, private_folders: Iterable[Path]) -> None:
        # Named folders are found even where they are relative, or have spaces in them.
        self._folders = {str(form) for folder in private_folders for form in (folder, *_spellings(folder))} - {".", "/"}

    def explain(self, error: Exception, names: Mapping[Path, str] | None = None) -> str:
        """`names` says what the visitor calls some files."""
        if isinstance(error, UserError):
            console.note(str(error))
            return self._without_paths(str(error), names or {})
        if isinstance(error, OSError) and error.strerror:
            console.note(str(error))
            return f"The server cannot read or write a file: {error.strerror}."
        logging.getLogger("pipeline").error(f"Unexpected {type(error).__name__}: {error}", exc_info=error)
        if is_out_of_memory(error):
            return "The server has too little free memory."
        return UNEXPECTED

    def _without_paths(self, text: str, names: Mapping[Path, str]) -> str:
        known = {str(form): name for path, name in names.items() for form in (path, *_spellings(path))}
        folders = "|".join(map(re.escape, sorted(self._folders, key=len, reverse=True)))
        patterns = [
            *map(re.escape, sorted(known, key=len, reverse=True)),
            rf"(?<![\w/.-])(?:{folders})(?:/[^\s/'\"()]+)+",
            *(rf"{re.escape(folder)}\b" for folder in self._folders if folder.startswith("/") and " " in folder),
            _ABSOLUTE_PATH.pattern,
        ]
        text = _LOGIN_IN_ADDRESS.sub("", text)
        return re.sub("|".join(patterns), lambda path: known.get(path[0]) or Path(path[0]).name, text)


def _spellings(path: Path) -> tuple[Path, ...]:
    return path.absolute(), path.resolve(), path.parent.resolve() / path.name


def evidence_of(found: "evidence.Evidence") -> Evidence:
    from pipeline.models.evidence import NOTABLE_DROP  # which loads torch

    if (drop := found.stream_drops[found.stream]) < NOTABLE_DROP:
        return Evidence(summary="This answer hardly depends on what is in the video.")
    most = max(span.drop for span in found.spans)
    when = "chiefly where the bar is strongest" if most >= NOTABLE_DROP else "all through the video"
    spans = [
        EvidenceSpan(
            start_seconds=span.start_seconds,
            end_seconds=span.end_seconds,
            weight=max(0, span.drop) / max(NOTABLE_DROP, most),
        )
        for span in found.spans
    ]
    stream, loss = _STREAMS.get(found.stream, found.stream), 1 - math.exp(-drop)
    less = "over 99%" if loss > 0.99 else f"{loss:.0%}"
    summary = f"This answer rests most on {stream}, {when}. Without {stream}, it would be {less} less likely."
    return Evidence(summary=summary, spans=spans)
