import numpy as np
import pytest
import torch

from data.features import Features
from models.evidence import find_evidence


@pytest.mark.parametrize(("count", "row"), [(5, 3), (300, 299)])
@pytest.mark.parametrize(("stream", "columns"), [("rgb", slice(12)), ("audio", slice(12, 16))])
def test_only_the_seconds_and_stream_that_differ_from_the_usual_can_move_the_answer(
    stream, columns, count, row, make_model, make_dialogue
):
    model, rows = make_model(), np.full((count, 16), 2, np.float32)
    model.network.video.mean = torch.full([16], 2.0)
    rows[row, columns] = 9
    features = Features(rows, np.arange(count)[:, None] + [0.0, 1.0])
    for dialogue in (make_dialogue(2) for _ in range(20)):  # an untrained model likes the event for some answers
        evidence = find_evidence(model, features, "", dialogue.turns)
        if evidence.stream_drops[stream] > 0.001:
            break
    assert evidence.stream == stream
    assert evidence.start_seconds <= row < evidence.end_seconds
    moved = [drop for drop in [*evidence.stream_drops.values(), *(s.drop for s in evidence.spans)] if abs(drop) > 1e-5]
    assert moved == pytest.approx([evidence.stream_drops[stream]] * 2, abs=1e-5)
