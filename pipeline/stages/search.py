"""The search stage: keeps a table of every video's moments up to date with the tracks, and ranks them."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pipeline import console
from pipeline.catalogue.update import catalogued
from pipeline.data.catalogue import Entry
from pipeline.data.errors import UserError
from pipeline.data.files import key_of, remove_partials
from pipeline.data.moment_table import MomentTable
from pipeline.data.store import RowTrack, Track
from pipeline.data.timeline import Moment, Source
from pipeline.models import everyday
from pipeline.models.retrieval import passages_of
from pipeline.models.search import Ranking, picture_table, text_table
from pipeline.tracks.encoders import SENTENCE_MODEL, TextEncoders
from pipeline.tracks.timelines import Timelines, moments_of

MAX_QUERY_CHARACTERS = 1000
_TABLE_VERSION = 1  # part of each table's key: raise it when a table's values come to mean something else
_VIDEOS_AT_ONCE = 256


@dataclass(frozen=True)
class SearchIndex:
    ranking: Ranking
    videos: dict[str, list[tuple[str, Entry]]]  # by content: each copy's id and entry
    failures: dict[str, str]  # a file's path -> why it could not be indexed

    def search(self, text: str, top: int = 10, per_video: int = 1) -> list[dict[str, Any]]:
        """The best first. A score runs from 0 to 1."""
        require_query(text)
        if min(top, per_video) < 1:
            raise UserError("--top and --per-video must be 1 or more.")
        found: list[tuple[float, dict[str, Any]]] = []
        for content, matches in self.ranking.matches(text, per_video):
            if sum(log_odds >= matches[0].log_odds for log_odds, _ in found) >= top:
                break
            for name, entry in self.videos[content]:
                if not entry.is_stale():
                    found += [(it.log_odds, _result(name, entry, it.moment, it.probability)) for it in matches]
        return [result for _, result in sorted(found, key=lambda pair: -pair[0])[:top]]


def require_query(text: str) -> None:
    if not 0 < len(text.strip()) <= MAX_QUERY_CHARACTERS:
        raise UserError(f"Give a text to search for, of at most {MAX_QUERY_CHARACTERS:,} characters.")


def open_index(timelines: Timelines, videos: Path | None) -> SearchIndex:
    workspace, failures = timelines.workspace, dict[str, str]()
    chosen: dict[str, Entry] | None = None
    if videos:
        chosen, failures = catalogued(workspace, videos)
    known = workspace.catalogue().videos
    nothing = UserError(f"No video is indexed in {workspace.root} yet. Pass --videos DIR.")
    if not (known or failures):
        raise nothing
    if chosen:
        causes = _make_tracks(timelines, chosen.values())
        failures |= {entry.path: causes[entry.content] for entry in chosen.values() if entry.content in causes}
    by_content: dict[str, list[tuple[str, Entry]]] = defaultdict(list)
    for name, entry in (known if chosen is None else chosen).items():
        if entry.path not in failures:
            by_content[entry.content].append((name, entry))

    encoders = timelines.encoders
    tables = _tables(timelines, encoders, {entry.content for entry in known.values()})
    indexed = {content for table in tables.values() for content in table.contents}
    if not (indexed & by_content.keys() or failures):
        raise nothing
    if lacking := len(by_content.keys() - indexed):
        console.note(f"Leaving out {console.count(lacking, 'video')} with no index. Pass the folder as --videos DIR.")
    tables = {source: table.only(by_content) for source, table in tables.items()}
    return SearchIndex(
        Ranking({name: it for name, it in tables.items() if it.counts.any()}, encoders), by_content, failures
    )


def _make_tracks(timelines: Timelines, entries: Iterable[Entry]) -> dict[str, str]:
    """A video that has the rows of a `siglip` set is not looked at again. Returns by content why any failed."""
    files = {entry.content: entry.sources[0] for entry in entries}
    in_other_sets = set[str]().union(*map(_contents_of, _picture_tracks(timelines)[1:]))
    causes: dict[str, str] = {}
    for extraction, skipped in [(timelines.looking, in_other_sets), (timelines.listening, set())]:
        done = set(files).intersection(*map(_contents_of, extraction.store.tracks.values())) | skipped
        causes |= extraction.failures(files[it] for it in files if it not in done and it not in causes)
    return causes


def _picture_tracks(timelines: Timelines) -> list[RowTrack]:
    """The timeline's own, then any other that the same SigLIP2 has made."""
    own, workspace = timelines.picture_set, timelines.workspace
    others = [it for it in workspace.feature_sets().values() if it.streams.get("rgb") == own.streams["rgb"]]
    return [workspace.store(feature_set).tracks["rgb"] for feature_set in (own, *others)]


def _tables(timelines: Timelines, encoders: TextEncoders, contents: Collection[str]) -> dict[Source, MomentTable]:
    folder, transcripts = timelines.workspace.features / "search", timelines.texts["transcript"]
    remove_partials(folder)
    stored = {content: track for track in _picture_tracks(timelines)[::-1] for content in _contents_of(track)}
    path = folder / f"picture-{key_of([_TABLE_VERSION, encoders.pictures.weights, everyday.things()])}.safetensors"
    tables: dict[Source, MomentTable | None] = {
        "picture": _updated(
            path, stored.keys() & contents, lambda new: picture_table({it: stored[it].read(it) for it in new})
        )
    }
    # A transcript in another language or by another model is better than none.
    spoken = {path.stem for path in folder.parent.glob("transcript-*/*.json")}
    readers: dict[Source, tuple[Track, set[str], Callable[[str], Sequence[Moment]]]] = {
        "speech": (transcripts, spoken, lambda it: passages_of(moments_of(transcripts.read_any(it) or [], "speech"))),
        "sound": (timelines.sound_track, _contents_of(timelines.sound_track), timelines.sound_track.read),
        "text": (timelines.screen_track, _contents_of(timelines.screen_track), timelines.screen_track.read),
    }
    for source, (track, have, read) in readers.items():
        path = folder / f"{source}-{key_of([_TABLE_VERSION, SENTENCE_MODEL.commit, track.folder.name])}.safetensors"
        make = partial(lambda read, new: text_table({it: read(it) for it in new}, encoders), read)
        tables[source] = _updated(path, have.intersection(contents), make)
    return {source: table for source, table in tables.items() if table}


def _updated(path: Path, contents: set[str], make: Callable[..., MomentTable]) -> MomentTable | None:
    """The stored table, with the videos that it lacks added."""
    table = MomentTable.read(path)
    if new := sorted(contents.difference(table.contents if table else ())):
        parts = [table.only(contents)] if table else []
        with console.Meter("Indexing", len(new)) as meter:
            for first in range(0, len(new), _VIDEOS_AT_ONCE):
                parts.append(make(new[first : first + _VIDEOS_AT_ONCE]))
                meter.update(min(len(new), first + _VIDEOS_AT_ONCE), f"{first:,}/{len(new):,} videos")
        (table := MomentTable.joined(parts)).write(path)
    return table


def _contents_of(track: Track) -> set[str]:
    """By one listing of its folder, which is far quicker than a look at each video's file."""
    return {name.partition(".")[0] for name in os.listdir(track.folder)} if track.folder.is_dir() else set()  # noqa: PTH208


def _result(name: str, entry: Entry, moment: Moment, score: float) -> dict[str, Any]:
    times = {"start_seconds": round(moment.start_seconds, 2), "end_seconds": round(moment.end_seconds, 2)}
    return {"video": name, **times, "score": score, "source": moment.source, "text": moment.text, "path": entry.path}
