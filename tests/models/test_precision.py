import pytest
import torch

from models.model import DialogueModel
from models.packing import collate, merge


@pytest.fixture
def logits(make_model, family, make_rows, tmp_path):
    make_model(**family).save(tmp_path)
    rows = make_rows(6)

    @torch.inference_mode()
    def of(*precision):
        model = DialogueModel.load(tmp_path, torch.device("cpu"), *precision)
        batch = collate(merge([model.builder.prompt(len(rows), "a shape", [], "what ?")], rows))
        return model.network.logits(model.network(batch))

    return of


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="needs a CPU with bfloat16 instructions")
def test_auto_precision_moves_the_logits_a_little_and_does_not_round_them(logits):
    exact, quick = logits(), logits("auto")
    assert 0 < (quick - exact).norm() / exact.norm() < 0.02
    assert not torch.equal(quick, quick.bfloat16().float())


def test_without_bfloat16_instructions_auto_precision_is_float32(logits, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert torch.equal(logits("auto"), logits())
