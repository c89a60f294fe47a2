"""The part of the video embedder that is not linear: it looks up a row among words, and among training rows.

It needs an encoder whose rows lie in one space with text. There a good match with a word says much and a middling one
nothing, which no linear layer can tell apart. Its tables are fitted once, before training, by `embedder_start`.
"""

import torch
from torch import nn

_WORD_THRESHOLD = 0.05  # the cosine below which a word does not match
_ROW_SHARPNESS = 3.0  # of the Gaussian kernel between rows


def word_matches(directions: torch.Tensor, words: torch.Tensor) -> torch.Tensor:
    """[..., D] and [words, D], all of length 1 -> [..., words]"""
    return (directions @ words.T - _WORD_THRESHOLD).relu().square()


def video_matches(directions: torch.Tensor, videos: torch.Tensor) -> torch.Tensor:
    """[..., D] and [videos, rows, D], all of length 1 -> [..., videos]"""
    cosines = (directions @ videos.flatten(0, 1).T).unflatten(-1, videos.shape[:2])
    return (_ROW_SHARPNESS * (cosines - 1)).exp().mean(dim=-1)


class Lookup(nn.Module):
    """Each word and each training video has a value [H]. A row gets their sum, weighted by how well each matches."""

    words: torch.Tensor
    word_values: torch.Tensor
    videos: torch.Tensor
    video_values: torch.Tensor
    TABLES = ("words", "word_values", "videos", "video_values")

    def __init__(self, *tables: torch.Tensor) -> None:
        super().__init__()
        for name, table in zip(self.TABLES, tables, strict=True):
            self.register_buffer(name, table.float().contiguous())

    def forward(self, directions: torch.Tensor) -> torch.Tensor:
        """[..., D] -> [..., H]"""
        with torch.autocast(directions.device.type, enabled=False):  # the videos' values largely cancel
            by_words = word_matches(directions, self.words) @ self.word_values
            return by_words + video_matches(directions, self.videos) @ self.video_values
