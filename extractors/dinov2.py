"""Appearance for the light set: DINOv2's class token after its last layer, and after an early one."""

from typing import Any

import numpy as np

from pipeline.extractors.base import Files, RowExtractor
from pipeline.extractors.video.windows import Window
from pipeline.extractors.weights import HubModel

SIDE = 154  # 11 patches
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as in its training
# DINOv2 is trained to disregard colour, which people ask about. Its early layers still hold it.
EARLY_LAYER = 3
_BFLOAT16_LAYERS = slice(4, -1)  # the first four would move some rows by 5%, and the last has little work


class Dinov2(RowExtractor):
    name, stream, width = "dinov2", "rgb", 768
    weights = (HubModel("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),)

    def prepare(self, window: Window) -> np.ndarray:
        """uint8 [154, 154, 3]: the whole picture, so that what happens at its sides is seen."""
        import cv2

        return cv2.resize(window.frames[window.windowing.window // 2], (SIDE, SIDE), interpolation=cv2.INTER_AREA)

    def load_network(self, files: Files) -> Any:
        from pipeline.extractors.networks import Dinov2Network

        return Dinov2Network(files[0], SIDE)

    def to_bfloat16(self, network: Any) -> bool:
        network.layers.narrow(_BFLOAT16_LAYERS)
        return True

    def rows(self, network: Any, windows: Any) -> Any:
        import torch

        x = windows / 255
        tokens = network((x - x.new_tensor(MEAN)) / x.new_tensor(DEVIATION))
        early = tokens[EARLY_LAYER - 1]
        return torch.cat([tokens[-1], torch.nn.functional.layer_norm(early, early.shape[1:])], dim=1)
