"""pytorchvideo's I3D ResNet-50 up to its last feature map. It is another network than the paper's Inception I3D."""

import warnings
from pathlib import Path

import torch
from torch import nn

from extractors.networks import read_state

MEAN, DEVIATION = 0.45, 0.225  # of every colour, as in its training


class Trunk(nn.Module):
    def __init__(self, blocks: nn.ModuleList) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """uint8 [N, 8, 224, 224, 3] -> [N, 2048], the mean over time and space."""
        return self.blocks((windows.movedim(-1, 1) / 255 - MEAN) / DEVIATION).mean(dim=(2, 3, 4))


def load(path: Path) -> Trunk:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about its use of torch.jit
        from pytorchvideo.models.hub import i3d_r50

    network = i3d_r50()
    network.load_state_dict(read_state(path)["model_state"])
    return Trunk(network.blocks[:-1]).eval()
