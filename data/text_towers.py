"""The two small text encoders of search, run straight from their files.

Importing transformers takes longer than all the rest of a search. Tests compare both with transformers' own.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional

from pipeline.data.errors import UserError
from pipeline.data.packed_weights import linear


class LayerNames(NamedTuple):
    """Of a layer's parts in the weight file."""

    query: str
    key: str
    value: str
    attended: str
    attention_norm: str
    up: str
    down: str
    feed_forward_norm: str


_SIGLIP = LayerNames(
    query="self_attn.q_proj",
    key="self_attn.k_proj",
    value="self_attn.v_proj",
    attended="self_attn.out_proj",
    attention_norm="layer_norm1",
    up="mlp.fc1",
    down="mlp.fc2",
    feed_forward_norm="layer_norm2",
)
_BERT = LayerNames(
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    attended="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    up="intermediate.dense",
    down="output.dense",
    feed_forward_norm="output.LayerNorm",
)


class _Tower:
    epsilon: float
    head_width: int
    gelu: str

    def __init__(self, folder: Path, prefix: str, device: torch.device) -> None:
        try:
            weights = load_file(folder / "model.safetensors")  # which maps the file, and reads only what is used
            self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # tokenizers raises a bare Exception
            raise UserError(
                f"{folder} lacks a whole model.safetensors or tokenizer.json ({error}).\nDownload the model again."
            ) from error
        self.tokenizer.encode_special_tokens = True  # so that a typed "[SEP]" stays text
        self.weights = {k.removeprefix(prefix): it.to(device) for k, it in weights.items() if k.startswith(prefix)}
        self.device = device

    def _linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.layer_norm(x, weight.shape, weight, bias, self.epsilon)

    def _layers(self, prefix: str, names: LayerNames) -> Iterator[LayerNames]:
        for number in count():
            if f"{prefix}.{number}.{names.up}.weight" not in self.weights:
                return
            yield LayerNames(*(f"{prefix}.{number}.{name}" for name in names))

    def _attention(self, layer: LayerNames, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        heads = (self._linear(name, x).unflatten(2, (-1, self.head_width)).transpose(1, 2) for name in layer[:3])
        attended = functional.scaled_dot_product_attention(*heads, attn_mask=mask)  # type: ignore[misc]
        return self._linear(layer.attended, attended.transpose(1, 2).flatten(2))

    def _feed_forward(self, layer: LayerNames, x: torch.Tensor) -> torch.Tensor:
        return self._linear(layer.down, functional.gelu(self._linear(layer.up, x), approximate=self.gelu))


class SiglipText(_Tower):
    epsilon, head_width, gelu = 1e-6, 64, "tanh"
    TOKENS = 64  # it was trained on texts padded to this length, and gives other vectors for shorter ones

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__(folder, "text_model.", device)
        self.tokenizer.enable_truncation(self.TOKENS)
        self.tokenizer.enable_padding(length=self.TOKENS, pad_id=self.tokenizer.token_to_id("<pad>"))

    def __call__(self, tokens: torch.Tensor) -> torch.Tensor:
        """[texts, 64] -> [texts, D]"""
        x = (
            self.weights["embeddings.token_embedding.weight"][tokens]
            + self.weights["embeddings.position_embedding.weight"]
        )
        for layer in self._layers("encoder.layers", _SIGLIP):
            x = x + self._attention(layer, self._norm(layer.attention_norm, x))
            x = x + self._feed_forward(layer, self._norm(layer.feed_forward_norm, x))
        return self._linear("head", self._norm("final_layer_norm", x[:, -1]))


class MiniLm(_Tower):
    epsilon, head_width, gelu = 1e-12, 32, "none"
    WIDTH, TOKENS = 384, 128

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__(folder, "", device)
        self.tokenizer.enable_truncation(self.TOKENS)
        self.tokenizer.enable_padding()

    def __call__(self, tokens: torch.Tensor, is_token: torch.Tensor) -> list[torch.Tensor]:
        """[texts, L] -> the states [texts, L, D] of the embeddings, and after each layer."""
        words, places, types = (
            self.weights[f"embeddings.{it}_embeddings.weight"] for it in ("word", "position", "token_type")
        )
        states = [x := self._norm("embeddings.LayerNorm", words[tokens] + places[: tokens.shape[1]] + types[0])]
        for layer in self._layers("encoder.layer", _BERT):
            x = self._norm(layer.attention_norm, x + self._attention(layer, x, is_token[:, None, None]))
            states.append(x := self._norm(layer.feed_forward_norm, x + self._feed_forward(layer, x)))
        return states
