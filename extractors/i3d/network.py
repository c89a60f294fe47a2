"""Inception-v1 I3D (Carreira and Zisserman, 2017). Layer names are those of the published weight files."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from pipeline.extractors.weights import read_state

BATCH_NORM_EPSILON = 1e-3
CHANNELS = 1024
TIME_STEPS = 2  # what 16 frames leave; longer and shorter windows are pooled to the same
CLASSES = 400
CLASS_NAMES = Path(__file__).with_name("kinetics400.txt")  # of Kay et al. (2017), in the order of the logits

Triple = tuple[int, int, int]


# The kernel and stride of each max pooling between the stages.
POOLS: list[tuple[Triple, Triple]] = [
    ((1, 3, 3), (1, 2, 2)),
    ((1, 3, 3), (1, 2, 2)),
    ((3, 3, 3), (2, 2, 2)),
    ((2, 2, 2), (2, 2, 2)),
]


def same_padding(size: int, extent: int, step: int) -> tuple[int, int]:
    """TensorFlow's SAME padding, which puts the odd pixel at the end."""
    total = max((math.ceil(size / step) - 1) * step + extent - size, 0)
    return total // 2, total - total // 2


def pad_same(x: torch.Tensor, kernel: Triple, stride: Triple) -> torch.Tensor:
    sides = list(map(same_padding, x.shape[2:], kernel, stride))
    return functional.pad(x, [amount for pair in reversed(sides) for amount in pair])


def scaled(windows: torch.Tensor) -> torch.Tensor:
    return windows / 127.5 - 1 if windows.dtype == torch.uint8 else windows


def as_rows(steps: torch.Tensor) -> torch.Tensor:
    """[N, 1024, time] -> [N, 2048], time-major."""
    return functional.adaptive_avg_pool1d(steps, TIME_STEPS).transpose(1, 2).flatten(1)


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride
        self.conv3d = nn.Conv3d(inputs, outputs, kernel, stride, "same" if stride == 1 else 0, bias=False)
        self.bn = nn.BatchNorm3d(outputs, eps=BATCH_NORM_EPSILON)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.stride > 1:
            x = pad_same(x, (self.kernel,) * 3, (self.stride,) * 3)
        return self.bn(self.conv3d(x)).relu_()


def _pool(x: torch.Tensor, kernel: Triple, stride: Triple) -> torch.Tensor:
    return functional.max_pool3d(pad_same(x, kernel, stride), kernel, stride)  # zeros never win after a ReLU


class Mixed(nn.Module):
    def __init__(self, inputs: int, b0: int, b1a: int, b1b: int, b2a: int, b2b: int, b3b: int) -> None:
        super().__init__()
        self.b0 = Unit(inputs, b0)
        self.b1a, self.b1b = Unit(inputs, b1a), Unit(b1a, b1b, 3)
        self.b2a, self.b2b = Unit(inputs, b2a), Unit(b2a, b2b, 3)
        self.b3b = Unit(inputs, b3b)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pooled = _pool(x, (3, 3, 3), (1, 1, 1))
        return torch.cat([self.b0(x), self.b1b(self.b1a(x)), self.b2b(self.b2a(x)), self.b3b(pooled)], dim=1)


class I3D(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.Conv3d_1a_7x7 = Unit(channels, 64, 7, stride=2)
        self.Conv3d_2b_1x1 = Unit(64, 64)
        self.Conv3d_2c_3x3 = Unit(64, 192, 3)
        self.Mixed_3b = Mixed(192, 64, 96, 128, 16, 32, 32)
        self.Mixed_3c = Mixed(256, 128, 128, 192, 32, 96, 64)
        self.Mixed_4b = Mixed(480, 192, 96, 208, 16, 48, 64)
        self.Mixed_4c = Mixed(512, 160, 112, 224, 24, 64, 64)
        self.Mixed_4d = Mixed(512, 128, 128, 256, 24, 64, 64)
        self.Mixed_4e = Mixed(512, 112, 144, 288, 32, 64, 64)
        self.Mixed_4f = Mixed(528, 256, 160, 320, 32, 128, 128)
        self.Mixed_5b = Mixed(832, 256, 160, 320, 32, 128, 128)
        self.Mixed_5c = Mixed(832, 384, 192, 384, 48, 128, 128)
        self.logits = nn.ModuleDict({"conv3d": nn.Conv3d(CHANNELS, CLASSES, 1)})

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """[N, frames, 224, 224, C], uint8 pictures or flow in [-1, 1] -> [N, 2048], time-major."""
        x = _pool(self.Conv3d_1a_7x7(scaled(windows).movedim(-1, 1).contiguous()), *POOLS[0])
        x = self.Conv3d_2c_3x3(self.Conv3d_2b_1x1(x))
        for stage, pool in zip(self.stages(), POOLS[1:], strict=True):
            x = nn.Sequential(*stage)(_pool(x, *pool))
        return as_rows(x.mean(dim=(3, 4)))

    def stages(self) -> list[list[Mixed]]:
        blocks = [module for module in self.children() if isinstance(module, Mixed)]
        return [blocks[:2], blocks[2:7], blocks[7:]]

    def labels(self, rows: np.ndarray) -> dict[str, float]:
        """The three likeliest Kinetics-400 classes of a whole video, from its rows."""
        names = CLASS_NAMES.read_text().splitlines()
        mean = torch.from_numpy(rows.reshape(-1, CHANNELS).mean(axis=0)).to(next(self.parameters()).device)
        best = self.logits["conv3d"](mean.view(1, CHANNELS, 1, 1, 1)).flatten().softmax(0).topk(3)
        return {names[index]: round(p, 4) for p, index in zip(best.values.tolist(), best.indices, strict=True)}


def load(path: Path, channels: int) -> I3D:
    with torch.device("meta"):  # random starting values would take longer than the loading
        network = I3D(channels)
    network.load_state_dict(read_state(path), assign=True)
    return network.float().eval()
