"""What the main process and a decoder process say to each other."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data.features import Stream, Windowing


@dataclass(frozen=True)
class Job:
    path: Path
    windowing: Windowing
    extractors: dict[Stream, str]
    on_gpu: bool = False  # then TV-L1 is left to the main process


@dataclass(frozen=True)
class Prepared:
    """One window's input for each stream."""

    inputs: dict[Stream, np.ndarray]
    row: int
    row_count: int
    end_seconds: float


@dataclass(frozen=True)
class Decoded:
    times_seconds: np.ndarray
    sound_seconds: float


@dataclass(frozen=True)
class Failed:
    cause: str


Message = Prepared | Decoded | Failed
