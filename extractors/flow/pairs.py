"""Pairs of neighbouring frames, of which each is computed once."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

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
