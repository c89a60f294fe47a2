"""The extract stage: tracks for every video that lacks them. `describe` is this stage with other tracks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pipeline import console
from pipeline.catalogue.update import CatalogueUpdate, FoundVideos, hashed_videos
from pipeline.data.catalogue import Entry
from pipeline.data.features import Features, FeatureSet
from pipeline.extractors.registry import extractor_for, is_registered
from pipeline.tracks.decoder_upgrade import note_wrong_rows, upgraded
from pipeline.tracks.extraction import Extraction
from pipeline.workspace import exclusive


@dataclass(frozen=True)
class Outcome:
    """What `extract` or `import` did."""

    feature_set: FeatureSet | None
    ready: dict[str, Entry]  # by id
    computed: int
    failures: dict[str, str]  # a file's path -> the cause

    @property
    def counts(self) -> dict[str, Any]:
        return {"computed": self.computed, "reused": len(self.ready) - self.computed, "failures": self.failures}


def extract(videos: FoundVideos, extraction: Extraction, overwrite: bool = False, named: str | None = None) -> Outcome:
    """`named` is `--features`, where a key means that very set even if it has a successor."""
    workspace = extraction.workspace
    with exclusive(workspace.features, "storing features"):
        update = CatalogueUpdate(workspace, overwrite)
        entries = update.add_videos(videos)
        if extraction.feature_set:
            extraction = replace(extraction, feature_set=upgraded(workspace, extraction.feature_set, named))
        for spec in extraction.feature_set.streams.values() if extraction.feature_set else ():
            if is_registered(spec.extractor):
                extractor_for(spec)  # stored rows must not pass for those of code that has been edited since
        workspace.remove_partials()
        extraction.store.remove_partials()
        lacking: dict[str, list[str]] = defaultdict(list)  # by content
        for name, entry in entries.items():
            if extraction.store.missing(entry.content):
                lacking[entry.content].append(name)
        # Only once there are tracks: a command that gets nowhere leaves the workspace's defaults alone.
        remember, computed = cache(partial(extraction.remember, videos.folder)), 0
        is_in_use = extraction.feature_set and extraction.feature_set.key == workspace.memory.feature_set
        if sum(map(len, lacking.values())) < len(entries) or (is_in_use and extraction.precision):
            remember()
        try:
            for source, cause in extraction.run([entries[names[0]].sources[0] for names in lacking.values()]):
                for name in lacking[source.sha256]:
                    if cause:
                        update.fail(entries.pop(name).path, cause)
                    else:
                        computed += 1
                        remember()
        finally:
            update.save()
    return Outcome(extraction.feature_set, entries, computed, update.failures)


def features_of(paths: Sequence[Path], extraction: Extraction) -> list[Features]:
    """Each file's rows, which are made if need be. The workspace's defaults stay as they are."""
    workspace, feature_set = extraction.workspace, extraction.feature_set
    assert feature_set
    sources, store = hashed_videos(workspace, paths), workspace.store(feature_set)
    note_wrong_rows(workspace, feature_set, sources)
    extraction.require(sources)
    return [replace(store.read(source.sha256), video=str(path)) for path, source in zip(paths, sources, strict=True)]


def note_dropped_streams(extraction: Extraction) -> None:
    """`--streams flow` after `--streams rgb` is often meant to add one."""
    chosen, last = extraction.feature_set, extraction.workspace.feature_set_in_use()
    if chosen and last and last.name == chosen.name and set(last.streams) - set(chosen.streams):
        both = ",".join(last.streams | chosen.streams)
        console.note(f"The set in use will have only these streams. To add to the last, pass --streams {both}.")
