"""The paper's video embedder: one linear layer from rows to the words' space. Some encoders' rows add a `Lookup`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from pipeline.models.lookup import Lookup

_MAX_DEVIATIONS = 10.0  # footage unlike the training set must not swamp the text
_VARIANCE_FLOOR = 1e-4  # as a share of the stream's mean variance


class VideoEmbedder(nn.Module):
    """Standardises rows and projects them. The statistics are saved with it."""

    mean: torch.Tensor
    deviation: torch.Tensor
    balance: torch.Tensor

    def __init__(self, widths: Sequence[int], hidden_size: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.register_buffer("mean", torch.zeros(sum(widths)))
        self.register_buffer("deviation", torch.ones(sum(widths)))
        # Each stream starts with the same energy, or 128 sound values would drown among 4,096 others.
        self.register_buffer("balance", torch.cat([torch.full((width,), width**-0.5) for width in widths]))
        self.projection = nn.Linear(sum(widths), hidden_size)
        nn.init.normal_(self.projection.weight, std=0.05)
        nn.init.zeros_(self.projection.bias)
        self.lookup: Lookup | None = None
        self.register_load_state_dict_pre_hook(_take_stored_lookup)

    def fit(self, videos: Iterable[np.ndarray]) -> None:
        """Take the statistics from the training videos, one in memory at a time."""
        count, total, squares = 0, np.zeros(len(self.mean)), np.zeros(len(self.mean))
        for rows in videos:
            count += len(rows)
            total += rows.sum(axis=0, dtype=np.float64)
            squares += np.square(rows, dtype=np.float64).sum(axis=0)
        variance = np.maximum(squares / count - np.square(total / count), 0)
        for stream in np.split(variance, np.cumsum(self.widths)[:-1]):
            # A value that barely varied is not blown up into noise, nor is a stream that never did.
            stream[:] = stream + _VARIANCE_FLOOR * stream.mean() if stream.mean() > 1e-10 else 1.0
        self.mean.copy_(torch.from_numpy(total / count))
        self.deviation.copy_(torch.from_numpy(np.sqrt(variance)))

    def standardise(self, rows: torch.Tensor) -> torch.Tensor:
        return ((rows[..., : len(self.mean)] - self.mean) / self.deviation).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """[..., D] -> [..., H]. In training, H more values may follow a row: an offset to add to its projection."""
        projected, offsets = self.projection(self.balanced(rows)), rows[..., len(self.mean) :]
        if self.lookup:
            projected = projected + self.lookup(self.directions(rows))
        return projected + offsets if offsets.shape[-1] else projected

    def balanced(self, rows: torch.Tensor) -> torch.Tensor:
        return self.standardise(rows) * self.balance

    def directions(self, rows: torch.Tensor) -> torch.Tensor:
        """How the first stream's rows differ from the usual one, at length 1."""
        width = self.widths[0]
        return nn.functional.normalize(rows[..., :width] - self.mean[:width], dim=-1)


def _take_stored_lookup(embedder: VideoEmbedder, state: dict[str, torch.Tensor], prefix: str, *_: Any) -> None:
    """Whether there is one, and its size, depend on the training data."""
    tables = [state[key] for name in Lookup.TABLES if (key := f"{prefix}lookup.{name}") in state]
    embedder.lookup = Lookup(*map(torch.empty_like, tables)).to(embedder.mean.device) if tables else None
