"""What the main process and a decoder process say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from data.features import Windowing

# Of I3D's input, which either process may prepare.
CROP = 224
MAX_FLOW_PIXELS = 20


@dataclass(frozen=True)
class Job:
    path: Path
    windowing: Windowing
    preparers: dict[Any, str]  # for each input that is wanted, a function of `extractors.inputs`


@dataclass(frozen=True)
class Prepared:
    """One window's inputs, under the job's keys."""

    inputs: dict[Any, Any]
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
