"""LoRA: the backbone is frozen, and its linear layers each learn a low-rank change."""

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
    layers = _frozen_layers(backbone.requires_grad_(False))
    if settings.lora_layers:
        # A name such as `model.layers.17.mlp.up_proj` holds its place in the stack.
        numbers = {name: re.search(r"\.(\d+)\.", name) for name in layers}
        in_decoder = set(backbone.get_decoder().modules())  # a vision tower is another stack
        depths = {name: int(number[1]) for name, number in numbers.items() if number and layers[name] in in_decoder}
        first = max(depths.values()) + 1 - settings.lora_layers
        layers = {name: layers[name] for name, depth in depths.items() if depth >= first}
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
    for layer in _frozen_layers(backbone).values():
        layer.to(dtype)
    for module in backbone.modules():
        if isinstance(module, LoraLayer):
            module.cast_input_dtype_enabled = False
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))  # once for layer and adapter


def _frozen_layers(backbone: PreTrainedModel) -> dict[str, nn.Module]:
    """The linear ones, without the output layer."""
    head = backbone.get_output_embeddings()
    linear = {name: m for name, m in backbone.named_modules() if isinstance(m, nn.Linear | Conv1D) and m is not head}
    return {name: layer for name, layer in linear.items() if not layer.weight.requires_grad}
