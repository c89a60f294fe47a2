"""SigLIP2: rows of pictures, and vectors of texts in the same space."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.errors import UserError
from pipeline.data.features import FeatureSet
from pipeline.data.hub import quiet_transformers
from pipeline.extractors.base import Device
from pipeline.extractors.encoder import ImageEncoder
from pipeline.extractors.weights import HubModel, read_pretrained

TEXT_TOKENS = 64  # it was trained on texts padded to this length, and gives other vectors for shorter ones
TEXT_BATCH = 32


class Siglip2(ImageEncoder):
    name, width = "siglip2", 768
    weights = (
        HubModel(
            "google/siglip2-base-patch16-224",
            "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
            ("preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"),
        ),
    )
    bfloat16_layers = r"vision_model\.encoder\.layers\.([3-9]|1\d)\."  # the first three would move a row by up to 2%


def has_text_side(feature_set: FeatureSet) -> bool:
    """Whether its rgb rows are SigLIP2's, and so can be matched with words."""
    return not feature_set.imported and any(spec.extractor == Siglip2.name for spec in feature_set.streams.values())


class TextEncoder:
    def __init__(self, path: Path, device: Device) -> None:
        """From the folder that holds the weights at `path`."""
        from transformers import AutoTokenizer, SiglipTextModel

        from pipeline.data.packed_weights import ENCODING, pack_linear_layers
        from pipeline.extractors.inference import CpuThreads

        if not path.with_name("tokenizer.json").exists():
            raise UserError(f"{path.parent} lacks SigLIP2's tokenizer.json and tokenizer_config.json. Add them.")
        with quiet_transformers():
            self.tokenizer = AutoTokenizer.from_pretrained(path.parent, trust_remote_code=False)
        self.model = read_pretrained(SiglipTextModel, path).to(device).requires_grad_(False)
        pack_linear_layers(self.model, ENCODING)
        self.threads = CpuThreads(TEXT_BATCH) if device.type == "cpu" else None

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, 768], each of length 1."""
        options = {"padding": "max_length", "max_length": TEXT_TOKENS, "truncation": True, "return_tensors": "np"}
        tokens = list(self.tokenizer([text.lower() for text in texts], **options).input_ids)
        return (self.threads.run(self._encode, tokens) if self.threads else self._encode(tokens)).cpu().numpy()

    def scene_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Likewise, for what may be seen in a video. Bare phrases tell present things from absent ones less well."""
        return self.vectors([f"a video of {text.strip().rstrip('.?')}." for text in texts])

    def _encode(self, texts: Sequence[np.ndarray]) -> Any:
        import torch

        tokens = torch.from_numpy(np.stack(texts)).to(self.model.device)
        return torch.nn.functional.normalize(self.model(input_ids=tokens).pooler_output, dim=1)
