"""Linear layers whose weights are laid out once for oneDNN's matrix kernels.

torch gives float32 products on a CPU to MKL, which copies the weights into its own layout at every call, and runs at
well under half of oneDNN's speed on AMD processors.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

# Hints for the layout: how many vectors a product usually has. Any number works.
ENCODING, DECODING = 512, 5


def is_bfloat16_cpu(device: torch.device) -> bool:
    """Without these instructions, bfloat16 is slower than float32."""
    has_them = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return bool(has_them and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """On oneDNN's kernels without packing, for a network that may run only once."""
    if x.is_cpu and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


def pack_linear_layers(
    module: nn.Module, vectors: int, bfloat16_layers: str | None = None, frees_weights: bool = False
) -> None:
    """For inference on a CPU. Layers whose names match `bfloat16_layers` multiply in that type.

    With `frees_weights` the packed copy is the only one, so the module can no longer be trained, saved or moved.
    """
    for name, layer in module.named_modules() if torch.backends.mkldnn.is_available() else ():
        # A subclass may compute something else. Conv1D is GPT-2's linear layer.
        if (type(layer) is nn.Linear or type(layer).__name__ == "Conv1D") and layer.weight.is_cpu:
            is_narrow = bfloat16_layers is not None and re.search(bfloat16_layers, name)
            layer.forward = _PackedProduct(
                layer, torch.bfloat16 if is_narrow else torch.float32, vectors, frees_weights
            )


@dataclass(eq=False)
class _PackedProduct:
    layer: Any
    dtype: torch.dtype
    vectors: int
    frees_weights: bool

    @cached_property
    def weight_and_bias(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Packed at the first call, so a layer that never runs costs nothing."""
        weight, bias = self.layer.weight if isinstance(self.layer, nn.Linear) else self.layer.weight.T, self.layer.bias
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().to(self.dtype).contiguous(), self.vectors)
        if self.frees_weights:
            self.layer.weight = None
        return packed, None if bias is None else bias.detach().to(self.dtype)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.to(self.dtype), *self.weight_and_bias, "none", [], "").to(x.dtype)
