"""Sound for the light set: the mean of Whisper's encoder states over a window."""

from pathlib import Path

import torch
from torch import nn
from transformers import WhisperFeatureExtractor, WhisperModel

from extractors.networks import read_pretrained
from extractors.windows import SAMPLE_RATE

_SAMPLES_PER_STATE = 320


class Hearing(nn.Module):
    def __init__(self, model: WhisperModel) -> None:
        super().__init__()
        self.encoder = model.encoder
        self.positions = model.encoder.embed_positions.weight
        self.front_end = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        """[N, patches, samples] -> [N, 384]"""
        # Whisper expects 30 s. Given only the patch, it costs a fiftieth and a row hears only its own time.
        states = patches.shape[-1] // _SAMPLES_PER_STATE
        self.encoder.config.max_source_positions = states
        self.encoder.embed_positions = nn.Embedding.from_pretrained(self.positions[:states])
        waveforms = patches.flatten(0, 1).cpu().numpy()
        mel = self.front_end(waveforms, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt")
        hidden = self.encoder(mel.input_features.to(patches.device)).last_hidden_state
        return hidden.unflatten(0, patches.shape[:2]).mean(dim=(1, 2))


def load(path: Path) -> Hearing:
    return Hearing(read_pretrained(WhisperModel, path)).eval()
