"""What an answer rests on: how its probability falls when a stream, or some seconds of one, are hidden."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.data.dialogues import Turn
from pipeline.data.features import Features, Stream
from pipeline.models.losses import summed_losses
from pipeline.models.model import DialogueModel
from pipeline.models.packing import merge
from pipeline.models.sequence import recent

MAX_SPANS = 12
NOTABLE_DROP = 0.1  # about a tenth of the answer's probability


@dataclass(frozen=True)
class Span:
    start_seconds: float
    end_seconds: float
    drop: float  # in the answer's log-probability


@dataclass(frozen=True)
class Evidence:
    stream: Stream  # the one whose loss costs the answer most
    start_seconds: float  # and likewise its span
    end_seconds: float
    stream_drops: dict[Stream, float]
    spans: list[Span]  # of that stream

    def describe(self) -> str:
        if (drop := self.stream_drops[self.stream]) < NOTABLE_DROP:
            return "The answer hardly changes in probability when any one stream is hidden."
        is_local = max(span.drop for span in self.spans) >= NOTABLE_DROP
        when = f"at {self.start_seconds:.1f}-{self.end_seconds:.1f} s" if is_local else "at no one time"
        return (
            f"The answer rests most on {self.stream}, {when}. Without it, it is {1 - math.exp(-drop):.0%} less likely."
        )


@torch.inference_mode()
def find_evidence(model: DialogueModel, features: Features, caption: str, turns: Sequence[Turn]) -> Evidence:
    """For the last turn's answer. Hidden values are replaced by their mean over the training videos."""
    assert model.card.feature_set and model.network.video
    history = recent(turns[:-1], model.card.settings.history)
    example = model.builder.response(len(model.fitted_rows(features.rows)), caption, history, turns[-1])
    usual, edges = model.network.video.mean.numpy(force=True), np.cumsum([0, *model.card.feature_set.widths])
    streams = model.card.feature_set.order
    columns = dict(zip(streams, map(slice, edges, edges[1:]), strict=False))

    def loss(hidden_rows: slice, hidden_columns: slice) -> float:
        rows = features.rows.copy()
        rows[hidden_rows, hidden_columns] = usual[hidden_columns]
        return float(summed_losses(model.network, merge([example], model.fitted_rows(rows)))["rlm"])

    whole = loss(slice(0), slice(0))
    drops = {stream: loss(slice(None), columns[stream]) - whole for stream in streams}
    stream = max(streams, key=drops.__getitem__)
    spans = []
    for part in np.array_split(np.arange(len(features.rows)), min(MAX_SPANS, len(features.rows))):
        start, end = features.times_seconds[part[0], 0], features.times_seconds[part[-1], 1]
        spans.append(Span(float(start), float(end), loss(slice(part[0], part[-1] + 1), columns[stream]) - whole))
    best = max(spans, key=lambda span: span.drop)
    return Evidence(stream, best.start_seconds, best.end_seconds, drops, spans)
