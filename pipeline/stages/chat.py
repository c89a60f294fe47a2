"""A model that answers about clips, a trained run or the starter, with the tracks that it reads."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pipeline import console
from pipeline.catalogue.lookup import imported_entry
from pipeline.catalogue.update import hashed_videos
from pipeline.data.errors import UserError
from pipeline.data.features import Features
from pipeline.data.texts import TextKind, TextTrack, joined
from pipeline.device import choose_device
from pipeline.executors.executor import Executor
from pipeline.extractors.video.ffprobe import VideoError, read_header
from pipeline.models import starter
from pipeline.models.card import CARD_FILE, ModelCard
from pipeline.models.settings import DecodeSettings
from pipeline.models.text_style import to_reader
from pipeline.tracks.choice import frame_features
from pipeline.tracks.decoder_upgrade import note_wrong_rows
from pipeline.tracks.extraction import Extraction
from pipeline.workspace import Workspace

if TYPE_CHECKING:
    from pipeline.models.conversation import Conversation
    from pipeline.models.model import DialogueModel

CaptionSource = Literal["given", "described", "none", "written"]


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
        if self.folder:
            return ModelCard.read(self.folder / CARD_FILE)
        track, extract = self.texts["caption"], self.workspace.command("extract", "--videos", "DIR")
        console.note(
            f"The pretrained starter model answers ({track.model}), and is often wrong. "
            f"To train your own, begin with `{extract}`."
        )
        return starter.starter_card(frame_features(self.workspace, track.model, track.hub_revision))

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
        texts = [] if self.folder else [self.texts["transcript"]]
        return Extraction(self.workspace, self.card.feature_set, texts, self.weights, Executor(self.device))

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

    def instructions(self, content: str) -> str:
        """What the starter is told after the caption. A trained model has learnt its task."""
        return "" if self.folder else starter.instructions(self.texts["transcript"].read(content))

    def talk_about(self, video: Path | str | None, caption: str = "") -> "Conversation":
        if not self.folder:
            _require_video(_existing(video))  # before gigabytes are downloaded
        source = self.caption_source("given" if caption else None)
        content, features = self._features(_existing(video)) if self.card.feature_set else ("", None)
        if not features:
            console.note("This is a text-only model: it knows of the video only what a caption tells it.")

        from pipeline.models.conversation import Conversation
        from pipeline.models.generation import write_captions

        written = ""
        if source == "written" and features:
            written = to_reader(write_captions(self.loaded, [features.rows])[0], self.card.text_style)
        elif video and not caption and (not features or self.card.settings.caption_share == 1 or source == "described"):
            self._captioning.require(clip := hashed_videos(self.workspace, [_existing(video)]))
            written = joined(self.texts["caption"].read(clip[0].sha256))
        if written:
            console.note(f"Caption (machine-written): {written}")
        return Conversation(self.loaded, features, written or caption, self.decoding, self.instructions(content))

    def _features(self, video: Path) -> tuple[str, Features]:
        feature_set = self.card.feature_set
        assert feature_set
        if feature_set.imported:
            content = imported_entry(self.workspace, feature_set, video).content
        else:
            note_wrong_rows(self.workspace, feature_set, clip := hashed_videos(self.workspace, [video]))
            self.extraction.require(clip)
            content = clip[0].sha256
        return content, self.workspace.store(feature_set).read(content)


def _existing(video: Path | str | None) -> Path:
    if video is None:
        raise UserError("This model answers about a video. Name one with --video FILE.")
    if not Path(video).is_file():
        raise UserError(f"There is no file {video}. Check the path after --video.")
    return Path(video)


def _require_video(video: Path) -> None:
    try:
        read_header(video)
    except FileNotFoundError:
        pass  # ffprobe is missing, which extraction says if it is needed
    except VideoError as error:
        raise UserError(f"Cannot use {video}: {error}.") from error
