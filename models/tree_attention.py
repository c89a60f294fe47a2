"""Attention over prefix trees, for training in bfloat16 on a CPU.

torch's fused kernel gains nothing from that type there. Plain products do, and most of them can be left out: a run of
neighbouring nodes sees the trunk of its tree and little else.
"""

from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

TREE_ATTENTION = "prefix_tree"
_BLOCK_QUERIES = 128
_KEY_MULTIPLE = 32  # a CPU compiles kernels for each new shape
_MAX_MEAN_KEYS = 512  # every score is kept for the backward pass, so a long trunk goes to the fused kernel


class _Block(NamedTuple):
    keys: torch.Tensor  # the positions that any of its queries sees
    mask: torch.Tensor  # [B, 1, 1, queries, keys], to be added to the scores


@lru_cache(1)  # every layer gets the same tensor
def _blocks(mask: torch.Tensor, dtype: torch.dtype) -> list[_Block]:
    blocks = []
    for part in mask.split(_BLOCK_QUERIES, dim=2):
        keys = (part == 0).flatten(0, 2).any(dim=0).nonzero()[:, 0]
        padding = (0, -len(keys) % _KEY_MULTIPLE)
        own_mask = functional.pad(part[:, :, None, :, keys], padding, value=-torch.inf)
        blocks.append(_Block(functional.pad(keys, padding), own_mask.to(dtype)))
    return blocks


def tree_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """[B, heads, L, D] -> [B, L, heads, D]. Several heads of queries may share one of keys and values."""
    blocks = _blocks(attention_mask, value.dtype)
    if fmean(len(block.keys) for block in blocks) > _MAX_MEAN_KEYS:
        options |= {"dropout": dropout, "scaling": scaling}
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    query = (query * (scaling or query.shape[3] ** -0.5)).to(value.dtype).unflatten(1, (key.shape[1], -1))
    key, attended = key.to(value.dtype), []
    for queries, block in zip(query.split(_BLOCK_QUERIES, dim=3), blocks, strict=True):
        shape = queries.shape[2:4]  # heads that share their keys, and positions
        scores = (queries.flatten(2, 3) @ key.index_select(2, block.keys).mT).unflatten(2, shape) + block.mask
        weights = functional.dropout(scores.softmax(dim=-1), dropout).flatten(2, 3)
        attended.append((weights @ value.index_select(2, block.keys)).unflatten(2, shape).flatten(1, 2).transpose(1, 2))
    return torch.cat(attended, dim=1), None


AttentionInterface.register(TREE_ATTENTION, tree_attention)
AttentionMaskInterface.register(TREE_ATTENTION, sdpa_mask)
