"""What an extractor is: how a window becomes its input, its network, and its weights.

An extractor object only describes the work, and is copied to the processes that do it. `prepare` runs in a decoder
process, on a fresh copy for each video, and the other methods run beside the device. So that decoders start quickly,
the built-in extractors import torch only within those other methods. OpenCV is imported where it is used too, because
it changes the environment of the process that loads it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pipeline.data.features import Features
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.probe import VideoError
from pipeline.extractors.video.windows import Window
from pipeline.extractors.weights import WeightSource

if TYPE_CHECKING:
    import torch

    from pipeline.extractors.inference import Inference

Device: TypeAlias = "torch.device"
Files = Sequence[Path]


class Extractor(ABC):
    name: str  # part of the key of stored tracks: an extractor that computes something else needs a new one
    weights: Sequence[WeightSource] = ()
    requires: str | None = None  # a module that the default install lacks
    needs_frames = True  # false for sound alone, so that no frame is decoded
    needs_sharp_frames = False  # whether it reads a window's `sharp_frames`
    cpu_batch, gpu_batch = 1, 1  # windows at once
    takes_arrays = True  # windows of any sizes, as a list; if false, stacked into one tensor on the device
    gpu_variant: "Extractor | None" = None  # another way to the same track, for a GPU
    may_round = False  # whether 16-bit arithmetic is allowed; the runner sets it on its own copy

    @abstractmethod
    def prepare(self, window: Window) -> Any:
        """The input for one window."""

    @abstractmethod
    def load(self, files: Files, device: Device) -> Any:
        """The model that the other methods get. `files` are those of `weights`."""

    def runs_on(self, gpu: Device) -> bool:
        """For a `gpu_variant`: whether this machine has what it needs."""
        return True

    def compute(self, model: Any, inputs: Sequence[Any]) -> Sequence[Any]:
        """A result for each input. They may be of several videos."""
        return inputs

    def begin(self, model: Any) -> Any:
        """What one video's results are appended to, in order."""
        return []

    @abstractmethod
    def finish(self, model: Any, results: Any, clip: Decoded) -> Any:
        """What is stored of the video."""


class RowExtractor(Extractor):
    """One row of `width` values for each window."""

    stream: str
    width: int
    version: str | None = None  # of a user's extractor; by default, its code stands for it
    cpu_batch, gpu_batch = 8, 32
    takes_arrays = False

    def load_network(self, files: Files) -> Any:
        """A torch module; or None, if the rows need none."""
        return None

    def to_bfloat16(self, network: Any) -> bool:
        """Make the network compute in that type on a CPU, if its rows then stay within 2%. Returns whether it did."""
        return False

    def rows(self, network: Any, windows: Any) -> Any:
        """A batch of inputs -> [N, width], as a tensor or an array."""
        return network(windows) if network is not None else windows

    def to_device(self, network: Any, windows: Sequence[np.ndarray], device: Device) -> Any:
        """The batch that `rows` gets."""
        from pipeline.extractors.inference import stack_on_device

        return windows if self.takes_arrays else stack_on_device(windows, device)

    def labels(self, network: Any, rows: np.ndarray) -> dict[str, float]:
        """A whole video's likeliest classes, which `status` shows."""
        return {}

    def load(self, files: Files, device: Device) -> "Inference":
        from pipeline.extractors.inference import Inference

        return Inference(self, files, device)

    def compute(self, model: "Inference", inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(model.rows(inputs))

    def finish(self, model: "Inference", results: list[np.ndarray], clip: Decoded) -> Features:
        rows = np.stack(results)
        if not np.isfinite(rows).all():
            raise VideoError(f"its {self.stream} rows are not finite. Check the weights")
        sound_seconds = clip.sound_seconds if self.stream == "audio" else None
        labels = self.labels(model.network, rows)
        return Features(rows, clip.times_seconds, sound_seconds=sound_seconds, labels=labels, is_exact=model.is_exact)
