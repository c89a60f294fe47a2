import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from pipeline.data.errors import UserError
from pipeline.models.card import ModelCard
from pipeline.models.generation import Question, answer
from pipeline.models.losses import examples_of, summed_losses
from pipeline.models.model import DialogueModel
from pipeline.models.packing import merge
from pipeline.models.sequence import Segment, marker
from pipeline.models.settings import DecodeSettings, TrainSettings
from tests.models import plain

CPU = torch.device("cpu")
FAMILIES = {
    "qwen2": {},
    "mistral": {"sliding_window": 64},
    "gemma2": {"head_dim": 16, "final_logit_softcapping": 1.0},
    "granite": {"embedding_multiplier": 3.0, "logits_scaling": 4.0},
    "cohere": {},
    "gptj": {"rotary_dim": 4},
    "opt": {"word_embed_proj_dim": 32, "ffn_dim": 64},
    "mixtral": {"num_local_experts": 4},
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_shares_work_and_answers_from_its_cache_as_plain_passes_do(
    name, tiny_backbone_of, make_model, make_dialogue, make_rows, tmp_path
):
    model = make_model(backbone=str(tiny_backbone_of(name, **FAMILIES[name])), lora_rank=2, history=2)
    dialogue, rows, settings = make_dialogue(8), make_rows(24), DecodeSettings(max_tokens=4)
    examples = list(examples_of(dialogue, len(rows), True, model.builder, model.card.settings))
    with torch.no_grad():
        shared = sum(summed_losses(model.network, merge(examples, rows)).values())
        assert shared.item() == pytest.approx(
            sum(plain.loss(model.network, e, rows) for e in examples).item(), rel=1e-5
        )
    prompt = model.builder.prompt(len(rows), dialogue.caption, [], "what ?")
    wanted = plain.text(model, plain.beam_search(model.network, prompt, rows, model.builder.eos, settings))
    model.save(tmp_path)
    assert answer(DialogueModel.load(tmp_path, CPU), [Question(rows, dialogue.caption, [], "what ?")], settings) == [
        wanted
    ]


@pytest.mark.parametrize("name", ["bert", "bloom", "mpt", "t5"])
def test_a_family_that_would_give_wrong_results_is_refused(name, tiny_backbone_of, make_model, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(UserError, match=f"is a {name} model"):
        make_model(backbone=str(tmp_path if name == "t5" else tiny_backbone_of(name)))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"quantization_config": {"quant_method": "bitsandbytes"}}, "is quantised"),
        ("config.json", {"n_layer": "two"}, "Cannot load"),
        ("tokenizer_config.json", {"eos_token": "<new>"}, "tokens that its weights lack"),
    ],
)
def test_a_backbone_that_cannot_train_is_refused_at_once(file, change, message, make_model, tiny_backbone, tmp_path):
    path = shutil.copytree(tiny_backbone, tmp_path / "backbone") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        make_model(backbone=str(path.parent))


def test_every_sequence_begins_as_the_backbones_own_texts_did(make_model, tiny_backbone_of, make_dialogue):
    model = make_model(backbone=str(tiny_backbone_of("llama")))
    examples = examples_of(make_dialogue(2), 3, True, model.builder, model.card.settings)
    assert {example.tokens[0] for example in examples} == {model.builder.tokenizer.convert_tokens_to_ids("<s>")}


@torch.no_grad()
def test_before_the_first_step_the_loss_is_the_backbones_own_for_the_same_plain_text(make_dialogue):
    settings = TrainSettings(backbone="HuggingFaceTB/SmolLM2-135M-Instruct", lora_rank=16, setting="text")
    model = DialogueModel.for_training(ModelCard(settings=settings, feature_set=None, text_style="avsd"))
    *_, example = examples_of(make_dialogue(3), 0, True, model.builder, settings)
    spelt = {Segment.CAPTION: "caption", Segment.USER1: "question", Segment.USER2: "answer"}
    words = {marker(segment): model.builder.words(word)[0] for segment, word in spelt.items()}
    untouched = type(model.network.backbone).from_pretrained(settings.backbone, dtype="float32")
    scores = untouched(torch.tensor([[words.get(token, token) for token in example.tokens]])).logits[0].log_softmax(1)
    wanted = -sum(scores[position, token] for position, token in example.targets.items()).item()
    assert summed_losses(model.network.eval(), merge([example], None))["rlm"].item() == pytest.approx(wanted, rel=1e-5)


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradients(make_model, family, make_dialogue, make_rows):
    model, rows = make_model(**family), make_rows(5)
    trees = merge(examples_of(make_dialogue(4), len(rows), True, model.builder, model.card.settings), rows)
    parameters = [parameter for parameter in model.network.train().parameters() if parameter.requires_grad]

    def kept_and_gradients():
        kept = []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda t: t):
            loss = sum(summed_losses(model.network, trees).values())
        return sum(map(torch.numel, kept)), torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters)])

    kept, wanted = kept_and_gradients()
    model.network.enable_gradient_checkpointing()
    less, gradients = kept_and_gradients()
    assert less < kept / 2
    assert torch.allclose(gradients, wanted, atol=1e-5)


@pytest.fixture
def saved_lora(make_model, tiny_backbone, tmp_path, monkeypatch):
    shutil.copytree(tiny_backbone, tmp_path / "backbone")
    with monkeypatch.context() as moved:
        moved.chdir(tmp_path)
        make_model(backbone="backbone", lora_rank=2).save(tmp_path / "model")
    return tmp_path / "model"


def test_a_lora_folder_holds_none_of_the_backbone_and_finds_it_from_anywhere(saved_lora):
    names = [name for name in load_file(saved_lora / "weights.safetensors") if name.startswith("backbone.")]
    assert len(names) == 16
    assert all(".lora_" in name for name in names)
    assert DialogueModel.load(saved_lora, CPU).card.settings.lora_rank == 2


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_lora_layers_adapts_only_the_last_ones_and_the_saved_model_loads(
    family, make_model, tiny_backbone_of, tmp_path
):
    def adapted(**settings):
        model = make_model(backbone=str(tiny_backbone_of(family)), lora_rank=2, **settings)
        return model, {name for name in model.trainable_state() if name.startswith("backbone.")}

    (model, last), (_, every) = adapted(lora_layers=1), adapted()
    assert last == {name for name in every if ".1." in name} != every
    assert adapted(lora_layers=99)[1] == every
    model.save(tmp_path)
    assert DialogueModel.load(tmp_path, CPU).card.settings.lora_layers == 1


def test_a_lora_model_takes_its_moved_backbone_and_no_other(saved_lora, tmp_path):
    moved = (tmp_path / "backbone").rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"If it has moved.*model\.json"):
        DialogueModel.load(saved_lora, CPU)
    card = saved_lora / "model.json"
    card.write_text(card.read_text().replace(str(tmp_path / "backbone"), str(moved)))
    DialogueModel.load(saved_lora, CPU)
    weights = load_file(moved / "model.safetensors")
    save_file({name: 1.01 * value for name, value in weights.items()}, moved / "model.safetensors")
    with pytest.raises(UserError, match="not the backbone that this model was trained on"):
        DialogueModel.load(saved_lora, CPU)
