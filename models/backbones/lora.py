"""LoRA: the backbone is frozen, and each of its linear layers learns a low-rank change."""

import re

import torch
from peft import LoraConfig, LoraModel
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from pipeline.models.settings import TrainSettings


def add_adapters(backbone: PreTrainedModel, settings: TrainSettings) -> LoraModel:
    """In place. They start at zero, so the backbone computes what it did."""
    head = backbone.get_output_embeddings()
    layers = {name: m for name, m in backbone.named_modules() if isinstance(m, nn.Linear | Conv1D) and m is not head}
    config = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=2 * settings.lora_rank,
        lora_dropout=settings.dropout,
        target_modules="|".join(map(re.escape, layers)),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )
    return LoraModel(backbone, config, "default")


def narrow_frozen_layers(backbone: PreTrainedModel, dtype: torch.dtype) -> None:
    """Mixed precision would convert these weights in every pass. Doing it once also halves their memory."""
    for module in backbone.modules():
        if isinstance(module, LoraLayer):
            module.get_base_layer().to(dtype)
            module.cast_input_dtype_enabled = False
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))  # once for layer and adapter
