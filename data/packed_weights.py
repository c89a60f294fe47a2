"""Linear layers whose weights are laid out once for oneDNN's matrix kernels, in float32 or bfloat16.

torch gives float32 products on a CPU to MKL, which copies the weights into its own layout at every call, and runs at
well under half of oneDNN's speed on AMD processors.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn
from torch.nn import functional

from pipeline.data.mapped_files import MappedFiles

# Hints for the layout: how many vectors a product usually has. Any number works.
ENCODING, DECODING = 512, 5

Activation = Literal["none", "relu", "gelu", "gelu_tanh"]
_ACTIVATIONS: dict[Activation, tuple[Any, tuple[str, list[float], str]]] = {  # in torch, and in oneDNN's words
    "none": (lambda x: x, ("none", [], "")),
    "relu": (torch.relu_, ("relu", [], "")),
    "gelu": (functional.gelu, ("gelu", [], "none")),
    "gelu_tanh": (lambda x: functional.gelu(x, approximate="tanh"), ("gelu", [], "tanh")),
}


def is_bfloat16_cpu(device: torch.device) -> bool:
    """Without these instructions, bfloat16 is slower than float32."""
    has_them = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return bool(has_them and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def is_bfloat16_gpu(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def has_bfloat16(device: torch.device) -> bool:
    return is_bfloat16_cpu(device) or is_bfloat16_gpu(device)


def is_linear(layer: nn.Module) -> bool:
    """A subclass may compute something else. Conv1D is GPT-2's linear layer."""
    return type(layer) is nn.Linear or type(layer).__name__ == "Conv1D"


def _suits_onednn(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and torch.backends.mkldnn.is_available()


def _packed(weight: torch.Tensor, dtype: torch.dtype, vectors: int) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().to(dtype).contiguous(), vectors)


def _product(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, activation: Activation) -> torch.Tensor:
    """In the weight's type. The bias stays float32: rounded, it would do more harm than the rounded weights."""
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, *_ACTIVATIONS[activation][1])


class FusedLinear(nn.Module):
    """A linear layer and its activation, for inference. Until it is packed, it makes no copy of its weight."""

    weight: torch.Tensor
    bias: torch.Tensor

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, activation: Activation = "none") -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach())
        self.register_buffer("bias", weight.new_zeros(len(weight)) if bias is None else bias.detach())
        self.activation = activation

    def pack(self, dtype: torch.dtype) -> None:
        self.weight = _packed(self.weight, dtype, ENCODING)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if _suits_onednn(x):
            return _product(x, self.weight, self.bias, self.activation)
        return _ACTIVATIONS[self.activation][0](functional.linear(x, self.weight, self.bias))


def pack_linear_layers(
    module: nn.Module, vectors: int, bfloat16_layers: str | None = None, frees_weights: bool = False
) -> None:
    """For inference on a CPU. Layers whose names match `bfloat16_layers` multiply in that type.

    With `frees_weights` the packed copy is the only one, so the module can no longer be trained, saved or moved.
    A layer that is packed already stays as it is.
    """
    files = MappedFiles()
    layer: Any
    for name, layer in module.named_modules():
        if is_linear(layer) and not isinstance(layer.forward, _PackedForward) and _suits_onednn(layer.weight):
            is_narrow = bfloat16_layers is not None and re.search(bfloat16_layers, name)
            dtype, weight = torch.bfloat16 if is_narrow else torch.float32, layer.weight
            layer.forward = _PackedForward(weight, layer.bias, not isinstance(layer, nn.Linear), dtype, vectors)
            if frees_weights:
                layer.forward.pack()
                files.release(weight.data_ptr(), weight.nbytes)
                layer.weight = None
        elif isinstance(layer, FusedLinear) and _suits_onednn(layer.weight) and not layer.weight.is_mkldnn:
            weight = layer.weight
            layer.pack(torch.float32)
            files.release(weight.data_ptr(), weight.nbytes)


@dataclass(eq=False)
class _PackedForward:
    """It packs at its first call, so a layer that never runs costs nothing."""

    weight: torch.Tensor
    bias: torch.Tensor | None
    is_transposed: bool
    dtype: torch.dtype
    vectors: int

    def pack(self) -> None:
        if not (weight := self.weight).is_mkldnn:  # two threads may come here at once, and both get the same result
            self.bias = None if self.bias is None else self.bias.detach().to(torch.float32, copy=True)
            self.weight = _packed(weight.T if self.is_transposed else weight, self.dtype, self.vectors)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        self.pack()
        return _product(x, self.weight, self.bias, "none").to(x.dtype)
