"""The paper's transformer: a pretrained language model with a video embedder and four segments."""

import inspect
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn
from transformers import Cache, PreTrainedModel

from models.packing import Batch, row_index
from models.sequence import FIRST_ROW, Segment

_MAX_DEVIATIONS = 10.0  # footage unlike the training set must not swamp the text


class VideoEmbedder(nn.Module):
    """Standardises rows and projects them into the words' space. The statistics are saved with it."""

    mean: torch.Tensor
    deviation: torch.Tensor
    balance: torch.Tensor

    def __init__(self, widths: Sequence[int], hidden_size: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.register_buffer("mean", torch.zeros(sum(widths)))
        self.register_buffer("deviation", torch.ones(sum(widths)))
        # Each stream gets the same energy, or 128 sound values would drown among 4,096 others.
        self.register_buffer("balance", torch.cat([torch.full((width,), width**-0.5) for width in widths]))
        self.projection = nn.Linear(sum(widths), hidden_size)
        nn.init.normal_(self.projection.weight, std=0.05)
        nn.init.zeros_(self.projection.bias)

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
            stream[:] = stream + 0.01 * stream.mean() if stream.mean() > 1e-10 else 1.0
        self.mean.copy_(torch.from_numpy(total / count))
        self.deviation.copy_(torch.from_numpy(np.sqrt(variance)))

    def standardise(self, rows: torch.Tensor) -> torch.Tensor:
        return ((rows - self.mean) / self.deviation).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.projection(self.standardise(rows) * self.balance)


class DialogueNetwork(nn.Module):
    def __init__(self, backbone: PreTrainedModel, widths: Sequence[int], predicts_rows: bool) -> None:
        super().__init__()
        hidden_size = backbone.get_input_embeddings().embedding_dim
        self.backbone = backbone
        # Markers are only ever read, so they stay out of the vocabulary and can never be generated.
        self.markers = nn.Parameter(torch.zeros(len(Segment), hidden_size))
        self.segments = nn.Parameter(torch.zeros(len(Segment), hidden_size))
        self.video = VideoEmbedder(widths, hidden_size) if widths else None
        self.next_row = nn.Linear(hidden_size, sum(widths)) if predicts_rows else None
        arguments = inspect.signature(backbone.base_model.forward).parameters
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"  # renamed within 5.x

    @property
    def device(self) -> torch.device:
        return self.markers.device

    def forward(self, batch: Batch, cache: Cache | None = None) -> torch.Tensor:
        """Hidden states, [B, L, H]. The backbone adds the position embeddings."""
        inputs = self.backbone.get_input_embeddings()(batch.tokens.clamp(min=0))
        is_row = batch.tokens <= FIRST_ROW
        is_marker = (batch.tokens < 0) & ~is_row
        inputs = inputs.index_put((is_marker,), nn.functional.embedding(batch.segments[is_marker], self.markers))
        if self.video and batch.rows.numel():
            rows = batch.rows[is_row.nonzero()[:, 0], row_index(batch.tokens[is_row])]
            inputs = inputs.index_put((is_row,), self.video(rows).to(inputs.dtype))
        output = self.backbone.base_model(
            inputs_embeds=inputs + nn.functional.embedding(batch.segments, self.segments),
            position_ids=batch.positions,
            attention_mask=batch.visible[:, None],
            use_cache=cache is not None,
            **{self._cache_argument: cache},
        )
        return output.last_hidden_state

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.backbone.get_output_embeddings()(hidden).float()

    def predict_rows(self, hidden: torch.Tensor) -> torch.Tensor:
        """The standardised row that follows each hidden state."""
        assert self.next_row is not None
        # GPT-2's hidden states reach the hundreds; unscaled, this loss would swamp the others.
        return self.next_row(nn.functional.normalize(hidden, dim=-1)).float()
