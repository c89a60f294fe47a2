"""Sound for the light set: the mean of Whisper's encoder states over a window."""

from typing import Any

import numpy as np

from pipeline.extractors.base import Files, RowExtractor
from pipeline.extractors.video.windows import SAMPLE_RATE, Window
from pipeline.extractors.weights import HubModel

PATCH_SAMPLES = 10_240  # one default window
FFT_SAMPLES, HOP_SAMPLES, MEL_BANDS = 400, 160, 80
DYNAMIC_RANGE_DECADES = 8


class WhisperEncoder(RowExtractor):
    name, stream, width = "whisper", "audio", 384
    weights = (HubModel("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"),)
    needs_frames = False

    def prepare(self, window: Window) -> np.ndarray:
        return window.patches(PATCH_SAMPLES)

    def load_network(self, files: Files) -> Any:
        from pipeline.extractors.networks import WhisperNetwork

        return WhisperNetwork(files[0])

    def rows(self, network: Any, windows: Any) -> Any:
        """[N, patches, samples] -> [N, 384]"""
        level = mel_power(windows.flatten(0, 1), HOP_SAMPLES)[..., :-1].clamp(min=1e-10).log10()
        hidden = first_states(network, level, DYNAMIC_RANGE_DECADES)
        # Whisper expects 30 s. Given only the patch, it costs a fiftieth and a row hears only its own time.
        hidden = hidden + network.places[: hidden.shape[1]]
        for layer in network.layers:
            hidden = layer(hidden)
        return network.norm(hidden).unflatten(0, windows.shape[:2]).mean(dim=(1, 2))


def mel_power(sound: Any, hop_samples: int) -> Any:
    """[N, samples] -> [N, bands, frames], with Whisper's filters."""
    import torch
    from torchaudio.functional import melscale_fbanks, spectrogram

    window = torch.hann_window(FFT_SAMPLES, device=sound.device)
    filters = melscale_fbanks(FFT_SAMPLES // 2 + 1, 0, SAMPLE_RATE / 2, MEL_BANDS, SAMPLE_RATE, "slaney", "slaney")
    with torch.autocast(sound.device.type, enabled=False):  # quiet sound is below float16's range
        return filters.T.to(sound.device) @ spectrogram(
            sound, 0, window, FFT_SAMPLES, hop_samples, FFT_SAMPLES, 2, False
        )


def first_states(encoder: Any, level: Any, dynamic_range_decades: float) -> Any:
    """The log10 of `mel_power` -> [N, frames / 2, 384]: scaled as Whisper does it, and through its two convolutions."""
    scaled = (level.maximum(level.amax(dim=(1, 2), keepdim=True) - dynamic_range_decades) + 4) / 4
    return encoder.convolutions(scaled).mT
