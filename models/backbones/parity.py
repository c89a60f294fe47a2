"""Prefix trees and the KV cache steer a backbone through masks and positions. Not every family obeys them."""

import torch
from transformers import DynamicCache

from pipeline.data.errors import UserError
from pipeline.models.backbones.base import DialogueNetwork
from pipeline.models.packing import collate, merge
from pipeline.models.sequence import Example, Segment, SequenceBuilder

_TEXTS = ("a man opens the door and walks in", "a man sits down")
_TOLERANCE = 1e-3  # as a share of the logits' deviation


@torch.no_grad()
def require_parity(network: DialogueNetwork, builder: SequenceBuilder, name: str) -> None:
    """An untrained network must give, for one branch of a tree, what the backbone gives for that text alone."""
    other, text = ([*builder.opening, *builder.words(text)] for text in _TEXTS)
    batch = collate(merge([Example(tokens, [Segment.USER2] * len(tokens)) for tokens in (other, text)], None))
    refusal = (
        f"{name} is a {network.backbone.config.model_type} model, which does not follow attention masks and positions "
        "as a dialogue model needs.\nChoose a plain transformer, such as one of the GPT-2, Llama or Qwen2 families."
    )
    network.eval()
    try:
        wanted = network.backbone(input_ids=torch.tensor([text])).logits[0, -1]
        cache = DynamicCache()
        whole = network(batch, cache)[0, -1]
        for layer in cache.layers:
            layer.crop(-1)
        cached = network(batch.after(batch.tokens.shape[1] - 1), cache)[0, -1]
        difference = (network.logits(torch.stack([whole, cached])) - wanted).abs().max()
    except Exception as error:  # each family fails in its own way
        raise UserError(refusal) from error
    # GPT-Neo's window ignores positions, which shows only in a long tree.
    if not difference <= _TOLERANCE * wanted.std() or network.backbone.config.model_type == "gpt_neo":
        raise UserError(refusal)
