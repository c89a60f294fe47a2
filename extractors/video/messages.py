"""What is said about one video as it is worked on: some `Progress`, then one other message, which ends it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Progress:
    share: float  # of its windows
    seconds: float  # of the video, read so far
    inputs: dict[str, Any] = field(default_factory=dict)  # from a decoder: the window's input for each extractor


@dataclass(frozen=True)
class Decoded:
    times_seconds: np.ndarray  # [windows, 2]
    sound_seconds: float


@dataclass(frozen=True)
class Extracted:
    seconds: float
    tracks: dict[str, Any] = field(default_factory=dict)  # none once they are stored


@dataclass(frozen=True)
class Failed:
    cause: str
