from collections import Counter

import numpy as np
import pytest
import torch

from pipeline.data.features import Features
from pipeline.models.decoding import decode, nucleus_sample
from pipeline.models.generation import Question, answer
from pipeline.models.packing import merge
from pipeline.models.run_conversation import RunConversation
from pipeline.models.sequence import FIRST_ROW, Segment, marker
from pipeline.models.settings import DecodeSettings
from tests.models import plain


@pytest.fixture(scope="module")
def model(make_model, family):
    """Opinionated and quick to end, so that answers differ in length."""
    model = make_model(**family)
    body = model.network.backbone.base_model
    with torch.no_grad():
        (body.norm if family else body.ln_f).weight *= 5
        model.network.backbone.get_output_embeddings().weight[model.builder.eos] *= 2
    return model


@pytest.fixture
def prompts(model, make_dialogue, make_rows):
    pairs = [(make_dialogue(turns), make_rows(rows)) for turns, rows in [(1, 1), (4, 9), (2, 3), (3, 20), (1, 5)]]
    return [(model.builder.prompt(len(r), d.caption, d.turns[:-1], d.turns[-1].question), r) for d, r in pairs]


def decoded(model, prompts, **settings):
    trees = [merge([prompt], rows)[0] for prompt, rows in prompts]
    settings = DecodeSettings(**{"max_tokens": 8} | settings)
    return [found.tokens for found in decode(model.network, trees, model.builder.eos, settings)]


@pytest.mark.parametrize(("beams", "bonus"), [(5, 0.3), (5, 1.5), (3, -0.5), (1, 1.0)])
def test_cached_batched_beam_search_returns_what_a_plain_one_does(beams, bonus, model, prompts):
    settings = DecodeSettings(max_tokens=8, beams=beams, length_bonus=bonus)
    wanted = [plain.beam_search(model.network, p, rows, model.builder.eos, settings) for p, rows in prompts]
    assert decoded(model, prompts, beams=beams, length_bonus=bonus) == wanted
    assert len({len(tokens) for tokens in wanted}) > 1, "prompts must leave the batch at different steps"


@pytest.mark.parametrize("method", ["beam", "greedy", "nucleus"])
@pytest.mark.parametrize(("has_video", "tree_nodes"), [(True, 2048), (True, 60), (False, 2048)])
def test_prompts_that_begin_alike_are_encoded_once_and_answered_as_if_alone(
    method, has_video, tree_nodes, model, make_dialogue, make_rows, monkeypatch
):
    monkeypatch.setattr("pipeline.models.decoding.MAX_TREE_NODES", tree_nodes)
    prompts = []
    for turns, row_count in [(5, 9), (1, 4), (3, 20)]:
        dialogue, rows = make_dialogue(turns), make_rows(row_count) if has_video else None
        for place, turn in enumerate(dialogue.turns):
            prompt = model.builder.prompt(
                row_count * has_video, dialogue.caption * 8, dialogue.turns[:place], turn.question
            )
            prompts.append((prompt, rows))
    prompts = [prompts[index] for index in np.random.default_rng(0).permutation([0, *range(len(prompts))])]
    alone = [decoded(model, [prompt], method=method)[0] for prompt in prompts]
    captions, start = [], marker(Segment.CAPTION)
    with model.network.register_forward_pre_hook(lambda _, given: captions.append((given[0].tokens == start).sum())):
        assert decoded(model, prompts, method=method) == alone
    assert len(set(map(tuple, alone))) > 1
    assert sum(captions) == 3 if tree_nodes == 2048 else sum(captions) > 3


def test_the_length_bonus_ends_so_that_a_loop_cannot_win(model, prompts):
    lengths = {
        paid: {len(tokens) for tokens in decoded(model, prompts, max_tokens=30, length_bonus=50, bonus_tokens=paid)}
        for paid in (4, 30)
    }
    assert lengths[30] == {30}
    assert 4 <= min(lengths[4]) <= max(lengths[4]) < 30


