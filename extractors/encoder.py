"""Appearance from any Hugging Face image or video encoder, through the model's own processor."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from pipeline.data.hub import Source, quiet_transformers
from pipeline.extractors.base import Files, RowExtractor
from pipeline.extractors.video.windows import Window

_FRAME_COUNTS = ("num_frames", "frames_per_clip")  # what configurations call a video encoder's input length


class ImageEncoder(RowExtractor):
    name, stream, width = "image-encoder", "rgb", 0  # the feature set has the model, and its width
    takes_arrays = True

    def prepare(self, window: Window) -> np.ndarray:
        """uint8 [1, H, W, 3]"""
        return window.middle_frame[None]

    def load_network(self, files: Files) -> Any:
        import transformers

        folder = files[0].parent
        model = Source(str(folder), folder).weights(transformers.AutoModel, optional="pooler")
        has_own = _frames_taken(model.config) and (folder / "video_preprocessor_config.json").exists()
        reader = transformers.AutoVideoProcessor if has_own else transformers.AutoImageProcessor
        with quiet_transformers():
            model.processor = reader.from_pretrained(folder, trust_remote_code=False)
        if hasattr(model.config, "mask_ratio"):  # a masked autoencoder hides patches at random, even when not training
            model.config.mask_ratio = 0.0
        return model

    def rows(self, network: Any, windows: Sequence[np.ndarray]) -> Any:
        """uint8 [frames, H, W, 3] of any sizes -> [N, D]. Rows that share a space with text have length 1."""
        import torch

        rows, processed = [], (_processed(network, frames) for frames in windows)
        for _, alike in groupby(processed, lambda inputs: [x.shape for x in inputs.values()]):
            batch = list(alike)
            rows.append(_encoded(network, {k: torch.cat([x[k] for x in batch]).to(network.device) for k in batch[0]}))
        return torch.cat(rows)


class VideoEncoder(ImageEncoder):
    name, cpu_batch = "video-encoder", 2

    def prepare(self, window: Window) -> np.ndarray:
        """uint8 [frames, H, W, 3]"""
        return np.stack(window.shown_frames)


def _frames_taken(config: Any) -> int | None:
    """How many frames a video encoder takes at once; None for an image encoder."""
    vision = getattr(config, "vision_config", config)
    return next(filter(None, (getattr(vision, name, None) for name in _FRAME_COUNTS)), None)


def _processed(model: Any, frames: np.ndarray) -> Any:
    count = _frames_taken(model.config)
    chosen = [frames[(2 * k + 1) * len(frames) // (2 * (count or 1))] for k in range(count or 1)]
    return model.processor([chosen] if count else chosen, return_tensors="pt")


def _encoded(model: Any, inputs: dict[str, Any]) -> Any:
    from torch.nn.functional import normalize

    # A model that was trained against text projects its pictures into the space that it shares with text.
    if project := getattr(model, "get_video_features" if _frames_taken(model.config) else "get_image_features", None):
        return normalize(project(**inputs).pooler_output.float(), dim=1)
    output = model(**inputs)
    if (pooled := getattr(output, "pooler_output", None)) is not None:
        return pooled.flatten(1)
    states = output.last_hidden_state  # a transformer's [N, tokens, D], or a convolutional network's [N, D, H, W]
    return states.mean(dim=1) if states.ndim == 3 else states.flatten(2).mean(dim=2)


def try_out(files: Files) -> tuple[str, int]:
    """The name of the extractor that suits a model, and the width of its rows."""
    extractor, noise = ImageEncoder(), np.random.default_rng(0).integers(0, 256, (1, 256, 320, 3), np.uint8)
    network = extractor.load_network(files).requires_grad_(False)
    [row], [again] = extractor.rows(network, [noise]), extractor.rows(network, [noise])
    if not (row - again).norm() <= 1e-3 * row.norm():
        raise ValueError("it gives the same picture other values each time.")
    [width] = row.shape
    return (VideoEncoder if _frames_taken(network.config) else ImageEncoder).name, width
