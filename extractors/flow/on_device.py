"""Optical flow by a torch estimator, in batches."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch

from pipeline.extractors.flow.pairs import Pair
from pipeline.extractors.inference import stack_on_device


def flows_on_device(
    estimator: torch.nn.Module, device: torch.device, pairs_at_once: int, pairs: Sequence[Pair]
) -> Iterator[torch.Tensor]:
    """uint8 [H, W, ...] twice, of any sizes -> float32 [H, W, 2] each, in pixels."""
    for shape, alike in groupby(pairs, lambda pair: pair[0].shape):
        group = list(alike)
        moving = [pair for pair in group if not np.array_equal(*pair)]  # a slow video's frames repeat on our clock
        batches = (moving[start : start + pairs_at_once] for start in range(0, len(moving), pairs_at_once))
        stacked = ([stack_on_device(side, device) for side in zip(*batch, strict=True)] for batch in batches)
        flows = (flow for sides in stacked for flow in estimator(*sides))
        for pair in group:
            yield torch.zeros(*shape[:2], 2, device=device) if np.array_equal(*pair) else next(flows)