def test_only_an_answer_that_is_cut_off_is_marked(model, make_rows):
    questions = [Question(make_rows(count), "", (), "red") for count in (1, 3, 9, 20)]
    trees = [merge([model.builder.prompt(q.row_count, "", (), q.text)], q.rows)[0] for q in questions]
    whole = decode(model.network, trees, model.builder.eos, DecodeSettings(method="greedy", max_tokens=12))
    for most in {1, *(len(found.tokens) for found in whole)}:
        answers = answer(model, questions, DecodeSettings(method="greedy", max_tokens=most))
        assert answers == [
            plain.text(model, found.tokens[:most]) + "..." * (found.is_cut_off or len(found.tokens) > most)
            for found in whole
        ]
    for bonus, is_marked in [(50, True), (-50, False)]:
        answers = answer(model, questions, DecodeSettings(max_tokens=4, length_bonus=bonus))
        assert [text.endswith("...") for text in answers] == [is_marked] * 4


def test_greedy_search_takes_the_likeliest_token(model, prompts):
    for (prompt, rows), written in zip(prompts, decoded(model, prompts, method="greedy"), strict=True):
        for place, token in enumerate([*written, model.builder.eos][:8]):
            scores = plain.next_token(model.network, prompt, written[:place], rows)
            if place == 0:
                scores[model.builder.eos] = -torch.inf
            assert scores.argmax() == token


def test_nucleus_sampling_follows_its_seed_and_not_its_batch(model, prompts):
    together = decoded(model, prompts, method="nucleus", seed=1)
    assert together == [decoded(model, [prompt], method="nucleus", seed=1)[0] for prompt in prompts]
    assert together != decoded(model, prompts, method="nucleus", seed=2)


def test_the_nucleus_is_the_smallest_set_that_reaches_p():
    logits = torch.tensor([0.05, 0.5, 0.15, 0.3]).log().expand(950, -1)
    tokens = nucleus_sample(logits, 0.9, (torch.arange(950) + 0.5) / 950)
    assert Counter(tokens.tolist()) == {1: 500, 3: 300, 2: 150}


def test_follow_ups_reuse_the_cache_and_answer_as_a_fresh_pass_does(model, make_dialogue, make_rows):
    dialogue, settings, videos_seen = make_dialogue(7), DecodeSettings(max_tokens=6), []
    rows = make_rows(40)
    conversation = RunConversation(model, Features(rows, np.zeros((40, 2))), settings, caption=dialogue.caption)

    def interrupt(*_):
        raise KeyboardInterrupt

    for index, turn in enumerate(dialogue.turns):
        [wanted] = answer(model, [Question(rows, dialogue.caption, conversation.history, turn.question)], settings)
        if index == 5:
            blocks = next(m for m in model.network.backbone.modules() if isinstance(m, torch.nn.ModuleList))
            with blocks[1].register_forward_pre_hook(interrupt), pytest.raises(KeyboardInterrupt):
                conversation.ask("red")
        with model.network.register_forward_pre_hook(lambda _, given: videos_seen.append(FIRST_ROW in given[0].tokens)):
            conversation.ask(turn.question)
        assert conversation.history[-1].answer == wanted
    assert sum(videos_seen) == 2, "the video is encoded at first, and again after the interruption"


@pytest.mark.parametrize("method", ["beam", "greedy"])
def test_an_answer_is_shown_as_it_grows(method, model, make_rows):
    settings, shown = DecodeSettings(method=method, beams=2, max_tokens=12, length_bonus=9), []
    conversation = RunConversation(model, Features(make_rows(4), np.zeros((4, 2))), settings)
    conversation.ask("what colour ?", shown.append)
    assert len(set(shown)) >= (2 if method == "greedy" else 1), "beams show only what they agree on"
    assert [len(text) for text in shown] == sorted(map(len, shown))
