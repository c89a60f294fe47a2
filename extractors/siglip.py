"""SigLIP2: rows of pictures, and vectors of texts in the same space."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.errors import UserError
from pipeline.data.features import FeatureSet
from pipeline.extractors.base import Device, Files
from pipeline.extractors.encoder import ImageEncoder
from pipeline.extractors.weights import HubModel

TEXT_BATCH = 32
_BFLOAT16_LAYERS = slice(4, None)  # the first four would move some rows by over 2%


class Siglip2(ImageEncoder):
    name, width = "siglip2", 768
    weights = (
        HubModel(
            "google/siglip2-base-patch16-224",
            "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
            ("preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"),
        ),
    )

    def load_network(self, files: Files) -> Any:
        from pipeline.extractors.networks import SiglipPictures

        return SiglipPictures(files[0])

    def to_bfloat16(self, network: Any) -> bool:
        network.layers.narrow(_BFLOAT16_LAYERS)
        return True

    def rows(self, network: Any, windows: Sequence[np.ndarray]) -> Any:
        """uint8 [1, H, W, 3] of any sizes -> [N, 768], each of length 1. The whole picture is squeezed to a square."""
        import torch
        from torch.nn.functional import interpolate, normalize

        pictures = (torch.from_numpy(frames).movedim(-1, 1) for frames in windows)
        squares = torch.cat([interpolate(it, network.side, mode="bilinear", antialias=True) for it in pictures])
        return normalize(network(squares.movedim(1, -1).to(network.places.device) / 127.5 - 1).float(), dim=1)


def has_text_side(feature_set: FeatureSet) -> bool:
    """Whether its rgb rows are SigLIP2's, and so can be matched with words."""
    return not feature_set.imported and any(spec.extractor == Siglip2.name for spec in feature_set.streams.values())


class TextEncoder:
    def __init__(self, path: Path, device: Device) -> None:
        """From the folder that holds the weights at `path`."""
        from pipeline.data.text_towers import SiglipText

        if not path.with_name("tokenizer.json").exists():
            raise UserError(f"{path.parent} lacks SigLIP2's tokenizer.json and tokenizer_config.json. Add them.")
        self.network = SiglipText(path.parent, device)

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, 768], each of length 1."""
        import torch

        encodings = self.network.tokenizer.encode_batch([text.lower() for text in texts])
        tokens = torch.tensor([encoding.ids for encoding in encodings], device=self.network.device)
        vectors = torch.cat([self.network(batch) for batch in tokens.split(TEXT_BATCH)])
        return torch.nn.functional.normalize(vectors, dim=1).cpu().numpy()

    def scene_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Likewise, for what may be seen in a video. Bare phrases tell present things from absent ones less well."""
        return self.vectors([f"a video of {text.strip().rstrip('.?')}." for text in texts])
