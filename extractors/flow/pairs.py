"""Pairs of neighbouring frames, of which each is computed once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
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


def flows_on_device(estimator: Any, device: Device, pairs_at_once: int, pairs: Sequence[Pair]) -> list[Any]:
    """uint8 [H, W, ...] twice, of any sizes -> what the estimator gives for each; None where nothing moves.

    Pairs of one size go together, and a frame is uploaded once however many pairs it is in.
    """
    from pipeline.extractors.inference import stack_on_device

    flows, by_size = [None] * len(pairs), defaultdict(list)
    for index, (first, second) in enumerate(pairs):
        if not np.array_equal(first, second):  # a slow video's frames repeat on our clock
            by_size[first.shape].append(index)
    for indices in by_size.values():
        for start in range(0, len(indices), pairs_at_once):
            batch = indices[start : start + pairs_at_once]
            frames = {id(frame): frame for index in batch for frame in pairs[index]}
            uploaded, places = stack_on_device([*frames.values()], device), {key: at for at, key in enumerate(frames)}
            sides = (uploaded[[places[id(pairs[index][side])] for index in batch]] for side in (0, 1))
            for index, flow in zip(batch, estimator(*sides), strict=True):
                flows[index] = flow
    return flows
