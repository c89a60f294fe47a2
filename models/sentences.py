"""A small sentence encoder, for telling what a question needs and for finding passages."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from pipeline.data.hub import Source
from pipeline.data.packed_weights import ENCODING, pack_linear_layers

_BATCH, _MAX_TOKENS = 64, 128


class SentenceEncoder:
    def __init__(self, folder: Path, device: torch.device) -> None:
        source = Source(str(folder), folder)
        self.tokenizer = source.read(transformers.AutoTokenizer)
        self.model = source.weights(transformers.BertModel).to(device).requires_grad_(False)
        pack_linear_layers(self.model, ENCODING)

    @torch.inference_mode()
    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, D], each of length 1."""
        sums = [torch.empty(0, self.model.config.hidden_size)]
        for batch in self._batches(texts):
            sums.append((self.model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(dim=1).cpu())
        return torch.nn.functional.normalize(torch.cat(sums), dim=1).numpy()

    @torch.no_grad()
    def words(self, texts: Sequence[str]) -> Iterator[tuple[list[range], torch.Tensor]]:
        """For each text, its words' characters, and [words, layers, D]: each word's state in every second layer."""
        for batch in self._batches(texts):
            layers = torch.stack(self.model(**batch, output_hidden_states=True).hidden_states[::2], dim=2).cpu()
            for encoding, states in zip(batch.encodings, layers, strict=True):
                words = sorted(set(encoding.word_ids) - {None})
                means = [states[slice(*encoding.word_to_tokens(word))].mean(dim=0) for word in words]
                yield [range(*encoding.word_to_chars(word)) for word in words], torch.stack(means or [states[0]])

    def _batches(self, texts: Sequence[str]) -> Iterator[Any]:
        options = {"padding": True, "truncation": True, "max_length": _MAX_TOKENS, "return_tensors": "pt"}
        for first in range(0, len(texts), _BATCH):
            batch = list(texts[first : first + _BATCH])
            yield self.tokenizer(batch, split_special_tokens=True, **options).to(self.model.device)
