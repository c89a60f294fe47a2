"""Sound for the siglip set: the first two layers of Whisper's encoder, on a spectrogram smoothed over time.

The later layers specialise in speech. They tell other sounds apart less well, and shift with a few milliseconds' delay.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.extractors.video.windows import SAMPLE_RATE, Window
from pipeline.extractors.whisper import WhisperEncoder, first_states, mel_power

LAYERS = 2
HOP_SAMPLES = 80  # half of Whisper's; smoothing then keeps every second frame
SMOOTHING_FRAMES = 11  # 55 ms, so that it hardly matters where in a hop a click falls
DYNAMIC_RANGE_DECADES = 6  # what is 60 dB below the peak is mostly a codec's noise
SILENT_POWER = 1e-8
_SILENCE_FRAMES = 2


class WhisperEarlyLayers(WhisperEncoder):
    name, takes_arrays = "whisper-early", True

    def prepare(self, window: Window) -> np.ndarray:
        return window.samples(at_least=SAMPLE_RATE)

    def rows(self, network: Any, windows: Sequence[np.ndarray]) -> Any:
        """float32 [samples], of any lengths -> [N, 384]"""
        import torch

        rows, positions = [], network.places
        for sound in windows:
            level = _smoothed_level(torch.as_tensor(sound, device=positions.device))
            [states], outputs = first_states(network, level, DYNAMIC_RANGE_DECADES), []
            for piece in states.chunk(math.ceil(len(states) / len(positions))):  # Whisper hears 30 s
                hidden = (piece + positions[: len(piece)])[None]
                for layer in list(network.layers)[:LAYERS]:
                    hidden = layer(hidden)
                    outputs.append(torch.nn.functional.layer_norm(hidden[0], hidden.shape[-1:]))
            rows.append(torch.cat(outputs).mean(dim=0))
        return torch.stack(rows)


def _smoothed_level(sound: Any) -> Any:
    """[samples] -> [1, bands, frames], as the log10 of the power."""
    import torch

    kernel = torch.hann_window(SMOOTHING_FRAMES + 1, device=sound.device)[None, None, 1:]
    with torch.autocast(sound.device.type, enabled=False):
        power = mel_power(sound, HOP_SAMPLES)[:, None]
        power = torch.nn.functional.conv1d(power, kernel / kernel.sum(), stride=2, padding=SMOOTHING_FRAMES // 2)
    if power.max() <= SILENT_POWER:  # silence has one row, however long it lasts
        power = power[..., :_SILENCE_FRAMES]
    return power.transpose(0, 1).clamp(min=SILENT_POWER).log10()
