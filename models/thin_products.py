"""Linear layers for decoding on a CPU, where a step multiplies every weight by only a few vectors."""

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D


class _WeightFirst(nn.Module):
    """As `W @ x.T`, the matrix library streams the weights. As `x @ W.T` it first copies them, at every step."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach().contiguous(), bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        product = (self.weight @ x.reshape(-1, x.shape[-1]).T).T.contiguous().view(*x.shape[:-1], -1)
        return product if self.bias is None else product.add_(self.bias)


def arrange_for_decoding(module: nn.Module) -> None:
    """After this the module can be neither trained, saved nor moved."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear | Conv1D):
            weight = child.weight if isinstance(child, nn.Linear) else child.weight.T
            setattr(module, name, _WeightFirst(weight, child.bias))
        else:
            arrange_for_decoding(child)
