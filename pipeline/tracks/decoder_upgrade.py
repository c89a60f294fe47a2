"""From a feature set of decoder version 1 to its successor, once a video makes the two differ.

The older set is never changed, so a model that was trained on it goes on getting the rows that it knows.
"""

import shutil
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pipeline import console
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import name_some
from pipeline.data.features import DECODER_VERSION, FeatureSet
from pipeline.data.ffmpeg_tools import require_ffmpeg
from pipeline.data.files import Document
from pipeline.data.store import FeatureStore
from pipeline.extractors.video.ffprobe import VideoError
from pipeline.extractors.video.misreadings import OTHER_COLOURS, misreading
from pipeline.extractors.worker_process import usable_cores
from pipeline.workspace import Workspace


class _Checked(Document):
    """So that each video is looked at once."""

    faults: dict[str, str | None] = {}  # by content; None if the rows are right


def upgraded(workspace: Workspace, feature_set: FeatureSet, asked_for: str | None) -> FeatureSet:
    """The set to extract the catalogue's videos into. `asked_for` is `--features`, where a key means that very set."""
    if not _is_version_1(feature_set):
        return feature_set
    sources = [entry.sources[0] for entry in workspace.catalogue().entries]
    if asked_for == feature_set.key:
        note_wrong_rows(workspace, feature_set, sources)
        return feature_set
    former = workspace.store(feature_set)
    faults = _faults(former, sources)
    if not any(faults.values()):
        return feature_set
    successor = workspace.store(feature_set.with_decoder(DECODER_VERSION))
    for content, fault in faults.items():
        if not fault:
            successor.adopt(content, former)
    console.note(
        f"The set {feature_set.key} was begun by an earlier release, which read some videos wrongly: "
        f"{_listed(sources, faults)}.\nGoing on with the set {successor.feature_set.key}, which shares the rows of the "
        f"other videos. Train on it under a new --run; existing models keep {feature_set.key}."
    )
    if gone := [source.path for source in sources if source.sha256 not in faults and former.headers(source.sha256)]:
        console.note(f"These files have gone or changed, so only {feature_set.key} has them: {name_some(gone)}.")
    return successor.feature_set


def note_wrong_rows(workspace: Workspace, feature_set: FeatureSet, sources: list[HashedFile]) -> None:
    """For one who keeps to an older set. Its colours are what its models know, but a misread video is just wrong."""
    if _is_version_1(feature_set) and shutil.which("ffprobe"):  # training needs none
        faults = _faults(workspace.store(feature_set), sources)
        if wrong := {content: fault for content, fault in faults.items() if fault not in (None, OTHER_COLOURS)}:
            extract = workspace.command("extract", "--videos", "DIR", "--features", feature_set.name)
            console.note(
                f"The set {feature_set.key} has wrong rows from an earlier release: {_listed(sources, wrong)}.\n"
                f"Run `{extract}` for a set with the right ones, and train on that."
            )


def _is_version_1(feature_set: FeatureSet) -> bool:
    return feature_set.windowing is not None and feature_set.windowing.decoder_version == 1


def _faults(store: FeatureStore, sources: Iterable[HashedFile]) -> dict[str, str | None]:
    """For each video that can be checked, or has been."""
    path = store.root / "checked" / f"{store.feature_set.key}.json"
    checked, contents = _Checked.read_or_new(path), {source.sha256 for source in sources}
    faults = {content: fault for content, fault in checked.faults.items() if content in contents}
    due = {
        source.sha256: source
        for source in sources
        # Wrong rows that the user has deleted are about to be made afresh.
        if source.sha256 not in faults or (faults[source.sha256] and not store.headers(source.sha256))
        if Path(source.path).is_file() and not source.has_changed()
    }
    if not due:
        return faults
    require_ffmpeg()
    threads = ThreadPoolExecutor(usable_cores())
    try:
        with console.Meter("Checking older rows", len(due)) as meter:
            found = threads.map(lambda source: _fault(store, source), due.values())
            for done, (content, fault) in enumerate(zip(due, found, strict=True), start=1):
                faults[content] = fault
                meter.update(done, f"{done:,}/{len(due):,} videos")
    finally:
        threads.shutdown(cancel_futures=True)
        with suppress(OSError):  # a read-only workspace is checked again next time
            _Checked(faults=checked.faults | faults).write(path)
    return faults


def _fault(store: FeatureStore, source: HashedFile) -> str | None:
    stored = next(iter(store.headers(source.sha256)), None)
    seconds = float(store.tracks[stored].read_times(source.sha256)[-1, 1]) if stored else None
    try:
        return misreading(Path(source.path), store.feature_set, seconds)
    except VideoError as error:  # without rows it just fails, in either set
        return str(error).partition(". ")[0] if stored else None


def _listed(sources: Iterable[HashedFile], faults: Mapping[str, str | None]) -> str:
    return name_some([f"{source.path} ({fault})" for source in sources if (fault := faults.get(source.sha256))])
