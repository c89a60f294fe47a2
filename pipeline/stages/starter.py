"""The starter: pretrained models that answer from a video's timeline, with no training."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.data import hub
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UnusableVideoError
from pipeline.data.features import FRAMES
from pipeline.data.ffmpeg_tools import require_ffmpeg
from pipeline.data.files import key_of, remove_partials
from pipeline.data.looks import Looks
from pipeline.data.texts import TextTrack
from pipeline.data.timeline import Timeline, chosen_part
from pipeline.device import choose_device
from pipeline.extractors.siglip import Siglip2
from pipeline.extractors.video.ffprobe import VideoError
from pipeline.extractors.video.stills import Stills
from pipeline.models.card import ModelCard
from pipeline.models.settings import DecodeSettings
from pipeline.tracks.choice import weight_finder
from pipeline.tracks.timelines import Timelines
from pipeline.workspace import Workspace

if TYPE_CHECKING:
    from pipeline.extractors.frame_tokens import FrameEncoder
    from pipeline.models.model import DialogueModel
    from pipeline.models.timeline_chat.conversation import TimelineConversation

Time = float | str | None
_FRAMES = {"cpu": 2, "cuda": 8}  # that one answer looks at
_SHORT_SIDE = 512  # of those frames, at most


@dataclass
class Starter:
    card: ModelCard
    timelines: Timelines
    decoding: DecodeSettings
    load_model: Callable[[], "DialogueModel"]
    device: str | None = None

    @cached_property
    def frame_count(self) -> int:
        return self.decoding.frames or _FRAMES.get(choose_device(self.device).type, _FRAMES["cpu"])

    @cached_property
    def frame_encoder(self) -> "FrameEncoder":
        from pipeline.extractors.frame_tokens import FrameEncoder

        return FrameEncoder(*self.card.backbone, choose_device(self.device), self.decoding.precision == "float32")

    @cached_property
    def looks(self) -> Looks:
        assert self.card.feature_set
        key = key_of([self.card.feature_set.stream_key(FRAMES), self.decoding.precision, _SHORT_SIDE])
        folder = self.timelines.workspace.root / "looks" / key
        with suppress(OSError):  # it is only a cache
            remove_partials(folder, is_shared=True)
        return Looks(folder)

    def talk_about(
        self,
        video: HashedFile,
        stills: Stills,
        caption: str = "",
        part: tuple[Time, Time] = (None, None),
        on_timeline: Callable[[Timeline], object] | None = None,
        keeps_looks: bool = True,
    ) -> "TimelineConversation":
        span = chosen_part(*part, stills.clip.duration_seconds)
        timeline = replace(self.timelines.of(video, on_timeline), has_sound=stills.clip.audio_stream is not None)

        from pipeline.models.retrieval import TimelineIndex
        from pipeline.models.timeline_chat.conversation import TimelineConversation
        from pipeline.models.timeline_chat.viewer import Viewer

        def frame_tokens(seconds: tuple[float, ...]) -> np.ndarray:
            if (tokens := self.looks.get(video.sha256, seconds)) is not None:
                return tokens
            try:
                pictures = stills.pictures(seconds, _SHORT_SIDE)
            except VideoError as error:
                raise UnusableVideoError(video.path, error) from error
            tokens = self.frame_encoder.rows(pictures, stills.clip.duration_seconds)
            if keeps_looks:
                self.looks.add(video.sha256, seconds, tokens)
            return tokens

        index = TimelineIndex(timeline.during(span) if span else timeline, self.timelines.encoders)
        index.prepare()
        viewer = Viewer(self.load_model, frame_tokens, self.decoding, self.frame_count)
        return TimelineConversation(index, self.timelines.encoders.classifier, viewer, caption=caption)


def import_while_hashing(workspace: Workspace, captions: TextTrack) -> None:
    """A new workspace hashes gigabytes of weights, and importing the starter's libraries takes as long."""
    [pictures] = Siglip2.weights
    folders = (
        hub.cached_folder(captions.model, captions.hub_revision),
        hub.cached_folder(pictures.repository, pictures.commit),
    )
    with weight_finder(workspace) as finder, ThreadPoolExecutor(1) as thread:
        for folder in filter(None, folders):
            for path in hub.weight_files_in(folder):
                thread.submit(finder.hashed, path)  # a file that fails here is reported when it is needed
        import_module("pipeline.models.timeline_chat.conversation")


def stills_of(video: Path) -> Stills:
    """Which also refuses what is no video, before gigabytes are downloaded."""
    try:
        return Stills(video)
    except FileNotFoundError:
        require_ffmpeg()
        raise
    except VideoError as error:
        raise UnusableVideoError(video, error) from error
