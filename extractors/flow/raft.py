"""RAFT optical flow (Teed and Deng, 2020), as torchvision defines and trained it."""

from pathlib import Path

import torch
from torch import nn
from torchvision.models.optical_flow import raft_large

from pipeline.extractors.weights import read_state

UPDATES = 12  # torchvision's default
_SIDE_MULTIPLE = 8
_MAX_LOOKUPS = 65_535  # RAFT makes one for each 8 x 8 pixels, as one batch, and cuDNN takes no larger


class Raft(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = raft_large()

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        """uint8 [N, H, W, 3] twice -> float32 [N, H, W, 2], in pixels."""
        _, height, width, _ = first.shape
        padding = (0, -width % _SIDE_MULTIPLE, 0, -height % _SIDE_MULTIPLE)
        pair = [nn.functional.pad(x.movedim(-1, 1) / 127.5 - 1, padding, "replicate") for x in (first, second)]
        most = max(1, _MAX_LOOKUPS * _SIDE_MULTIPLE**2 // pair[0][0, 0].numel())
        parts = zip(pair[0].split(most), pair[1].split(most), strict=True)
        flows = torch.cat([self.network(*part, num_flow_updates=UPDATES)[-1] for part in parts])
        return flows[..., :height, :width].movedim(1, -1)


def load(path: Path) -> Raft:
    raft = Raft()
    raft.network.load_state_dict(read_state(path))
    return raft.eval()
