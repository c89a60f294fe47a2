"""Pairs of neighbouring frames, of which each is computed once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from pipeline.extractors.base import Device

Pair = tuple[np.ndarray, np.ndarray]


def grey(frames: Iterable[np.ndarray]) -> list[np.ndarray]:
    import cv2

    return [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]


class PairCache:
    """Overlapping windows share pairs, and a slow video repeats them. Those of the last call are remembered too."""

    def __init__(self) -> None:
        self._known: dict[object, Any] = {}

    def results(self, windows: Iterable[Any], compute: Callable[[Sequence[Pair]], Iterable[Any]]) -> list[Any]:
        """For each pair of each window's frames, in order. `compute` gets the pairs that are new."""
        wanted, new = [], {}
        for frames in windows:
            pixels = [(frame.shape, frame.tobytes()) for frame in frames]
            for key, pair in zip(pairwise(pixels), pairwise(frames), strict=True):
                wanted.append(key)
                if key not in self._known:
                    new[key] = pair
        self._known.update(zip(new, compute(list(new.values())), strict=True))
        self._known = {key: self._known[key] for key in wanted}
        return [self._known[key] for key in wanted]


def flows_on_device(estimator: Any, device: Device, pairs_at_once: int, pairs: Sequence[Pair]) -> Iterator[Any]:
    """uint8 [H, W, ...] twice, of any sizes -> float32 [H, W, 2] each, in pixels."""
    import torch

    from pipeline.extractors.inference import stack_on_device

    for shape, alike in groupby(pairs, lambda pair: pair[0].shape):
        group = list(alike)
        moving = [pair for pair in group if not np.array_equal(*pair)]  # a slow video's frames repeat on our clock
        batches = (moving[start : start + pairs_at_once] for start in range(0, len(moving), pairs_at_once))
        stacked = ([stack_on_device(side, device) for side in zip(*batch, strict=True)] for batch in batches)
        flows = (flow for sides in stacked for flow in estimator(*sides))
        for pair in group:
            yield torch.zeros(*shape[:2], 2, device=device) if np.array_equal(*pair) else next(flows)
