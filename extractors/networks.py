"""The networks of the light and siglip sets: DINOv2, SigLIP2's picture side and Whisper's encoder."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from pipeline.data.encoder_layers import (
    SIGLIP,
    EncoderLayers,
    LayerKind,
    Weights,
    attention,
    layer_norm,
    linear,
    read_weights,
    under,
)
from pipeline.data.packed_weights import FusedLinear

_DINOV2 = LayerKind(
    head_width=64,
    epsilon=1e-6,
    activation="gelu",
    query="attention.attention.query",
    key="attention.attention.key",
    value="attention.attention.value",
    attended="attention.output.dense",
    attention_norm="norm1",
    feed_forward_norm="norm2",
)
_WHISPER = LayerKind(
    head_width=64,
    epsilon=1e-5,
    activation="gelu",
    attention_norm="self_attn_layer_norm",
    up="fc1",
    down="fc2",
    feed_forward_norm="final_layer_norm",
)


class _Patches(nn.Module):
    """[N, H, W, 3] -> [N, patches, D]"""

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        kernel = weights[f"{name}.weight"]
        self.side, self.projection = kernel.shape[-1], FusedLinear(kernel.flatten(1), weights[f"{name}.bias"])

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        patches = pictures.unfold(1, self.side, self.side).unfold(2, self.side, self.side)
        return self.projection(patches.flatten(3).flatten(1, 2))


class Dinov2Network(nn.Module):
    places: torch.Tensor
    class_token: torch.Tensor

    def __init__(self, path: Path, side: int) -> None:
        """For square pictures of this side."""
        super().__init__()
        weights = read_weights(path)
        self.patches = _Patches(weights, "embeddings.patch_embeddings.projection")
        first, grid = weights["embeddings.position_embeddings"].tensor_split([1], dim=1)
        grid = grid.mT.unflatten(2, (round(grid.shape[1] ** 0.5), -1))
        self.register_buffer(
            "places", functional.interpolate(grid, side // self.patches.side, mode="bicubic").flatten(2).mT
        )
        self.register_buffer("class_token", weights["embeddings.cls_token"] + first)
        self.layers = EncoderLayers(weights, "encoder.layer", _DINOV2)
        for number, layer in enumerate(self.layers):
            for block, last in enumerate([layer.attended, layer.down], start=1):
                scale = weights[f"encoder.layer.{number}.layer_scale{block}.lambda1"]
                last.weight, last.bias = last.weight * scale[:, None], last.bias * scale
        self.norm = layer_norm(weights, "layernorm", _DINOV2.epsilon)

    def forward(self, pictures: torch.Tensor) -> list[torch.Tensor]:
        """Standardised [N, side, side, 3] -> the class token [N, D] after each layer. The last is normalised."""
        x = torch.cat([self.class_token.expand(len(pictures), -1, -1), self.patches(pictures) + self.places], dim=1)
        *earlier, last = self.layers
        tokens = [(x := layer(x))[:, 0] for layer in earlier]
        return [*tokens, self.norm(last(x, outputs=slice(1))[:, 0])]


class SiglipPictures(nn.Module):
    places: torch.Tensor
    query: torch.Tensor

    def __init__(self, path: Path) -> None:
        super().__init__()
        weights = read_weights(path, "vision_model.")
        self.patches = _Patches(weights, "embeddings.patch_embedding")
        self.register_buffer("places", weights["embeddings.position_embedding.weight"])
        self.side = round(len(self.places) ** 0.5) * self.patches.side
        self.layers = EncoderLayers(weights, "encoder.layers", SIGLIP)
        self.norm = layer_norm(weights, "post_layernorm", SIGLIP.epsilon)
        # The head pools the patches by their attention to one learnt probe.
        head = under(weights, "head.")
        parts = (head[f"attention.in_proj_{part}"].chunk(3) for part in ("weight", "bias"))
        query, self.key, self.value = map(FusedLinear, *parts)
        self.register_buffer("query", query(head["probe"]))
        self.attended = linear(head, "attention.out_proj")
        self.feed_forward = nn.Sequential(
            layer_norm(head, "layernorm", SIGLIP.epsilon),
            linear(head, SIGLIP.up, SIGLIP.activation),
            linear(head, SIGLIP.down),
        )

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        """[N, side, side, 3] in [-1, 1] -> [N, D]"""
        x = self.patches(pictures) + self.places
        for layer in self.layers:
            x = layer(x)
        x = self.norm(x)
        keys = self.key(x)
        parts = self.query.expand(len(x), -1, -1).to(keys.dtype), keys, self.value(x)
        query, key, value = (part.unflatten(2, (-1, SIGLIP.head_width)).transpose(1, 2) for part in parts)
        pooled = self.attended(attention(query, key, value).flatten(1))
        return pooled + self.feed_forward(pooled)


class WhisperNetwork(nn.Module):
    """The parts of Whisper's encoder. Each sound extractor puts them together in its own way."""

    places: torch.Tensor

    def __init__(self, path: Path) -> None:
        super().__init__()
        weights = read_weights(path, "model.encoder.")
        self.convolutions = nn.Sequential()
        for stride, name in enumerate(["conv1", "conv2"], start=1):
            outputs, inputs, taps = weights[f"{name}.weight"].shape
            convolution = nn.Conv1d(inputs, outputs, taps, stride, padding=1)
            convolution.load_state_dict(under(weights, f"{name}."))
            self.convolutions.append(convolution).append(nn.GELU())
        self.register_buffer("places", weights["embed_positions.weight"])
        self.layers = EncoderLayers(weights, "layers", _WHISPER)
        self.norm = layer_norm(weights, "layer_norm", _WHISPER.epsilon)
