"""The paper's transformer: a causal language model, with a video embedder and four segments."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from pipeline.data.errors import UserError
from pipeline.data.hub import Source, load_pretrained
from pipeline.models.backbones.base import DialogueNetwork, configure, context_of
from pipeline.models.card import ModelCard
from pipeline.models.packing import Batch, row_index
from pipeline.models.sequence import FIRST_ROW, Segment, SequenceBuilder
from pipeline.models.settings import TrainSettings
from pipeline.models.video_embedder import VideoEmbedder

_MARKER_WORDS = ("video", "caption", "question", "answer")  # what each segment's marker starts as


class CausalNetwork(DialogueNetwork):
    def __init__(self, backbone: PreTrainedModel, widths: Sequence[int], predicts_rows: bool) -> None:
        super().__init__(backbone)
        hidden_size = backbone.get_input_embeddings().embedding_dim
        # Markers are only ever read, so they stay out of the vocabulary and can never be generated.
        self.markers = nn.Parameter(torch.zeros(len(Segment), hidden_size))
        self.segments = nn.Parameter(torch.zeros(len(Segment), hidden_size))
        self.video = VideoEmbedder(widths, hidden_size) if widths else None
        self.next_row = nn.Linear(hidden_size, sum(widths)) if predicts_rows else None

    @property
    def decoder(self) -> nn.Module:
        return self.backbone.base_model

    def decoder_inputs(self, batch: Batch, words: torch.Tensor) -> dict[str, Any]:
        is_row = batch.tokens <= FIRST_ROW
        is_marker = (batch.tokens < 0) & ~is_row
        inputs = words.index_put((is_marker,), nn.functional.embedding(batch.segments[is_marker], self.markers))
        if self.video and batch.rows.numel():
            rows = batch.rows[is_row.nonzero()[:, 0], row_index(batch.tokens[is_row])]
            inputs = inputs.index_put((is_row,), self.video(rows).to(inputs.dtype))
        segments = nn.functional.embedding(batch.segments, self.segments)
        return {"inputs_embeds": inputs + segments, "position_ids": batch.positions}

    def predict_rows(self, hidden: torch.Tensor) -> torch.Tensor:
        """The standardised row that follows each hidden state."""
        assert self.next_row is not None
        # GPT-2's hidden states reach the hundreds; unscaled, this loss would swamp the others.
        return self.next_row(nn.functional.normalize(hidden, dim=-1)).float()


def load_backbone(
    name: str, settings: TrainSettings, revision: str | None = None
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    def read(source: Source) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
        config = source.config
        if config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or config.is_encoder_decoder:
            raise UserError(
                f"{name} is a {config.model_type} model, and --backbone takes a causal language model.\n"
                "A video-language model goes without --features and --setting text, as it reads the frames itself."
            )
        configure(source, settings)
        if (tokenizer := source.read(transformers.AutoTokenizer)).eos_token_id is None:
            raise ValueError("its tokeniser has no token that ends a text.")
        backbone = source.weights(transformers.AutoModelForCausalLM)
        if tokenizer.eos_token_id >= backbone.get_input_embeddings().num_embeddings:
            raise ValueError("its tokeniser has tokens that its weights lack.")
        return backbone, tokenizer

    return load_pretrained(name, "--backbone", read, revision)


def build_network(
    backbone: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, card: ModelCard
) -> tuple[CausalNetwork, SequenceBuilder]:
    """With new, untrained layers."""
    widths = card.feature_set.widths if card.feature_set else []
    network = CausalNetwork(backbone, widths, predicts_rows="vasm" in card.settings.tasks)
    # The token that began each of the backbone's training texts, if there was one. GPT-2's had none.
    first = tokenizer.encode("video")[0]
    opening = [first] if first == tokenizer.bos_token_id and backbone.config.model_type != "gpt2" else []
    builder = SequenceBuilder(tokenizer, context_of(backbone.config), card.text_style, opening, card.question_marks)
    with torch.no_grad():
        for segment, word in zip(Segment, _MARKER_WORDS, strict=True):
            network.markers[segment] = backbone.get_input_embeddings()(torch.tensor(builder.words(word))).mean(dim=0)
    return network, builder
