"""Offers transformers' encoders the attention that is quickest in bfloat16 on a CPU."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from pipeline.data.encoder_layers import attention

HEAD_BY_HEAD = "head_by_head"


def _head_by_head(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """[batch, heads, positions, D] -> [batch, positions, heads, D]"""
    is_causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    if attention_mask is not None or is_causal or key.shape != query.shape:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return attention(query, key, value, options.get("scaling")).transpose(1, 2).contiguous(), None


AttentionInterface.register(HEAD_BY_HEAD, _head_by_head)
AttentionMaskInterface.register(HEAD_BY_HEAD, sdpa_mask)
