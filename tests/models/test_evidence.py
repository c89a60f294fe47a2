import numpy as np
import pytest
import torch

from pipeline.data.features import Features
from pipeline.models.evidence import find_evidence
from pipeline.models.losses import summed_losses
from pipeline.models.packing import merge


@pytest.mark.parametrize(("count", "row"), [(5, 3), (300, 299)])
@pytest.mark.parametrize(("stream", "columns"), [("rgb", slice(12)), ("audio", slice(12, 16))])
def test_the_evidence_is_the_stream_and_seconds_without_which_the_answer_is_least_likely(
    stream, columns, count, row, make_model, make_dialogue
):
    model, usual = make_model(), np.full((count, 16), 2, np.float32)
    model.network.video.mean = torch.full([16], 2.0)
    turns, times = make_dialogue(2).turns, np.arange(count)[:, None] + [0.0, 1.0]
    example = model.builder.response(len(model.fitted_rows(usual)), "", turns[:1], turns[1])

    def loss(rows):
        return summed_losses(model.network, merge([example], model.fitted_rows(rows)))["rlm"]

    # An event that favours the answer: a step down the gradient of its loss, in one row of one stream.
    seen, rows = torch.tensor(model.fitted_rows(usual), requires_grad=True), usual.copy()
    with model.network.video.register_forward_pre_hook(lambda *_: seen):
        loss(usual).backward()
    rows[row, columns] -= 0.5 * np.sign(seen.grad[-1 if row == count - 1 else row, columns].numpy())
    gain = (loss(usual) - loss(rows)).item()
    assert gain > 1e-3

    evidence = find_evidence(model, Features(rows, times), "", turns)
    assert evidence.stream == stream
    assert evidence.start_seconds <= row < evidence.end_seconds
    moved = [drop for drop in [*evidence.stream_drops.values(), *(s.drop for s in evidence.spans)] if abs(drop) > 1e-4]
    assert moved == pytest.approx([gain] * 2, abs=1e-4)
