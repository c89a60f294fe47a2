import pytest
import torch

from pipeline.models import tree_attention
from pipeline.models.losses import examples_of, summed_losses
from pipeline.models.packing import merge


@pytest.mark.parametrize(("with_checkpointing", "max_keys"), [(False, 512), (True, 512), (False, 8)])
def test_it_gives_the_losses_and_gradients_of_full_attention(
    with_checkpointing, max_keys, make_model, family, make_dialogue, make_rows, monkeypatch
):
    monkeypatch.setattr(tree_attention, "_BLOCK_QUERIES", 24)
    monkeypatch.setattr(tree_attention, "_KEY_MULTIPLE", 8)
    monkeypatch.setattr(tree_attention, "_MAX_MEAN_KEYS", max_keys)
    model = make_model(**family, history=1, tasks="rlm", dropout=0)
    network, trees = model.network.train(), []
    for turns, rows in [(9, make_rows(7)), (3, make_rows(20))]:
        trees += merge(examples_of(make_dialogue(turns), len(rows), True, model.builder, model.card.settings), rows)
    if with_checkpointing:
        network.enable_gradient_checkpointing()

    def loss_and_gradients():
        network.zero_grad()
        (loss := summed_losses(network, trees)["rlm"]).backward()
        return loss.item(), torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])

    full_loss, full = loss_and_gradients()
    tree_attention._blocks.cache_clear()
    network.backbone.config._attn_implementation = tree_attention.TREE_ATTENTION
    loss, gradients = loss_and_gradients()
    assert tree_attention._blocks.cache_info().misses == 1, "the blocks are found once for all layers"
    assert loss == pytest.approx(full_loss, rel=1e-5)
    assert (gradients - full).norm() < 1e-4 * full.norm()


def test_what_it_keeps_for_the_backward_pass_does_not_grow_with_the_square_of_a_long_trunk():
    def kept_values(positions):
        mask, sizes = torch.full((1, 1, positions, positions), -torch.inf).triu(1), []
        query, key, value = torch.zeros(3, 1, 4, positions, 8, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda kept: sizes.append(kept.numel()), lambda _: None):
            tree_attention.tree_attention(torch.nn.Module(), query, key, value, mask)
        return sum(size for size in sizes if size != mask.numel())  # all layers share the mask

    assert kept_values(2048) < 4 * kept_values(512)
