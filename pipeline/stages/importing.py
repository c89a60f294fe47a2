"""The import stage: ready features, such as the challenge's, aligned in time and stored."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pipeline import console
from pipeline.catalogue.update import CatalogueUpdate
from pipeline.data.catalogue import Entry
from pipeline.data.errors import UserError
from pipeline.data.features import Features, FeatureSet, Stream, StreamSpec, resample_rows
from pipeline.data.files import key_of
from pipeline.data.scan import files_under, video_id
from pipeline.data.store import FeatureStore
from pipeline.stages.export import RECORD_FILE, TIMES, ExportRecord
from pipeline.stages.extract import Outcome
from pipeline.tracks.choice import remember_features
from pipeline.workspace import Workspace, exclusive, folder_name

# The organisers' rows a second: I3D every 4 frames at 24 a second, VGGish about every 0.48 s.
CHALLENGE_RATES: dict[Stream, float] = {"rgb": 6.0, "flow": 6.0, "audio": 1 / 0.48}
MAX_VALUES = 2**29  # in one file: 12 hours of the organisers' I3D rows


def import_features(
    workspace: Workspace, folders: dict[Stream, Path], name: str, rate: float | None, overwrite: bool
) -> Outcome:
    files = {stream: _arrays_under(folder) for stream, folder in folders.items()}
    specs = {s: StreamSpec(extractor=folder_name(name), width=_width(paths)) for s, paths in files.items()}
    feature_set = FeatureSet(name=name, windowing=None, streams=specs)
    store = workspace.store(feature_set)
    names = sorted({video for paths in files.values() for video in paths})
    exported, computed = _exported_beside(*next(iter(folders.items()))), 0
    with exclusive(workspace.features, "storing features"), console.Meter("Importing", len(names)) as meter:
        store.remove_partials()
        update = CatalogueUpdate(workspace, overwrite, feature_set)
        for done, video in enumerate(names, start=1):
            paths = {stream: found[video] for stream, found in files.items() if video in found}
            times, video_sha256 = exported(video)
            times = None if rate else times
            try:
                if absent := [str(folders[stream]) for stream in folders if stream not in paths]:
                    raise UserError(f"there is no {video}.npy in {' or '.join(absent)}")
                sources = [update.hashed(path) for path in filter(None, [*paths.values(), times])]
                content = key_of([[source.sha256 for source in sources], rate])
                if store.missing(content):
                    _store_aligned(store, content, paths, rate, times)
                    computed += 1
                update.add(Entry(content=content, sources=sources, name=video, video_sha256=video_sha256))
            except UserError as error:
                update.fail(str(next(iter(paths.values()))), str(error))
            meter.update(done, f"{done:,}/{len(names):,} videos")
        if ready := update.finish():
            remember_features(workspace, feature_set, None)
    return Outcome(feature_set, ready, computed, update.failures)


def _exported_beside(stream: Stream, folder: Path) -> Callable[[str], tuple[Path | None, str | None]]:
    """For a folder in `export`'s layout, or a part of one: each video's file of times, and the video's hash."""
    folder = folder.resolve()
    top = next((above for above in (folder, *folder.parents) if above.name == stream), folder)
    videos = ExportRecord.read_or_new(top.parent / RECORD_FILE).videos if top.name == stream else {}

    def find(video: str) -> tuple[Path | None, str | None]:
        video_id = (folder.relative_to(top) / video).as_posix()
        times = top.parent / TIMES / f"{video_id}.npy"
        return (times, videos.get(video_id)) if times.is_file() else (None, None)

    return find


def _store_aligned(
    store: FeatureStore, content: str, paths: dict[Stream, Path], rate: float | None, times_path: Path | None
) -> None:
    """Every stream spans the whole video, so the faster ones are averaged down to the slowest one's rows."""
    arrays = {stream: _read_rows(path) for stream, path in paths.items()}
    for stream, rows in arrays.items():
        if rows.shape[1] != (width := store.feature_set.streams[stream].width):
            raise UserError(f"{paths[stream]} has rows of {rows.shape[1]} values, and the others have {width}")
    count = min(map(len, arrays.values()))
    if times_path:
        times = _read_rows(times_path, np.float64)
        if times.shape != (count, 2) or (times[:, 0] > times[:, 1]).any():
            raise UserError(f"{times_path} is not the start and end of {count} rows. Pass --rate to ignore it")
    else:
        first = next(iter(arrays))
        edges = np.linspace(0, len(arrays[first]) / (rate or CHALLENGE_RATES[first]), count + 1)
        times = np.stack([edges[:-1], edges[1:]], axis=1)
    for stream, rows in arrays.items():
        store.tracks[stream].write(content, Features(resample_rows(rows, count), times))


def _arrays_under(folder: Path) -> dict[str, Path]:
    paths = list(files_under(folder.resolve(), {".npy"})) if folder.is_dir() else []
    if not paths:
        raise UserError(f"There are no .npy files under {folder}. Name a folder with one file for each video.")
    return {video_id(path, folder.resolve()): path for path in paths}


def _width(paths: dict[str, Path]) -> int:
    for path in paths.values():
        try:
            return int(_read_rows(path).shape[1])
        except UserError as error:
            problem = error
    raise UserError(f"{problem}.")


def _read_rows(path: Path, dtype: type = np.float32) -> np.ndarray:
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")  # refuses pickled objects
        if mapped.size > MAX_VALUES:
            raise UserError(f"{path} has {mapped.size:,} values, and the limit is {MAX_VALUES:,}")
        rows: np.ndarray = np.array(mapped, dtype)
    except (ValueError, TypeError, EOFError) as error:
        raise UserError(f"{path} is not an array of numbers in NumPy's format") from error
    if rows.ndim != 2 or not rows.size:
        raise UserError(f"{path} has the shape {rows.shape}, where [rows, values] is expected")
    if not np.isfinite(rows).all():
        raise UserError(f"{path} has values that are not finite")
    return rows
