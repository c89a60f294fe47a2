import pytest
import torch

from pipeline.api import load_model
from pipeline.data.packed_weights import is_bfloat16_cpu
from pipeline.models.decoding import decode, next_token_scores
from pipeline.models.packing import collate, merge
from pipeline.models.settings import DecodeSettings


@pytest.fixture
def logits(make_model, family, make_rows, tmp_path):
    saved, rows = make_model(**family), make_rows(6)
    for name, parameter in saved.network.backbone.named_parameters():
        if name.endswith(".bias"):  # they start at zero, where a lost one would not show
            torch.nn.init.normal_(parameter, std=0.1, generator=torch.Generator().manual_seed(0))
    saved.save(tmp_path / "model")

    @torch.inference_mode()
    def of(**decoding):
        model = load_model(tmp_path / "model", work=tmp_path / "work", device="cpu", **decoding).loaded
        batch = collate(merge([model.builder.prompt(len(rows), "a shape", [], "what ?")], rows))
        return model.network.logits(model.network(batch))

    return of


@pytest.mark.skipif(not is_bfloat16_cpu(torch.device("cpu")), reason="needs a CPU with AVX-512 BF16")
def test_auto_precision_moves_the_logits_a_little_and_does_not_round_them(logits):
    exact, quick = logits(), logits(precision="auto")
    assert 0 < (quick - exact).norm() / exact.norm() < 0.02
    assert not torch.equal(quick, quick.bfloat16().float())


def test_without_bfloat16_instructions_auto_precision_is_float32(logits, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert torch.equal(logits(precision="auto"), logits())


@torch.inference_mode()
def test_a_gpus_way_to_answer_in_bfloat16_moves_the_likelihoods_a_little(make_model, family, make_rows):
    model, rows = make_model(**family), make_rows(6)
    [prompt] = merge([model.builder.prompt(len(rows), "a shape", [], "what ?")], rows)
    exact = next_token_scores(model.network.eval(), prompt)
    model.network.answer_in_bfloat16()
    assert 0 < (next_token_scores(model.network, prompt) - exact).std() / exact.std() < 0.03
    assert decode(model.network, [prompt], model.builder.eos, DecodeSettings(max_tokens=3))[0].tokens
