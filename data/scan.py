"""Finding the files under a folder, and the id of each."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from unicodedata import normalize


def files_under(folder: Path, suffixes: Collection[str], _inside: tuple[Path, ...] = ()) -> Iterator[Path]:
    """In name order. Hidden files are clutter, and a link is followed unless it leads back."""
    inside = (*_inside, folder.resolve())
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry.path)
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
            continue
        if path.is_dir():
            if not any(seen.is_relative_to(path.resolve()) for seen in inside):
                yield from files_under(path, suffixes, inside)
        elif path.suffix.lower() in suffixes:
            yield path


def video_id(path: Path, folder: Path) -> str:
    # macOS spells an accent in a file name differently from one that is typed.
    return normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
