"""A model that answers about clips, a trained run or the starter, with the tracks that it reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pipeline import console
from pipeline.catalogue.lookup import imported_entry
from pipeline.catalogue.update import hashed_videos
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UserError
from pipeline.data.features import Features
from pipeline.data.texts import TextKind, TextTrack, joined
from pipeline.data.timeline import Timeline, chosen_part, rows_during
from pipeline.device import choose_device
from pipeline.executors.executor import Executor
from pipeline.extractors.siglip import has_text_side
from pipeline.models.card import CARD_FILE, ModelCard
from pipeline.models.conversation import Conversation
from pipeline.models.settings import DecodeSettings
from pipeline.models.starter import starter_card
from pipeline.models.text_style import to_reader
from pipeline.stages.starter import Starter, Time, import_while_hashing, stills_of
from pipeline.tracks.choice import frame_features
from pipeline.tracks.decoder_upgrade import note_wrong_rows
from pipeline.tracks.encoders import TextEncoders
from pipeline.tracks.extraction import Extraction
from pipeline.tracks.timelines import Timelines
from pipeline.training.runs import Run, RunRecord
from pipeline.workspace import Workspace

if TYPE_CHECKING:
    from pipeline.models.model import DialogueModel
    from pipeline.models.row_selection import RowSelector

CaptionSource = Literal["given", "described", "none", "written"]
Video = Path | str | HashedFile | None
OnTimeline = Callable[[Timeline], object]


@dataclass
class Model:
    """It loads each of its networks once, when that is first needed."""

    workspace: Workspace
    folder: Path | None  # None for the starter
    texts: dict[TextKind, TextTrack]  # the caption track's model is the starter's
    chosen: DecodeSettings
    weights: Path | None = None
    device: str | None = None

    @property
    def name(self) -> str:
        return str(self.folder or self.texts["caption"].model)

    @cached_property
    def card(self) -> ModelCard:
        """Its feature set is the one that answers come from, which can have more frames than training had."""
        if self.folder:
            card = ModelCard.read(self.folder / CARD_FILE)
            seen = card.feature_set and card.feature_set.with_frames(card.decoding(self.chosen).frames)
            return card.model_copy(update={"feature_set": seen})
        track = self.texts["caption"]
        console.note(f"The pretrained starter model answers ({track.model}).")
        return starter_card(frame_features(self.workspace, track.model, track.hub_revision))

    @property
    def record(self) -> RunRecord | None:
        """Of its training, if the run's folder is around the model's."""
        return Run(self.folder.parent).readable_record() if self.folder else None

    @property
    def decoding(self) -> DecodeSettings:
        return self.card.decoding(self.chosen)

    @cached_property
    def loaded(self) -> "DialogueModel":
        from pipeline.models.model import DialogueModel

        device, precision = choose_device(self.device), self.decoding.precision
        if self.folder:
            return DialogueModel.load(self.folder, device, precision)
        return DialogueModel.pretrained(self.card, "--vision-model").for_answering(device, precision)

    @cached_property
    def extraction(self) -> Extraction:
        precision = self.card.settings.frame_precision if self.card.reads_frames else None
        executor = Executor(self.device)
        return Extraction(self.workspace, self.card.feature_set, (), self.weights, executor, precision=precision)

    @cached_property
    def timelines(self) -> Timelines:
        return Timelines(self.workspace, self.texts, self.weights, Executor(self.device))

    @cached_property
    def starter(self) -> Starter:
        return Starter(self.card, self.timelines, self.decoding, lambda: self.loaded, self.device)

    @cached_property
    def _row_encoders(self) -> TextEncoders:
        assert self.card.feature_set
        return TextEncoders(self.workspace, self.card.feature_set.streams["rgb"], self.weights, self.device)

    @cached_property
    def _captioning(self) -> Extraction:
        return Extraction(self.workspace, texts=[self.texts["caption"]], executor=Executor(self.device))

    def caption_source(self, wanted: CaptionSource | None) -> CaptionSource:
        """By default, as it was trained."""
        settings = self.card.settings
        if wanted not in (None, "none") and not settings.caption_share:
            raise UserError("This model was trained to answer without a caption. Train one with --setting text+video.")
        given: CaptionSource = "described" if settings.descriptions else "given"
        return wanted or ("written" if settings.recaption else given if settings.caption_share else "none")

    def timeline(self, video: Path | str, on_timeline: OnTimeline | None = None) -> Timeline:
        """Its scenes, speech, sounds and text on screen, whichever model this is."""
        return self.timelines.of(self._hashed(video), on_timeline)

    def extract(self, videos: Sequence[HashedFile]) -> dict[str, str]:
        """Makes the tracks that it reads, for many videos at once. Returns by content why any video failed."""
        if not self.folder:
            return self.timelines.make(videos)
        if self.card.feature_set and self.card.feature_set.imported:
            return {}
        return (self.extraction if self.card.feature_set else self._captioning).failures(videos)

    def selector(self, features: Features) -> "RowSelector | None":
        """None unless the video has more rows than the model reads, and they can be matched with a question."""
        feature_set, most = self.card.feature_set, self.loaded.max_rows
        if not (feature_set and has_text_side(feature_set) and most and len(features.rows) > most):
            return None
        from pipeline.models.retrieval import TimelineIndex
        from pipeline.models.row_selection import RowSelector

        pictures = replace(features, rows=features.rows[:, : feature_set.widths[0]])
        return RowSelector(
            features, TimelineIndex(Timeline(pictures), self._row_encoders), self._row_encoders.classifier
        )

    def talk_about(
        self,
        video: Video,
        caption: str = "",
        start: Time = None,
        end: Time = None,
        on_timeline: OnTimeline | None = None,
        keeps_looks: bool = True,
    ) -> Conversation:
        """`start` and `end` keep it to a part. The starter gives `on_timeline` the timeline as it fills.

        With `keeps_looks` it stores the frames that it encodes, which pays only if the video is asked about again.
        """
        if not self.folder:
            stills = stills_of(_existing(video))
            if "starter" not in vars(self):
                import_while_hashing(self.workspace, self.texts["caption"])
            return self.starter.talk_about(self._hashed(video), stills, caption, (start, end), on_timeline, keeps_looks)
        source = self.caption_source("given" if caption else None)
        if (start, end) != (None, None) and (self.card.reads_frames or not self.card.feature_set):
            raise UserError("This run reads no timed rows, so it takes no --start or --end. Try --run starter.")
        features = self._features(video) if self.card.feature_set else None
        if not features:
            console.note("This is a text-only model: it knows of the video only what a caption tells it.")
        elif part := chosen_part(start, end, float(features.times_seconds[-1, 1])):
            features = rows_during(features, part)

        from pipeline.models.generation import write_captions
        from pipeline.models.run_conversation import RunConversation

        written = ""
        if source == "written" and features:
            written = to_reader(write_captions(self.loaded, [features.rows])[0], self.card.text_style)
        elif video and not caption and (not features or self.card.settings.caption_share == 1 or source == "described"):
            self._captioning.require(clip := [self._hashed(video)])
            written = joined(self.texts["caption"].read(clip[0].sha256))
        if written:
            console.note(f"Caption (machine-written): {written}")
        selector = self.selector(features) if features else None
        return RunConversation(self.loaded, features, self.decoding, selector, caption=written or caption)

    def _hashed(self, video: Video) -> HashedFile:
        return video if isinstance(video, HashedFile) else hashed_videos(self.workspace, [_existing(video)])[0]

    def _features(self, video: Video) -> Features:
        feature_set = self.card.feature_set
        assert feature_set
        if feature_set.imported:
            content = imported_entry(self.workspace, feature_set, _existing(video)).content
        else:
            note_wrong_rows(self.workspace, feature_set, clip := [self._hashed(video)])
            self.extraction.require(clip)
            content = clip[0].sha256
        return self.workspace.store(feature_set).read(content)


def _existing(video: Video) -> Path:
    video = video.path if isinstance(video, HashedFile) else video
    if video is None:
        raise UserError("This model answers about a video. Name one with --video FILE.")
    if not Path(video).is_file():
        raise UserError(f"There is no file {video}. Check the path after --video.")
    return Path(video)
