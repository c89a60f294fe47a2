"""Independent questions, several references and options."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.dialogues import Dialogue, Turn
from pipeline.models.generation import Question, answer, option_scores
from pipeline.models.grouping import grouped
from pipeline.models.losses import examples_of, summed_losses, target_counts
from pipeline.models.packing import merge
from pipeline.models.sequence import FIRST_ROW
from pipeline.models.settings import DecodeSettings, TrainSettings
from tests.models import plain

TURNS = st.builds(Turn, st.sampled_from("pqr"), st.lists(st.sampled_from("xyz"), max_size=4).map(tuple))
DIALOGUES = st.builds(
    Dialogue, st.sampled_from("vw"), st.sampled_from(["", "c"]), st.lists(TURNS, min_size=1, max_size=5).map(tuple)
)


@given(st.lists(DIALOGUES, max_size=12), st.integers(0, 1), st.integers(1, 6))
def test_grouping_keeps_each_answer_once_with_its_video_caption_and_history(dialogues, history, most):
    def answers(pieces):
        return Counter(
            (d.video, d.caption, d.history(place) if history else (), turn.question, text)
            for d in pieces
            for place, turn in enumerate(d.turns)
            for text in turn.answers
        )

    pieces = grouped(dialogues, TrainSettings(history=history, group_answers=most))
    assert answers(pieces) == answers(dialogues)
    assert all(0 < len(piece.turns) <= most for piece in pieces if piece.independent)


def test_lone_questions_from_all_over_a_file_share_their_clip():
    dialogues = [Dialogue(video, "", (Turn(question, ("x",)),)) for question in "pqr" for video in "vw"]
    assert [(piece.video, len(piece.turns)) for piece in grouped(dialogues, TrainSettings())] == [("v", 3), ("w", 3)]


def test_every_reference_is_a_target_and_the_first_is_history(model):
    dialogue = Dialogue("v", "", (Turn("what ?", ("red", "blue")), Turn("which ?", ("left",))))
    examples = list(examples_of(dialogue, 0, False, model.builder, TrainSettings()))
    assert [plain.text(model, list(e.targets.values())[:-1]) for e in examples] == ["red", "blue", "left"]
    assert plain.text(model, [token for token in examples[-1].tokens if token >= 0]) == "what ? red which ? left"


@pytest.mark.parametrize("method", ["beam", "greedy"])
def test_questions_about_one_clip_share_its_encoding_and_get_the_answers_they_would_alone(
    method, make_model, family, make_dialogue, make_rows
):
    model, settings, videos_seen = make_model(**family), DecodeSettings(max_tokens=5, method=method), []
    videos = [make_rows(count) for count in (2, 9, 200)]
    questions = [
        Question(videos[k % 3], d.caption * (k % 2), d.turns[1:], d.turns[0].question)
        for k in range(8)
        for d in [make_dialogue(1 + k % 2)]
    ]
    alone = [answer(model, [question], settings)[0] for question in questions]
    with model.network.register_forward_pre_hook(
        lambda _, given: videos_seen.append((given[0].tokens == FIRST_ROW).sum())
    ):
        assert answer(model, questions, settings) == alone
    assert sum(videos_seen) == 3
    assert len(set(alone)) > 2


@torch.no_grad()
def test_an_options_score_is_its_likelihood_in_a_plain_pass(model, make_rows):
    first, second, options = make_rows(3), make_rows(5), ["it moves left", "it moves", "red"]
    questions = [
        Question(rows, "", [], text, options[:count])
        for rows, text, count in [(first, "what ?", 3), (first, "which ?", 2), (second, "what ?", 3)]
    ]

    def likelihood(question, rows, option):
        prompt = model.builder.prompt(len(rows), "", [], question.text)
        tokens = [*model.builder.words(option), model.builder.eos]
        return np.mean([plain.next_token(model.network, prompt, tokens[:k], rows)[t] for k, t in enumerate(tokens)])

    # This model's statistics are still those of no data, so its average video is zeros.
    wanted = [[likelihood(q, q.rows, o) - likelihood(q, 0 * q.rows, o) / 2 for o in q.options] for q in questions]
    assert torch.cat(option_scores(model, questions)).numpy() == pytest.approx(np.concatenate(wanted), abs=1e-4)
    mixed = [questions[0], Question(first, "", [], "what ?"), *questions[1:]]
    chosen = answer(model, mixed, DecodeSettings(max_tokens=2))
    assert chosen[:1] + chosen[2:] == [options[np.argmax(scores)] for scores in wanted]


def test_per_answer_a_long_answer_counts_as_much_as_a_short_one(model):
    texts = "red", "it moves left i hear a hum"

    def mean_loss(answers, loss_per):
        dialogue = Dialogue("v", "", (Turn("what ?", answers),))
        trees = merge(examples_of(dialogue, 0, False, model.builder, TrainSettings(loss_per=loss_per)), None)
        return summed_losses(model.network, trees)["rlm"].item() / target_counts(trees)["rlm"]

    each = np.mean([mean_loss((text,), "token") for text in texts])
    assert mean_loss(texts, "answer") == pytest.approx(each, rel=1e-5)
    assert mean_loss(texts, "token") != pytest.approx(each, rel=1e-3)
