"""A small sentence encoder, for telling what a question needs and for finding passages."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.data.text_towers import MiniLm

_BATCH = 64


class SentenceEncoder:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.network = MiniLm(folder, device)

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, D], each of length 1."""
        sums = [(states[-1] * is_token[..., None]).sum(dim=1).cpu() for _, is_token, states in self._batches(texts)]
        return torch.nn.functional.normalize(torch.cat([torch.empty(0, MiniLm.WIDTH), *sums]), dim=1).numpy()

    def words(self, texts: Sequence[str]) -> Iterator[tuple[list[range], torch.Tensor]]:
        """For each text, its words' characters, and [words, layers, D]: each word's state in every second layer."""
        for encodings, _, layers in self._batches(texts):
            for encoding, states in zip(encodings, torch.stack(layers[::2], dim=2).cpu(), strict=True):
                words = sorted(set(encoding.word_ids) - {None})
                means = [states[slice(*encoding.word_to_tokens(word))].mean(dim=0) for word in words]
                yield [range(*encoding.word_to_chars(word)) for word in words], torch.stack(means or [states[0]])

    def _batches(self, texts: Sequence[str]) -> Iterator[tuple[list[Any], torch.Tensor, list[torch.Tensor]]]:
        for first in range(0, len(texts), _BATCH):
            encodings, device = self.network.tokenizer.encode_batch(texts[first : first + _BATCH]), self.network.device
            is_token = torch.tensor([encoding.attention_mask for encoding in encodings], device=device).bool()
            yield encodings, is_token, self.network(torch.tensor([it.ids for it in encodings], device=device), is_token)
