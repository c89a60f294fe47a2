"""Sequence packing: examples that start alike are merged into a prefix tree and encoded once.

A node keeps the position it had in its examples and attends only to its ancestors, so its hidden state,
and with it every loss and gradient, is that of the separate examples.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np
import torch

from pipeline.models.sequence import FIRST_ROW, Example
from pipeline.models.settings import Task

MAX_TREE_NODES = 2048  # attention is quadratic, so a very long dialogue becomes several trees


class Target(NamedTuple):
    task: Task
    node: int
    token: int
    weight: float


@dataclass
class Tree:
    rows: np.ndarray | None  # [T, D]: the video that all its examples are about
    tokens: list[int] = field(default_factory=list)
    segments: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    _children: dict[tuple[int, int, int], int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, example: Example) -> int:
        """Returns the node of its last token."""
        node = -1
        for position, (token, segment) in enumerate(zip(example.tokens, example.segments, strict=True)):
            parent, node = node, self._children.setdefault((node, token, segment), len(self))
            if node == len(self):
                self.tokens.append(token)
                self.segments.append(segment)
                self.positions.append(position)
                self.parents.append(parent)
            if position in example.targets:
                weight = 1 / len(example.targets) if example.counts_once else 1.0
                self.targets.append(Target(example.task, node, example.targets[position], weight))
        return node


def merge(examples: Iterable[Example], rows: np.ndarray | None) -> list[Tree]:
    trees: list[Tree] = []
    for example in examples:
        if not trees or example.tokens[0] != trees[-1].tokens[0] or len(trees[-1]) > MAX_TREE_NODES:
            trees.append(Tree(rows))
        trees[-1].add(example)
    return trees


def group_by_size(lengths: Sequence[int], max_positions: int) -> list[list[int]]:
    """Indices in groups of like length, each at most `max_positions` with its padding, or a single one."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if not groups or lengths[groups[-1][0]] * (len(groups[-1]) + 1) > max_positions:
            groups.append([])
        groups[-1].append(index)
    return groups


@dataclass(frozen=True)
class Batch:
    tokens: torch.Tensor  # [B, L]; a row's token points into `rows`
    segments: torch.Tensor  # [B, L]
    positions: torch.Tensor  # [B, L]
    visible: torch.Tensor  # bool [B, L, S]: what each position attends to
    rows: torch.Tensor  # [B, T, D]; empty if no position is a row

    def after(self, known: int) -> "Batch":
        """Without the first `known` positions, which a cache holds."""
        names = ("tokens", "segments", "positions", "visible")
        return replace(self, **{name: getattr(self, name)[:, known:] for name in names})

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(getattr(self, part.name).to(device) for part in fields(self)))


def collate(trees: Sequence[Tree], multiple: int = 1) -> Batch:
    """Pad on the right. Padding attends to itself alone, and nothing attends to it."""
    length = multiple * math.ceil(max(map(len, trees)) / multiple)
    tokens, segments, positions = np.zeros((3, len(trees), length), np.int64)
    visible = np.tile(np.eye(length, dtype=bool), (len(trees), 1, 1))
    for index, tree in enumerate(trees):
        tokens[index, : len(tree)] = tree.tokens
        segments[index, : len(tree)] = tree.segments
        positions[index, : len(tree)] = tree.positions
        for node, parent in enumerate(tree.parents):
            if parent >= 0:
                visible[index, node] |= visible[index, parent]
    videos = [torch.from_numpy(tree.rows) for tree in trees if tree.rows is not None]
    rows = torch.nn.utils.rnn.pad_sequence(videos, batch_first=True) if videos else torch.empty(0)
    return Batch(*map(torch.as_tensor, (tokens, segments, positions, visible, rows)))


def row_index(tokens: torch.Tensor) -> torch.Tensor:
    return FIRST_ROW - tokens
