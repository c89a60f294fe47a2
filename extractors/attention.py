"""Attention for image encoders that run in bfloat16 on a CPU.

torch's fused kernel gains nothing from that type. Plain products do, and one head at a time they stay in the cache:
three times as fast for 1,024 patches.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

HEAD_BY_HEAD = "head_by_head"


def _head_by_head(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """[batch, heads, positions, D] -> [batch, positions, heads, D]"""
    is_causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    if attention_mask is not None or is_causal or key.shape != query.shape:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scaled = query * (options.get("scaling") or query.shape[-1] ** -0.5)
    heads = zip(*(part.contiguous().flatten(0, 1) for part in (scaled, key, value)), strict=True)
    attended = torch.stack([(q @ k.T).softmax(dim=-1) @ v for q, k, v in heads])
    return attended.unflatten(0, query.shape[:2]).transpose(1, 2).contiguous(), None


AttentionInterface.register(HEAD_BY_HEAD, _head_by_head)
AttentionMaskInterface.register(HEAD_BY_HEAD, sdpa_mask)
