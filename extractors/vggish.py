"""VGGish (Hershey et al., 2017) and its log-mel front end."""

from pathlib import Path

import torch
from torch import nn

from extractors.networks import read_state
from extractors.windows import SAMPLE_RATE

WINDOW_SAMPLES = 400
HOP_SAMPLES = 160
FFT_SAMPLES = 512
MEL_BANDS = 64
LOWEST_HERTZ, HIGHEST_HERTZ = 125.0, 7500.0
LOG_OFFSET = 0.01


def _mel(hertz: torch.Tensor) -> torch.Tensor:
    return 1127 * torch.log1p(hertz / 700)


def _mel_filters() -> torch.Tensor:
    """[257, 64]: unnormalised triangles that are linear in mel. torchaudio's are linear in hertz."""
    bins = _mel(torch.linspace(0, SAMPLE_RATE / 2, FFT_SAMPLES // 2 + 1, dtype=torch.float64))
    low, high = _mel(torch.tensor([LOWEST_HERTZ, HIGHEST_HERTZ], dtype=torch.float64))
    spacing = (high - low) / (MEL_BANDS + 1)
    centres = low + spacing * torch.arange(1, MEL_BANDS + 1)
    return (1 - (bins[:, None] - centres).abs() / spacing).clamp(min=0).float()


def log_mel(patches: torch.Tensor) -> torch.Tensor:
    """[..., 15600] samples -> [..., 96, 64]"""
    frames = patches.unfold(-1, WINDOW_SAMPLES, HOP_SAMPLES)
    window = torch.hann_window(WINDOW_SAMPLES, periodic=True, device=patches.device)
    magnitude = torch.fft.rfft(frames * window, FFT_SAMPLES).abs()
    return torch.log(magnitude @ _mel_filters().to(patches.device) + LOG_OFFSET)


class VGGish(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential()
        channels = 1
        for block in ([64], [128], [256, 256], [512, 512]):
            for width in block:
                self.features.append(nn.Conv2d(channels, width, 3, padding=1)).append(nn.ReLU())
                channels = width
            self.features.append(nn.MaxPool2d(2))
        self.embeddings = nn.Sequential()
        for inputs, outputs in [(6 * 4 * 512, 4096), (4096, 4096), (4096, 128)]:
            self.embeddings.append(nn.Linear(inputs, outputs)).append(nn.ReLU())

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        """[N, patches, 15600] -> [N, 128], the mean over each window's patches."""
        maps = self.features(log_mel(patches.flatten(0, 1))[:, None])
        embedded = self.embeddings(maps.permute(0, 2, 3, 1).flatten(1))  # TensorFlow flattens channels last
        return embedded.unflatten(0, patches.shape[:2]).mean(dim=1)


def load(path: Path) -> VGGish:
    with torch.device("meta"):
        network = VGGish()
    network.load_state_dict(read_state(path), assign=True)
    return network.float().eval()
