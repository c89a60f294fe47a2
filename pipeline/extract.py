"""The extract stage: features for every video that lacks them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from data.catalogue import Entry, HashedFile
from data.errors import UserError
from data.features import Features, FeatureSet, Stream
from data.ffmpeg_tools import require_ffmpeg
from extractors.extraction import Extracted, extract_all
from extractors.messages import Job, Prepared
from extractors.table import EXTRACTORS, extractor_named
from pipeline import console
from pipeline.cataloguing import Cataloguer, find_videos, hashed_video
from pipeline.device import choose_device
from pipeline.feature_choice import FeatureOptions, choose_features, remember_choice, weight_files
from pipeline.workspace import Workspace, exclusive

if TYPE_CHECKING:
    from extractors.networks import Network


@dataclass(frozen=True)
class Outcome:
    """What `extract` or `import` did."""

    feature_set: FeatureSet
    ready: dict[str, Entry]  # by id
    computed: int
    failures: dict[str, str]  # a file's path -> the cause


def extract(
    workspace: Workspace,
    videos: Path,
    options: FeatureOptions,
    device: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    folder, paths = find_videos(videos)
    require_ffmpeg()
    with exclusive(workspace.features, "storing features"):
        feature_set = choose_features(workspace, options)
        last = workspace.feature_sets().get(workspace.memory.feature_set or "")
        if options.streams and last and last.name == feature_set.name and set(last.streams) - set(feature_set.streams):
            both = ",".join(last.streams | feature_set.streams)
            console.note(f"The set in use will have only these streams. To add to the last, pass --streams {both}.")
        store = workspace.store(feature_set)
        store.remove_partials()
        cataloguer = Cataloguer(workspace.catalogue_path(), overwrite)
        entries = cataloguer.add_videos(folder, paths)
        lacking: dict[str, list[str]] = defaultdict(list)  # copies of a video are extracted once
        for name, entry in entries.items():
            if store.missing_streams(entry.content):
                lacking[entry.content].append(name)

        @cache
        def remember() -> None:
            # Only once there are rows: a command that gets nowhere leaves the workspace's defaults alone.
            remember_choice(workspace, feature_set, options.weights)
            workspace.remember_videos(folder)

        if sum(map(len, lacking.values())) < len(entries):
            remember()
        sources = [entries[names[0]].sources[0] for names in lacking.values()]
        computed = 0
        try:
            for source, cause in _compute(workspace, feature_set, sources, options.weights, device, workers):
                if cause is None:
                    computed += len(lacking[source.sha256])
                    remember()
                else:
                    for name in lacking[source.sha256]:
                        cataloguer.fail(entries.pop(name).path, cause)
        finally:
            cataloguer.save()
    return Outcome(feature_set, entries, computed, cataloguer.failures)


def features_of_file(
    workspace: Workspace, feature_set: FeatureSet, video: Path, weights: Path | None, device: str | None
) -> Features:
    """One clip's rows: from the store, or extracted into it now."""
    source = hashed_video(workspace, video)
    store = workspace.store(feature_set)
    if store.missing_streams(source.sha256):
        require_ffmpeg()
        for _, cause in _compute(workspace, feature_set, [source], weights, device, workers=1):
            if cause:
                raise UserError(f"Cannot use {video}: {cause}.")
    return store.read(source.sha256)


def _compute(
    workspace: Workspace,
    feature_set: FeatureSet,
    sources: Sequence[HashedFile],
    weights: Path | None,
    device: str | None,
    workers: int | None,
) -> Iterator[tuple[HashedFile, str | None]]:
    """Store each video's missing streams. Yields each video, with the cause if it failed."""
    if not sources:
        return
    assert feature_set.windowing is not None
    store, specs = workspace.store(feature_set), feature_set.streams
    lacking = [store.missing_streams(source.sha256) for source in sources]
    files = {s: weight_files(workspace, spec, weights) for s, spec in specs.items() if any(s in x for x in lacking)}
    on_gpu = any(EXTRACTORS[specs[s].extractor].on_gpu for s in files) and choose_device(device).type == "cuda"
    extractors = {stream: extractor_named(specs[stream].extractor, on_gpu) for stream in files}
    jobs = [
        Job(Path(source.path), feature_set.windowing, {stream: extractors[stream].prepare for stream in streams})
        for source, streams in zip(sources, lacking, strict=True)
    ]

    def network_for(stream: Stream) -> "Network":
        # torch loads while the first video is already being decoded.
        from extractors.networks import Network

        return Network(extractors[stream], files[stream], choose_device(device))

    console.note(f"Extracting {feature_set.describe()} from {console.count(len(jobs), 'video')}.")
    done, done_seconds = 0, 0.0
    under_way: dict[int, tuple[float, float]] = {}  # each video's finished share and seconds
    with (
        console.Meter("Extracting", len(jobs)) as meter,
        closing(extract_all(jobs, network_for, workers)) as events,
    ):
        for index, event in events:
            if isinstance(event, Prepared):
                under_way[index] = (event.row + 1) / event.row_count, event.end_seconds
            else:
                done += 1
                done_seconds += under_way.pop(index, (0, 0))[1]
                if not isinstance(event, Extracted):
                    yield sources[index], event.cause
                elif sources[index].has_changed():
                    yield sources[index], "it changed while it was being read. Run the command again"
                else:
                    for stream, (features, notes) in event.streams.items():
                        store.write(sources[index].sha256, stream, features, notes)
                    yield sources[index], None
            speed = (done_seconds + sum(seconds for _, seconds in under_way.values())) / meter.seconds
            shares = sum(share for share, _ in under_way.values())
            meter.update(done + shares, f"{done:,}/{len(jobs):,} videos, {speed:.3g}x real time")
        console.note(f"Read {console.clock(done_seconds)} of video in {console.clock(meter.seconds)}.")
