"""`extract --dry-run`: what an extraction would take. It writes nothing and downloads nothing."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pipeline.catalogue.update import FoundVideos
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UserError
from pipeline.extractors.video.messages import Failed, Progress
from pipeline.extractors.video.probe import probe
from pipeline.extractors.video.windows import row_times
from pipeline.extractors.worker_process import usable_cores
from pipeline.tracks.extraction import Extraction

SAMPLE = 40  # videos whose lengths stand for the others'
TRIAL_SECONDS = 10
_BLOCK_BYTES = 4096  # a file takes whole blocks of a disk


def dry_run(videos: FoundVideos, extraction: Extraction) -> dict[str, Any]:
    feature_set, downloads = extraction.feature_set, extraction.workspace.skipped_downloads
    assert feature_set and feature_set.windowing and downloads is not None
    missing = _missing_tracks(videos.paths, extraction)
    with ThreadPoolExecutor(usable_cores()) as threads:
        sample = random.Random(0).sample(list(missing), min(SAMPLE, len(missing)))
        lengths = zip(sample, threads.map(_seconds, sample), strict=True)
        readable = {path: seconds for path, seconds in lengths if seconds}
    scale, disk_bytes = len(missing) / max(1, len(sample)), 0
    for path, seconds in readable.items():
        rows = len(row_times(seconds, feature_set.windowing))
        sizes = (
            rows * (4 * feature_set.streams[stream].width + 16) for stream in missing[path]
        )  # float32, and 2 times
        disk_bytes += sum((size // _BLOCK_BYTES + 1) * _BLOCK_BYTES for size in sizes)
    video_seconds = scale * sum(readable.values())
    if not downloads:
        extraction.runner(name for names in missing.values() for name in names)  # a stored set may lack its weights too
    report = {
        "features": feature_set.describe().replace(feature_set.key, feature_set.name, bool(downloads)),
        "videos": len(videos.paths),
        "to_do": len(missing),
        "sampled": len(sample),
        "unreadable_in_sample": len(sample) - len(readable),
        "video_hours": video_seconds / 3600,
        "download_bytes": downloads,
        "disk_bytes": round(scale * disk_bytes),
    }
    if not readable or downloads:
        return report | {"times_real_time": None, "seconds": None if readable else 0}
    loading_seconds, speed = _trial([(path, missing[path]) for path in readable], extraction)
    speed *= len(extraction.executor.devices(len(missing)))
    return report | {"times_real_time": speed, "seconds": loading_seconds + video_seconds / speed}


def _missing_tracks(paths: list[Path], extraction: Extraction) -> dict[Path, list[str]]:
    """A file is hashed only if the catalogue has one of its size, which it may have been renamed from."""
    known = {entry.path: entry.sources[0] for entry in extraction.workspace.catalogue().entries}
    sizes, missing = {source.stamp[0] for source in known.values()}, {}
    for path in paths:
        is_candidate = path.is_file() and path.stat().st_size in sizes
        if names := extraction.store.missing(HashedFile.of(path, known.get(str(path))).sha256 if is_candidate else ""):
            missing[path] = names
    return missing


def _seconds(path: Path) -> float | None:
    with suppress(UserError, OSError):
        return probe(path).duration_seconds
    return None


def _trial(videos: list[tuple[Path, list[str]]], extraction: Extraction) -> tuple[float, float]:
    """The seconds until the networks are loaded; then, from a fresh start, the seconds of video done in a second."""
    began, runner = time.monotonic(), extraction.runner(name for _, names in videos for name in names)
    with closing(runner.run(videos)) as messages:
        next((message for _, message in messages if isinstance(message, Progress)), None)
    loaded, done = time.monotonic(), dict[int, float]()
    with closing(runner.run(videos)) as messages:
        for index, message in messages:
            if isinstance(message, Failed):
                raise UserError(f"The trial failed on {videos[index][0]}: {message.cause}.")
            done[index] = message.seconds
            if (elapsed := time.monotonic() - loaded) > TRIAL_SECONDS:
                break
    return loaded - began, sum(done.values()) / elapsed
