"""VGGish (Hershey et al., 2017) and its log-mel front end."""

from typing import Any

import numpy as np

from pipeline.extractors.base import Files, RowExtractor
from pipeline.extractors.video.windows import SAMPLE_RATE, Window
from pipeline.extractors.weights import PublishedFile, read_state

PATCH_SAMPLES = 15_600  # 96 frames
WINDOW_SAMPLES, HOP_SAMPLES, FFT_SAMPLES = 400, 160, 512
MEL_BANDS = 64
LOWEST_HERTZ, HIGHEST_HERTZ = 125.0, 7500.0
LOG_OFFSET = 0.01
_RELEASE = "https://github.com/harritaylor/torchvggish/releases/download/v0.1"


class Vggish(RowExtractor):
    name, stream, width = "vggish", "audio", 128
    weights = (PublishedFile(f"{_RELEASE}/vggish-10086976.pth", sha256="10086976"),)
    needs_frames = False

    def prepare(self, window: Window) -> np.ndarray:
        return window.patches(PATCH_SAMPLES)

    def load_network(self, files: Files) -> Any:
        import torch

        with torch.device("meta"):
            network = untrained_vggish()
        network.load_state_dict(read_state(files[0]), assign=True)
        return network.float()

    def rows(self, network: Any, windows: Any) -> Any:
        """[N, patches, 15600] -> [N, 128], the mean over each window's patches."""
        maps = network.features(log_mel(windows.flatten(0, 1))[:, None])
        embedded = network.embeddings(maps.permute(0, 2, 3, 1).flatten(1))  # TensorFlow flattens channels last
        return embedded.unflatten(0, windows.shape[:2]).mean(dim=1)


def untrained_vggish() -> Any:
    from torch import nn

    features, embeddings, channels = nn.Sequential(), nn.Sequential(), 1
    for block in ([64], [128], [256, 256], [512, 512]):
        for width in block:
            features.append(nn.Conv2d(channels, width, 3, padding=1)).append(nn.ReLU())
            channels = width
        features.append(nn.MaxPool2d(2))
    for inputs, outputs in [(6 * 4 * 512, 4096), (4096, 4096), (4096, 128)]:
        embeddings.append(nn.Linear(inputs, outputs)).append(nn.ReLU())
    return nn.ModuleDict({"features": features, "embeddings": embeddings})


def log_mel(patches: Any) -> Any:
    """[..., 15600] samples -> [..., 96, 64]"""
    import torch
    from torchaudio.functional import spectrogram

    window = torch.hann_window(WINDOW_SAMPLES, device=patches.device)
    margin = (FFT_SAMPLES - WINDOW_SAMPLES) // 2  # torchaudio centres the window in the FFT's span
    magnitude = spectrogram(patches, margin, window, FFT_SAMPLES, HOP_SAMPLES, WINDOW_SAMPLES, 1, False, center=False)
    return torch.log(magnitude.mT @ magnitude.new_tensor(_mel_filters()) + LOG_OFFSET)


def _mel_filters() -> np.ndarray:
    """[257, 64]: unnormalised triangles that are linear in mel. torchaudio's are linear in hertz."""
    bins, (low, high) = _mel(np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE)), _mel([LOWEST_HERTZ, HIGHEST_HERTZ])
    spacing = (high - low) / (MEL_BANDS + 1)
    centres = low + spacing * np.arange(1, MEL_BANDS + 1)
    return np.maximum(1 - np.abs(bins[:, None] - centres) / spacing, 0)


def _mel(hertz: Any) -> np.ndarray:
    return 1127 * np.log1p(np.divide(hertz, 700))
