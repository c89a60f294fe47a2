"""Words in the space of a feature set's rgb rows, from which training starts the video embedder. They are stored."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from safetensors.numpy import save_file

from pipeline import console
from pipeline.data.features import FeatureSet
from pipeline.data.files import DamagedFileError, key_of, replacing
from pipeline.data.tensor_files import TensorHeader
from pipeline.extractors import siglip
from pipeline.tracks.choice import weight_files
from pipeline.workspace import Workspace

_PROMPT = "a photo of {}."


def word_vectors(
    workspace: Workspace, feature_set: FeatureSet, device: torch.device, words: Sequence[str]
) -> np.ndarray:
    """[words, D]"""
    spec, known = feature_set.streams["rgb"], dict[str, np.ndarray]()
    path = workspace.features / f"words-{key_of([spec.weights, _PROMPT])}.safetensors"
    with suppress(FileNotFoundError, DamagedFileError):
        _, known = TensorHeader.read_checked(path)
    texts = [_PROMPT.format(word) for word in words]
    if new := [text for text in texts if text not in known]:
        encoder = siglip.TextEncoder(weight_files(workspace, spec, None)[0], device)
        with console.Meter("Matching words to pictures", len(new)) as meter:
            for first in range(0, len(new), siglip.TEXT_BATCH):
                batch = new[first : first + siglip.TEXT_BATCH]
                known.update(zip(batch, encoder.vectors(batch), strict=True))
                meter.update(first + len(batch), f"{first + len(batch):,}/{len(new):,} words")
        with replacing(path) as partial:
            save_file(known, partial, TensorHeader().as_metadata(known.values()))
    return np.stack([known[text] for text in texts])
