"""The tracks that chat and search read: pictures, speech, sounds, text on screen, and any captions."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipeline import console
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UserError
from pipeline.data.events import EventTrack
from pipeline.data.features import FeatureSet
from pipeline.data.texts import Line, TextKind, TextTrack
from pipeline.data.timeline import Moment, Source, Timeline
from pipeline.executors.executor import Executor
from pipeline.extractors.screen_text import ScreenText, has_tesseract
from pipeline.extractors.sounds import YAMNET, SoundEvents
from pipeline.tracks.choice import FeatureOptions, choose_features, weight_finder
from pipeline.tracks.encoders import TextEncoders
from pipeline.tracks.extraction import Extraction
from pipeline.workspace import Workspace

ROW_SECONDS = 2  # so that whatever is on screen for this long is in a row
_RETRY_SECONDS = 3600  # after a failed download of the sound model, so that no other command waits for it


@dataclass
class Timelines:
    workspace: Workspace
    texts: dict[TextKind, TextTrack]
    weights: Path | None = None
    executor: Executor = field(default_factory=Executor)

    @cached_property
    def picture_set(self) -> FeatureSet:
        options = FeatureOptions(features="siglip", streams=["rgb"], fps=1, window=ROW_SECONDS, weights=self.weights)
        return choose_features(self.workspace, options)

    @cached_property
    def encoders(self) -> TextEncoders:
        return TextEncoders(self.workspace, self.picture_set.streams["rgb"], self.weights, self.executor.device)

    @cached_property
    def sound_track(self) -> EventTrack:
        return EventTrack(self.workspace.features.absolute() / f"sounds-yamnet-{YAMNET.sha256[:12]}")

    @cached_property
    def screen_track(self) -> EventTrack:
        return EventTrack(self.workspace.features.absolute() / "screen-text-tesseract")

    @cached_property
    def looking(self) -> Extraction:
        if not has_tesseract():
            console.note("Brief or small text on screen is missed without Tesseract. Install tesseract-ocr.")
        events = {"text on screen": (self.screen_track, ScreenText(), list[Path]())} if has_tesseract() else {}
        return Extraction(self.workspace, self.picture_set, (), self.weights, self.executor, events)

    @cached_property
    def listening(self) -> Extraction:
        """A pass of its own, which decodes no frame."""
        events = {"sounds": (self.sound_track, SoundEvents(), [file])} if (file := self._sound_model()) else {}
        return Extraction(self.workspace, None, [self.texts["transcript"]], None, self.executor, events)

    def of(self, video: HashedFile, on_track: Callable[[Timeline], object] | None = None) -> Timeline:
        """Makes what is missing. `on_track` gets the timeline so far."""
        for extraction in self._passes(video.sha256):
            extraction.require([video])
            if on_track:
                on_track(self.read(video.sha256))
        return self.read(video.sha256)

    def make(self, videos: Sequence[HashedFile]) -> dict[str, str]:
        """Returns by content why any video failed."""
        causes = self.looking.failures(videos)
        return causes | self.listening.failures(video for video in videos if video.sha256 not in causes)

    def unload(self) -> None:
        for extraction in vars(self).values():  # only the passes that have been set up
            if isinstance(extraction, Extraction):
                extraction.unload()

    def read(self, content: str) -> Timeline:
        transcript = self.texts["transcript"]
        return Timeline(
            pictures=self.workspace.store(self.picture_set).read(content),
            speech=moments_of(transcript.read(content) if transcript.has(content) else [], "speech"),
            sound_events=self.sound_track.read(content) if self.sound_track.has(content) else None,
            screen_text=self.screen_track.read(content) if self.screen_track.has(content) else (),
            captions=moments_of(self.texts["caption"].read_any(content) or [], "caption"),
        )

    def _passes(self, content: str) -> Iterator[Extraction]:
        yield self.looking
        if not (self.texts["transcript"].has(content) and self.sound_track.has(content)):
            yield self.listening

    def _sound_model(self) -> Path | None:
        has_failed = time.time() - self.workspace.memory.sound_model_failed_at < _RETRY_SECONDS
        stays_offline = has_failed or os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")
        with weight_finder(self.workspace) as finder:
            if stays_offline:
                file = finder.find_here(YAMNET, self.weights, YAMNET.sha256)
            else:
                try:
                    file = finder.find(YAMNET, self.weights, YAMNET.sha256)
                except UserError:
                    file = None
                    self.workspace.remember(sound_model_failed_at=time.time())
        if not file:
            is_other = self.weights and (self.weights / YAMNET.name).exists()
            cause = f"the one in {self.weights} is not the published file" if is_other else "it cannot be downloaded"
            console.note(f"Sounds other than speech are not heard without YAMNet, and {cause}.")
            console.note(f"Put {YAMNET.url} in a folder, and pass --weights DIR.")
        return Path(file.path) if file else None


def moments_of(lines: Sequence[Line], source: Source) -> list[Moment]:
    return [Moment(line.start_seconds, line.end_seconds, source, line.text) for line in lines]
