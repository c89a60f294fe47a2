"""What training and generation need of a network, whichever backbone it has."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import Cache, PreTrainedConfig, PreTrainedModel

from pipeline.data.errors import UserError
from pipeline.data.hub import Source
from pipeline.data.packed_weights import is_linear
from pipeline.models.packing import Batch
from pipeline.models.settings import TrainSettings
from pipeline.models.video_embedder import VideoEmbedder

MAX_CONTEXT = 4096  # the attention mask is square
_DROPOUTS = ("embd_pdrop", "resid_pdrop", "dropout", "hidden_dropout", "embed_dropout", "resid_dropout")
_ATTENTION_DROPOUTS = ("attn_pdrop", "attention_dropout")


class DialogueNetwork(nn.Module, ABC):
    video: VideoEmbedder | None

    def __init__(self, backbone: PreTrainedModel) -> None:
        super().__init__()
        self.backbone = backbone
        self._arithmetic: Callable[[], AbstractContextManager[object]] = nullcontext
        arguments = inspect.signature(self.decoder.forward).parameters
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"  # renamed within 5.x

    @property
    @abstractmethod
    def decoder(self) -> nn.Module:
        """The backbone's language model, without its output layer."""

    @abstractmethod
    def decoder_inputs(self, batch: Batch, words: torch.Tensor) -> dict[str, Any]:
        """`inputs_embeds` and `position_ids`. `words` [B, L, H] has word embeddings, and filler at the rows."""

    @property
    def device(self) -> torch.device:
        return self.backbone.get_input_embeddings().weight.device

    @property
    def vocabulary_size(self) -> int:
        return int(self.backbone.get_input_embeddings().num_embeddings)

    def forward(self, batch: Batch, cache: Cache | None = None) -> torch.Tensor:
        """Hidden states, [B, L, H]."""
        inputs = self.decoder_inputs(batch, self.backbone.get_input_embeddings()(batch.tokens.clamp(min=0)))
        inputs["attention_mask"] = torch.where(batch.visible[:, None], 0.0, -torch.inf)
        with self._arithmetic():
            output = self.decoder(**inputs, use_cache=cache is not None, **{self._cache_argument: cache})
        return output.last_hidden_state

    def answer_in_bfloat16(self) -> None:
        """A GPU's way: the decoder's linear layers take that type, and the sums between them stay float32."""
        for layer in filter(is_linear, self.decoder.modules()):
            layer.bfloat16()
        self._arithmetic = partial(torch.autocast, self.device.type, torch.bfloat16)

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        """With what Cohere, Granite and Gemma do after their output layer."""
        logits, config = self.backbone.get_output_embeddings()(hidden).float(), self.backbone.config
        if scale := getattr(config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    def enable_gradient_checkpointing(self) -> None:
        """Each block runs again in the backward pass, so its activations need not be kept."""
        backbone = self.backbone
        if not backbone.supports_gradient_checkpointing:
            raise UserError(f"A {backbone.config.model_type} model has no gradient checkpointing. Train without it.")
        getattr(backbone, "activation_checkpointing_enable", backbone.gradient_checkpointing_enable)()  # renamed in 5.x
        backbone.disable_input_require_grads()  # or the backward pass would go on through frozen first layers


def configure(source: Source, settings: TrainSettings) -> None:
    """Before the weights are loaded."""
    if getattr(source.config, "quantization_config", None):
        raise UserError(f"{source.name} is quantised. Give the model that it was made from.")
    config = source.config.get_text_config()
    if getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"  # the same function in one kernel
    for names, rate in [(_DROPOUTS, settings.dropout), (_ATTENTION_DROPOUTS, settings.attention_dropout)]:
        config.update({key: rate for key in names if hasattr(config, key)})


def context_of(config: PreTrainedConfig) -> int:
    """The most positions in a sequence. Within a sliding window, every layer sees all that came before."""
    text = config.get_text_config()
    limits = [getattr(text, key, None) for key in ("max_position_embeddings", "sliding_window")]
    return min([MAX_CONTEXT, *filter(None, limits)])
