"""The export stage: rows as plain .npy files, and captions and transcripts as subtitles and JSON."""

import io
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pipeline import console
from pipeline.data.catalogue import Catalogue
from pipeline.data.errors import UserError, name_some
from pipeline.data.features import STREAMS, FeatureSet
from pipeline.data.files import Document, remove_partials, write_bytes
from pipeline.data.subtitles import SubtitleFormat, lines_file
from pipeline.data.texts import TextTrack
from pipeline.tracks.choice import text_tracks
from pipeline.workspace import Workspace

TIMES = "times"
RECORD_FILE = ".exported.json"


class ExportRecord(Document):
    """Lets a model of imported rows tell a video from another of the same name."""

    videos: dict[str, str] = {}  # id -> the video file's SHA-256


def export(
    workspace: Workspace, output: Path, features: str | None, subtitles: SubtitleFormat, overwrite: bool
) -> dict[str, Any]:
    if subtitles not in ("srt", "vtt"):
        raise UserError(f"Subtitles are srt or vtt, not {subtitles}.")
    tracks = text_tracks(workspace, language=workspace.memory.language)
    texts: dict[str, int] = {
        kind: _export_text(workspace, track, output, subtitles, overwrite) for kind, track in tracks.items()
    }
    report: dict[str, Any] = {"features": None, "output": str(output), "exported": 0, "left_out": [], **texts}
    if features or workspace.feature_sets() or not any(texts.values()):
        return report | _export_rows(workspace, workspace.feature_set(features), output, overwrite)
    return report


def _export_text(
    workspace: Workspace, track: TextTrack, output: Path, subtitles: SubtitleFormat, overwrite: bool
) -> int:
    """Returns the number of videos."""
    count, folder = 0, output / track.kind
    is_begun = any(track.root.glob(f"{track.kind}-*"))
    for name, entry in _checked(workspace.catalogue(), output).videos.items() if is_begun else ():
        lines = None if entry.is_stale() else track.read_any(entry.content)
        for form in ("srt", "vtt", "json"):
            if (path := folder / f"{name}.{form}").exists() and lines is None:
                _remove_outdated(path, overwrite)
            elif lines is not None and (form in (subtitles, "json") or path.exists()):
                _write(path, lines_file(lines, form), overwrite)
        count += lines is not None
    return count


def _checked(catalogue: Catalogue, output: Path) -> Catalogue:
    for name in [*catalogue.videos, *(entry.name for entry in catalogue.entries)]:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise UserError(f"The video id {name} leads out of {output}. Extract into a new workspace.")
    return catalogue


def _export_rows(workspace: Workspace, feature_set: FeatureSet, output: Path, overwrite: bool) -> dict[str, Any]:
    store, catalogue = workspace.store(feature_set), _checked(workspace.catalogue(feature_set), output)
    entries, every_stream = catalogue.videos, {*STREAMS, *store.tracks}
    for folder in {(output / kind / name).parent for kind in [*store.tracks, TIMES] for name in entries} | {output}:
        remove_partials(folder)
    record, left_out = ExportRecord.read_or_new(output / RECORD_FILE), []
    try:
        # Files under a former id would pass for another video of that name.
        plain_names = {entry.name for entry in entries.values()}
        for name in ({entry.name for entry in catalogue.entries} & record.videos.keys()) - entries.keys():
            if overwrite or name in plain_names:
                _remove(output, name, every_stream, overwrite)
                del record.videos[name]
        with console.Meter("Exporting", len(entries)) as meter:
            for done, (name, entry) in enumerate(entries.items(), start=1):
                video = entry.video_sha256 if feature_set.imported else entry.content
                is_stale = entry.is_stale()
                is_current = not (is_stale or store.missing(entry.content))
                # Another set's exported streams are removed only if the video has changed.
                has_changed = is_stale or record.videos.get(name, video) != video
                if has_changed or not (is_current or name in record.videos):
                    _remove(output, name, every_stream if has_changed else store.tracks, overwrite)
                    record.videos.pop(name, None)
                if not is_current:
                    left_out.append(name)
                    continue
                parts = {stream: track.read(entry.content) for stream, track in store.tracks.items()}
                for stream, part in parts.items():
                    _write(output / stream / f"{name}.npy", _npy(part.rows), overwrite)
                _write(output / TIMES / f"{name}.npy", _npy(part.times_seconds), overwrite)
                record.videos |= {name: video} if video else {}
                meter.update(done, f"{done:,}/{len(entries):,} videos")
    finally:
        if record != ExportRecord.read_or_new(output / RECORD_FILE):
            record.write(output / RECORD_FILE)
    if left_out:
        console.note(f"Left out for lack of current features in this set: {name_some(left_out)}.")
    exported = len(entries) - len(left_out)
    return {"features": feature_set.key, "exported": exported, "left_out": left_out}


def _remove(output: Path, name: str, streams: Iterable[str], overwrite: bool) -> None:
    """Rows that an earlier export left would pass for those of the video as it is now."""
    for path in filter(Path.exists, (output / stream / f"{name}.npy" for stream in streams)):
        _remove_outdated(path, overwrite)
    if overwrite and not any((output / stream / f"{name}.npy").exists() for stream in STREAMS):
        (output / TIMES / f"{name}.npy").unlink(missing_ok=True)


def _remove_outdated(path: Path, overwrite: bool) -> None:
    if not overwrite:
        raise UserError(f"{path} is out of date. Pass --overwrite, or another --output.")
    path.unlink()


def _npy(array: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def _write(path: Path, content: bytes, overwrite: bool) -> None:
    if path.exists() and path.read_bytes() == content:
        return
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists and holds something else. Pass --overwrite, or another --output.")
    write_bytes(path, content)
