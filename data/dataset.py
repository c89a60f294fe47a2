"""Stored features as a torch `Dataset`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import Dataset

from pipeline.data.features import Features


class FeatureDataset(Dataset[dict[str, Any]]):
    """An item has a video's `id`, its `rows` [T, D] and their `times_seconds` [T, 2]. It is read on demand."""

    def __init__(self, features: Mapping[str, Features]) -> None:
        self.features, self.ids = features, list(features)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        found = self.features[self.ids[index]]
        rows, times = torch.from_numpy(found.rows), torch.from_numpy(found.times_seconds)
        return {"id": self.ids[index], "rows": rows, "times_seconds": times}
