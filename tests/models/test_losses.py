from collections import defaultdict
from dataclasses import replace

import pytest
import torch

from pipeline.data.dialogues import Turn
from pipeline.models import packing
from pipeline.models.losses import examples_of, summed_losses
from pipeline.models.packing import collate, merge
from pipeline.models.settings import TrainSettings
from tests.models import plain


@pytest.fixture(scope="module")
def model(make_model, family):
    return make_model(**family, train_word_embeddings=not family)


def examples(model, dialogue, rows, history=3):
    settings = TrainSettings(tasks="rlm,vasm,clm", history=history)
    return list(examples_of(dialogue, len(rows), True, model.builder, settings))


def gradients(network, losses):
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(sum(losses.values()), parameters)])


@pytest.mark.parametrize(("history", "max_nodes"), [(0, 2048), (3, 2048), (9, 2048), (3, 60)])
def test_shared_work_gives_the_loss_and_gradients_of_separate_examples(
    history, max_nodes, model, make_dialogue, make_rows, monkeypatch
):
    monkeypatch.setattr(packing, "MAX_TREE_NODES", max_nodes)
    trees, separate = [], defaultdict(float)
    for turns, rows in [(10, make_rows(7)), (4, make_rows(3))]:
        some = examples(model, make_dialogue(turns), rows, history)
        trees += merge(some, rows)
        for example in some:
            separate[example.task] += plain.loss(model.network, example, rows)
    shared = summed_losses(model.network, trees)
    assert set(shared) == {"rlm", "vasm", "clm"}
    for task, loss in shared.items():
        assert loss.item() == pytest.approx(separate[task].item(), rel=1e-5)
    ours, wanted = gradients(model.network, shared), gradients(model.network, separate)
    assert (ours - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("backbone", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_shared_work_holds_on_pretrained_models(backbone, make_model, make_dialogue, make_rows):
    model, rows = make_model(backbone=backbone), make_rows(4)
    some = examples(model, make_dialogue(4), rows, history=1)
    with torch.no_grad():
        shared = sum(summed_losses(model.network, merge(some, rows)).values())
        assert shared.item() == pytest.approx(sum(plain.loss(model.network, e, rows) for e in some).item(), rel=1e-5)


def test_with_the_whole_history_a_dialogue_is_encoded_once(model, make_dialogue, make_rows):
    responses = [e for e in examples(model, make_dialogue(10), make_rows(7), history=9) if e.task == "rlm"]
    assert [len(tree) for tree in merge(responses, None)] == [len(responses[-1])]


@torch.no_grad()
def states_at_targets(model, dialogue, rows, task):
    trees = merge(examples(model, dialogue, rows), rows)
    hidden = model.network(collate(trees))
    return torch.stack([hidden[i, t.node] for i, tree in enumerate(trees) for t in tree.targets if t.task == task])


def test_the_next_rows_prediction_follows_the_text_and_not_later_rows(model, make_dialogue, make_rows):
    dialogue, rows = make_dialogue(3), make_rows(8)

    def predicted(dialogue, rows):  # item t is the prediction of row t + 1
        return model.network.predict_rows(states_at_targets(model, dialogue, rows, "vasm"))

    before = predicted(dialogue, rows)
    for t in range(7):
        changed = rows.copy()
        changed[t + 1 :] = make_rows(7 - t)
        moved = (predicted(dialogue, changed) - before).abs().amax(dim=1) > 1e-6
        assert moved.tolist() == [index > t for index in range(7)]
    for other in (replace(dialogue, caption="other words"), replace(dialogue, turns=make_dialogue(3).turns)):
        assert ((predicted(other, rows) - before).abs().amax(dim=1) > 1e-4).all()


def test_an_answers_tokens_cannot_reach_their_own_prediction(model, make_dialogue, make_rows):
    dialogue, rows = make_dialogue(3), make_rows(5)

    def states(last_answer):
        turns = (*dialogue.turns[:2], Turn("what colour ?", (last_answer,)))
        return states_at_targets(model, replace(dialogue, turns=turns), rows, "rlm")

    # The last three predict the colour, the full stop and the end; only the last two have seen the colour.
    moved = (states("it is red .") - states("it is blue .")).abs().amax(dim=1) > 1e-6
    assert moved.tolist() == [False] * (len(moved) - 2) + [True, True]


@torch.no_grad()
def test_padding_changes_nothing(model, make_dialogue, make_rows):
    videos = [make_rows(2), make_rows(30)]
    short, long = (merge(examples(model, make_dialogue(len(v) // 2), v), v) for v in videos)
    together = summed_losses(model.network, short + long)
    for task, loss in together.items():
        alone = sum(summed_losses(model.network, [tree]).get(task, 0) for tree in short + long)
        assert loss.item() == pytest.approx(alone.item(), rel=1e-5)
