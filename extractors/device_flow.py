"""Optical flow on the networks' device, for the frames that a decoder process sends."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from extractors.messages import CROP, MAX_FLOW_PIXELS

_Pair = tuple[tuple[int, ...], bytes, bytes]  # the frames' shape and their pixels


def uploaded(arrays: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """Stacked straight into pinned memory, from which a GPU copies while this process goes on."""
    parts = [torch.from_numpy(array) for array in arrays]
    staged = torch.empty(len(parts), *parts[0].shape, dtype=parts[0].dtype, pin_memory=device.type == "cuda")
    return torch.stack(parts, out=staged).to(device, non_blocking=True)


class DeviceFlow:
    """A pair that overlapping windows share, in one batch or in two that follow each other, is computed once."""

    def __init__(self, estimator: torch.nn.Module, device: torch.device) -> None:
        self.estimator, self.device = estimator.to(device), device
        self._known: dict[_Pair, torch.Tensor] = {}

    def of(self, windows: Sequence[np.ndarray], pairs_at_once: int) -> torch.Tensor:
        """uint8 [frames + 1, H, W, ...], of any sizes -> float32 [N, frames, 224, 224, 2], in [-1, 1]."""
        wanted: list[_Pair] = []
        new: dict[tuple[int, ...], dict[_Pair, np.ndarray]] = defaultdict(dict)
        for frames in windows:
            for index, (first, second) in enumerate(pairwise(frame.tobytes() for frame in frames)):
                wanted.append(pair := (frames.shape[1:], first, second))
                if first == second:  # a slow video's frames repeat on our clock
                    self._known[pair] = torch.zeros(CROP, CROP, 2, device=self.device)
                elif pair not in self._known:
                    new[frames.shape[1:]][pair] = frames[index : index + 2]
        for (height, width, *_), alike in new.items():
            top, left, pairs = (height - CROP) // 2, (width - CROP) // 2, list(alike)
            for start in range(0, len(pairs), pairs_at_once):
                some = pairs[start : start + pairs_at_once]
                flows = self.estimator(*uploaded([alike[pair] for pair in some], self.device).unbind(1))
                cropped = flows[:, top : top + CROP, left : left + CROP]
                self._known.update(zip(some, (cropped / MAX_FLOW_PIXELS).clamp_(-1, 1), strict=True))
        self._known = {pair: self._known[pair] for pair in wanted}
        return torch.stack([self._known[pair] for pair in wanted]).unflatten(0, (len(windows), -1))
