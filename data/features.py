"""Feature rows, and the description of how they were made."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, field_validator

from pipeline.data.files import key_of

Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]  # names become parts of paths
Stream = str
Precision = Literal["auto", "float32"]  # "auto": a 16-bit type where the device is quicker in it
STREAMS = ("rgb", "flow", "audio")  # rows are joined in this order, and any others follow by name
FRAMES = "frames"  # the one stream of a vision-language model: its frame tokens
MAX_ROWS = 250_000  # of one video, whose rows are in memory together
# Version 1 took untagged HD video for BT.601. Its feature sets still do, so that their models get what they know.
DECODER_VERSION = 2


class Windowing(BaseModel, frozen=True):
    """Windows of `window` frames, `stride` frames apart, on a clock of `fps` frames a second."""

    fps: float = Field(25.0, ge=0.1, le=240)
    window: int = Field(16, ge=1, le=256)
    stride: int = Field(16, ge=1)
    decoder_version: int = Field(DECODER_VERSION, ge=1, le=DECODER_VERSION)  # the rules by which a file becomes frames


class StreamSpec(BaseModel, frozen=True):
    extractor: Name
    weights: str = ""  # the weight file's SHA-256; with several files, each one's, joined by +
    width: int  # 0 for frame tokens, whose width is their model's affair
    model: str | None = None  # where a model of the user's choice is: a Hugging Face repository, or an absolute path
    revision: str | None = None  # that repository's commit
    settings: dict[str, int] = {}  # the extractor's arguments


class FeatureSet(BaseModel, frozen=True):
    """Everything, apart from the video, that decides a row's values."""

    name: Name
    windowing: Windowing | None  # None for imported features, whose recipe is not ours
    streams: dict[Name, StreamSpec]

    @field_validator("windowing", mode="before")
    @classmethod
    def _stored_without_a_version_is_version_1(cls, windowing: Any) -> Any:
        return {"decoder_version": 1} | windowing if isinstance(windowing, dict) else windowing

    def with_decoder(self, version: int) -> "FeatureSet":
        assert self.windowing
        return self.model_copy(update={"windowing": self.windowing.model_copy(update={"decoder_version": version})})

    def with_frames(self, frames: int | None) -> "FeatureSet":
        """The frame tokens of that many frames. A set of rows stays as it is."""
        if not (frames and self.frame_tokens):
            return self
        spec = self.frame_tokens.model_copy(update={"settings": self.frame_tokens.settings | {"frames": frames}})
        return self.model_copy(update={"streams": self.streams | {FRAMES: spec}})

    @property
    def imported(self) -> bool:
        return self.windowing is None

    @property
    def frame_tokens(self) -> StreamSpec | None:
        return self.streams.get(FRAMES)

    @property
    def order(self) -> list[Stream]:
        return [stream for stream in dict.fromkeys([*STREAMS, *sorted(self.streams)]) if stream in self.streams]

    @property
    def widths(self) -> list[int]:
        return [self.streams[stream].width for stream in self.order]

    @property
    def key(self) -> str:
        return f"{self.name}-{key_of(sorted(self.stream_key(stream) for stream in self.streams))[:6]}"

    def stream_key(self, stream: Stream) -> str:
        spec, clock = self.streams[stream], self.windowing
        # Stored features are found by this key, so it lists its parts instead of following the classes.
        parts: list[Any] = [spec.extractor, spec.weights, spec.width, clock and [clock.fps, clock.window, clock.stride]]
        if clock and clock.decoder_version > 1:
            parts.append(clock.decoder_version)
        if spec.settings:
            parts.append(spec.settings)
        return f"{stream}-{spec.extractor}-{key_of(parts)}"

    def describe(self) -> str:
        parts = (
            f"{name} {spec.width or 'as tokens'}{f' by {spec.model}' if spec.model else ''}"
            for name, spec in self.streams.items()
        )
        return f"{self.key} ({' + '.join(parts)})"


@dataclass(frozen=True)
class Features:
    rows: np.ndarray  # float32 [T, D]
    times_seconds: np.ndarray  # float64 [T, 2]: each row's start and end
    video: str = ""  # the file or id, where the Python API gives them
    # What an extractor noticed on the way, for `status`.
    sound_seconds: float | None = field(default=None, repr=False)  # audio: where the sound ends; 0 if there is none
    labels: dict[str, float] = field(default_factory=dict, repr=False)  # the likeliest classes, with probabilities
    is_exact: bool = field(default=True, repr=False)  # false if its network computed in a 16-bit type

    def __post_init__(self) -> None:
        if self.rows.ndim != 2 or not len(self.rows) or self.times_seconds.shape != (len(self.rows), 2):
            raise ValueError(f"rows {self.rows.shape} and times {self.times_seconds.shape} do not agree")


@dataclass(frozen=True)
class Pictures:
    frames: np.ndarray  # uint8 [N, H, W, 3]
    seconds: np.ndarray  # [N]: when each is shown


def resample_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """[T, D] -> [count, D]: cut the time that the rows span into equal parts, and average over each.

    torchaudio's resampler is a sinc filter, which would give a row values that no part of the video had.
    """
    if count == len(rows):
        return rows
    edges = np.linspace(0, len(rows), count + 1)
    result = np.empty((count, rows.shape[1]), np.float32)
    for index in range(count):
        first, last = int(edges[index]), int(np.ceil(edges[index + 1]))
        overlap = np.diff(np.arange(first, last + 1).clip(edges[index], edges[index + 1]))
        result[index] = (overlap / overlap.sum()).astype(np.float32) @ rows[first:last]
    return result
