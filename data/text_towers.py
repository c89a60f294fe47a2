"""The two small text encoders of search."""

from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import nn

from pipeline.data.encoder_layers import SIGLIP, EncoderLayers, LayerKind, layer_norm, linear, read_weights
from pipeline.data.errors import UserError

_BERT = LayerKind(
    head_width=32,
    epsilon=1e-12,
    activation="gelu",
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    attended="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    up="intermediate.dense",
    down="output.dense",
    feed_forward_norm="output.LayerNorm",
)


def _read(folder: Path, prefix: str, device: torch.device) -> tuple[dict[str, torch.Tensor], Tokenizer]:
    try:
        weights = read_weights(folder / "model.safetensors", prefix)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # tokenizers raises a bare Exception
        raise UserError(
            f"{folder} lacks a whole model.safetensors or tokenizer.json ({error}).\nDownload the model again."
        ) from error
    tokenizer.encode_special_tokens = True  # so that a typed "[SEP]" stays text
    return {name: tensor.to(device) for name, tensor in weights.items()}, tokenizer


class SiglipText(nn.Module):
    TOKENS = 64  # it was trained on texts padded to this length, and gives other vectors for shorter ones

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__()
        weights, self.tokenizer = _read(folder, "text_model.", device)
        self.tokenizer.enable_truncation(self.TOKENS)
        self.tokenizer.enable_padding(length=self.TOKENS, pad_id=self.tokenizer.token_to_id("<pad>"))
        self.words, self.places = (weights[f"embeddings.{it}_embedding.weight"] for it in ("token", "position"))
        self.layers = EncoderLayers(weights, "encoder.layers", SIGLIP)
        self.norm, self.head = layer_norm(weights, "final_layer_norm", SIGLIP.epsilon), linear(weights, "head")
        self.device = device
        self.to(device)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """[texts, 64] -> [texts, D]"""
        x = self.words[tokens] + self.places
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x[:, -1]))


class MiniLm(nn.Module):
    WIDTH, TOKENS = 384, 128

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__()
        weights, self.tokenizer = _read(folder, "", device)
        self.tokenizer.enable_truncation(self.TOKENS)
        self.tokenizer.enable_padding()
        self.words, self.places, self.types = (
            weights[f"embeddings.{it}_embeddings.weight"] for it in ("word", "position", "token_type")
        )
        self.norm = layer_norm(weights, "embeddings.LayerNorm", _BERT.epsilon)
        self.layers = EncoderLayers(weights, "encoder.layer", _BERT)
        self.device = device
        self.to(device)

    def forward(self, tokens: torch.Tensor, is_token: torch.Tensor) -> list[torch.Tensor]:
        """[texts, L] -> the states [texts, L, D] of the embeddings, and after each layer."""
        states = [x := self.norm(self.words[tokens] + self.places[: tokens.shape[1]] + self.types[0])]
        for layer in self.layers:  # BERT has each norm after its block
            x = layer.attention_norm(x + layer.attend(x, mask=is_token[:, None, None]))
            states.append(x := layer.feed_forward_norm(x + layer.feed_forward(x)))
        return states
