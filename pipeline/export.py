"""The export stage: stored rows as plain .npy files."""

import io
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from data.errors import UserError, name_some
from data.files import remove_partials, write_bytes
from pipeline import console
from pipeline.workspace import Workspace


def export(workspace: Workspace, output: Path, features: str | None, overwrite: bool) -> dict[str, Any]:
    feature_set = workspace.feature_set(features)
    store, entries = workspace.store(feature_set), workspace.catalogue(feature_set).videos
    for name in entries:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise UserError(f"The video id {name} leads out of {output}. Extract into a new workspace.")
    for folder in {(output / kind / name).parent for kind in [*store.folders, "times"] for name in entries}:
        remove_partials(folder)
    left_out = []
    with console.Meter("Exporting", len(entries)) as meter:
        for done, (name, entry) in enumerate(entries.items(), start=1):
            if store.missing_streams(entry.content) or entry.is_stale():
                left_out.append(name)
                continue
            parts = {stream: store.read_stream(entry.content, stream) for stream in store.folders}
            for stream, part in parts.items():
                _write(output / stream / f"{name}.npy", part.rows, overwrite)
            _write(output / "times" / f"{name}.npy", part.times_seconds, overwrite)
            meter.update(done, f"{done:,}/{len(entries):,} videos")
    if left_out:
        console.note(f"Left out for lack of current features in this set: {name_some(left_out)}.")
    exported = len(entries) - len(left_out)
    return {"features": feature_set.key, "output": str(output), "exported": exported, "left_out": left_out}


def _write(path: Path, array: np.ndarray, overwrite: bool) -> None:
    content = io.BytesIO()
    np.save(content, array)
    if path.exists():
        if path.read_bytes() == content.getvalue():
            return
        if not overwrite:
            raise UserError(f"{path} exists and holds something else. Pass --overwrite, or another --output.")
    write_bytes(path, content.getvalue())
