"""The paper's transformer: a pretrained language model with a video embedder and four segments."""

import inspect
from collections.abc import Sequence

import torch
from torch import nn
from transformers import Cache, PreTrainedModel

from models.backbone import scaled_logits
from models.packing import Batch, row_index
from models.sequence import FIRST_ROW, Segment
from models.video_embedder import VideoEmbedder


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

    @property
    def vocabulary_size(self) -> int:
        return int(self.backbone.get_input_embeddings().num_embeddings)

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
            attention_mask=torch.where(batch.visible[:, None], 0.0, -torch.inf),
            use_cache=cache is not None,
            **{self._cache_argument: cache},
        )
        return output.last_hidden_state

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return scaled_logits(self.backbone.get_output_embeddings()(hidden).float(), self.backbone.config)

    def predict_rows(self, hidden: torch.Tensor) -> torch.Tensor:
        """The standardised row that follows each hidden state."""
        assert self.next_row is not None
        # GPT-2's hidden states reach the hundreds; unscaled, this loss would swamp the others.
        return self.next_row(nn.functional.normalize(hidden, dim=-1)).float()
