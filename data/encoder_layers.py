"""The layers of a transformer encoder, run straight from its weight file.

The built-in encoders of pictures, sound and text all consist of these. Importing transformers would take longer than a
search or a short clip's extraction, and its layers cannot be fused. Tests compare each encoder with transformers' own.
"""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple, cast

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from pipeline.data.mapped_files import MappedFiles
from pipeline.data.packed_weights import Activation, FusedLinear

Weights = Mapping[str, torch.Tensor]
_CACHED_SCORES = 1 << 19  # how many attention scores stay in a core's cache


class LayerKind(NamedTuple):
    """A family's constants, and the names of a layer's parts in its weight files."""

    head_width: int
    epsilon: float
    activation: Activation
    query: str = "self_attn.q_proj"
    key: str = "self_attn.k_proj"
    value: str = "self_attn.v_proj"
    attended: str = "self_attn.out_proj"
    attention_norm: str = "layer_norm1"
    up: str = "mlp.fc1"
    down: str = "mlp.fc2"
    feed_forward_norm: str = "layer_norm2"


SIGLIP = LayerKind(head_width=64, epsilon=1e-6, activation="gelu_tanh")


def read_weights(path: Path, prefix: str = "") -> dict[str, torch.Tensor]:
    """In float32. The file is mapped, and only what is used is read."""
    return {name: tensor.float() for name, tensor in under(load_file(path), prefix).items()}


def under(weights: Weights, prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def linear(weights: Weights, name: str, activation: Activation = "none") -> FusedLinear:
    return FusedLinear(weights[f"{name}.weight"], weights.get(f"{name}.bias"), activation)


def layer_norm(weights: Weights, name: str, epsilon: float) -> nn.LayerNorm:
    norm = nn.LayerNorm(len(weights[f"{name}.weight"]), epsilon)
    norm.load_state_dict(under(weights, f"{name}."))
    return norm.requires_grad_(False)


def attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None = None) -> torch.Tensor:
    """[batch, heads, positions, D], with no mask.

    On a CPU, torch's fused kernel gains nothing from bfloat16. Plain products do, if few enough heads go at once to
    stay in the cache: three times as fast for 1,024 patches.
    """
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(query, key, value, scale=scale)
    heads = max(1, _CACHED_SCORES // (query.shape[2] * key.shape[2]))
    parts = (
        it.contiguous().flatten(0, 1).split(heads) for it in (query * (scale or query.shape[3] ** -0.5), key, value)
    )
    attended = torch.cat([(q @ k.mT).softmax(dim=-1) @ v for q, k, v in zip(*parts, strict=True)])
    return attended.unflatten(0, query.shape[:2])


class EncoderLayer(nn.Module):
    def __init__(self, weights: Weights, kind: LayerKind) -> None:
        super().__init__()
        self.head_width, self.product_type = kind.head_width, torch.float32
        self.attention_norm = layer_norm(weights, kind.attention_norm, kind.epsilon)
        self.query, self.key, self.value = (linear(weights, name) for name in (kind.query, kind.key, kind.value))
        self.attended = linear(weights, kind.attended)
        self.feed_forward_norm = layer_norm(weights, kind.feed_forward_norm, kind.epsilon)
        self.up, self.down = linear(weights, kind.up, kind.activation), linear(weights, kind.down)

    def forward(self, x: torch.Tensor, outputs: slice = slice(None)) -> torch.Tensor:
        """[batch, positions, D], with each norm before its block. Only the positions `outputs` are computed."""
        x = x[:, outputs] + self.attend(self.attention_norm(x).to(self.product_type), outputs)
        return x.add_(self.feed_forward(self.feed_forward_norm(x)))

    def attend(self, x: torch.Tensor, outputs: slice = slice(None), mask: torch.Tensor | None = None) -> torch.Tensor:
        parts = self.query(x[:, outputs]), self.key(x), self.value(x)
        query, key, value = (part.unflatten(2, (-1, self.head_width)).transpose(1, 2) for part in parts)
        if mask is None:
            attended = attention(query, key, value)
        else:
            attended = functional.scaled_dot_product_attention(query, key, value, mask)
        return self.attended(attended.transpose(1, 2).flatten(2))

    def feed_forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(self.up(x))

    def narrow(self, files: MappedFiles) -> None:
        """From now on, `forward` multiplies in bfloat16 on a CPU, and adds in float32.

        The norms' shifts move into the biases, so that what is rounded has no large constant part. A key's bias has
        no effect, and goes for the same reason.
        """
        layers = [self.query, self.key, self.value, self.up, self.attended, self.down]
        for layer, norm in zip(layers, [*[self.attention_norm] * 3, self.feed_forward_norm, None, None], strict=True):
            weight = layer.weight
            if norm:
                layer.weight, layer.bias = weight * norm.weight, layer.bias + weight @ norm.bias
            layer.pack(torch.bfloat16)
            files.release(weight.data_ptr(), weight.nbytes)
        for norm in (self.attention_norm, self.feed_forward_norm):
            norm.reset_parameters()
        self.key.bias.zero_()
        self.product_type = torch.bfloat16


class EncoderLayers(nn.ModuleList):
    def __init__(self, weights: Weights, prefix: str, kind: LayerKind) -> None:
        def each() -> Iterator[EncoderLayer]:
            yield EncoderLayer(under(weights, f"{prefix}.0."), kind)  # a file without even this one is refused
            for number in count(1):
                if not (own := under(weights, f"{prefix}.{number}.")):
                    return
                yield EncoderLayer(own, kind)

        super().__init__(each())

    def __iter__(self) -> Iterator[EncoderLayer]:
        return cast(Iterator[EncoderLayer], super().__iter__())

    def narrow(self, which: slice) -> None:
        files = MappedFiles()
        for layer in list(self)[which]:
            layer.narrow(files)
