"""Appearance for the light set: DINOv2's class token after its last layer, and after an early one."""

from pathlib import Path

import torch
from torch import nn
from transformers import Dinov2Model

from extractors.networks import read_pretrained

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as in its training
# DINOv2 is trained to disregard colour, which people ask about. Its early layers still hold it.
EARLY_LAYER = 3


class Appearance(nn.Module):
    def __init__(self, encoder: Dinov2Model) -> None:
        super().__init__()
        self.encoder = encoder
        # Only the class token is wanted of the last layer, and its two large products take each token alone.
        last = [module for name, module in encoder.named_modules() if name.endswith(".mlp")][-1]
        last.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        """uint8 [N, H, W, 3] -> [N, 768]"""
        x = pictures / 255
        x = (x - x.new_tensor(MEAN)) / x.new_tensor(DEVIATION)
        output = self.encoder(pixel_values=x.permute(0, 3, 1, 2), output_hidden_states=True)
        early = nn.functional.layer_norm(output.hidden_states[EARLY_LAYER][:, 0], [self.encoder.config.hidden_size])
        return torch.cat([output.last_hidden_state[:, 0], early], dim=1)


def load(path: Path) -> Appearance:
    return Appearance(read_pretrained(Dinov2Model, path)).eval()
