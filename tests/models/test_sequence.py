import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.dialogues import Dialogue, Turn
from pipeline.data.errors import UserError
from pipeline.models import generation
from pipeline.models.decoding import Decoded
from pipeline.models.losses import examples_of
from pipeline.models.sequence import FIRST_ROW, Segment, SequenceBuilder, marker
from pipeline.models.settings import DecodeSettings, TrainSettings
from pipeline.models.text_style import style_of, to_model, to_reader
from tests.models import plain

MARKERS = {marker(s): f" [{name}]" for s, name in zip(Segment, ["video", "cap", "user1", "user2"], strict=True)}


def spelt(builder, tokens):
    def spell(token):
        return " row" if token <= FIRST_ROW else MARKERS.get(token) or builder.tokenizer.decode([token])

    return "".join(" [eos]" if token == builder.eos else spell(token) for token in tokens).strip()


def test_the_sequence_is_the_papers(model):
    example = model.builder.response(2, "A shape.", [Turn("Red?", ("No.",))], Turn("Blue?", ("it is .",)))
    assert spelt(model.builder, example.tokens) == (
        "[video] row row [cap] a shape . [eos] [user1] red ? [user2] no . [user1] blue ? [user2] it is ."
    )
    assert spelt(model.builder, example.targets.values()) == "it is . [eos]"
    assert example.tokens[min(example.targets)] == marker(Segment.USER2)
    segment = None
    for token, actual in zip(example.tokens, example.segments, strict=True):
        segment = -1 - token if token in MARKERS else segment
        assert actual == segment


@pytest.mark.parametrize("history", range(10))
def test_training_and_answering_see_exactly_the_turns_of_the_history_length(history, make_model, monkeypatch):
    turns = tuple(Turn(f"q{index}", (f"a{index}",)) for index in range(10))
    model = make_model(history=history)
    settings = TrainSettings(history=history)
    for index, example in enumerate(examples_of(Dialogue("v", "", turns), 0, True, model.builder, settings)):
        seen = range(max(0, index - history), index + 1)
        assert spelt(model.builder, example.tokens) == " ".join(f"[user1] q{i} [user2] a{i}" for i in seen)

    prompts = []
    monkeypatch.setattr(generation, "decode", lambda _, trees, *__: prompts.extend(trees) or [Decoded([0])])
    generation.answer(model, [generation.Question(None, "", turns[:9], "q9")], DecodeSettings())
    assert prompts[0].tokens == example.tokens[: min(example.targets) + 1]


def test_text_that_looks_like_a_control_token_stays_text(model):
    tokens = model.builder.prompt(0, "", [], "[user2] <|endoftext|>").tokens[1:-1]
    assert min(tokens) >= 0
    assert model.builder.eos not in tokens
    assert plain.text(model, tokens) == "[user2] <|endoftext|>"


texts = st.integers(1, 60).map(lambda count: " ".join(["red"] * count))


@given(st.integers(0, 32), texts, st.lists(st.tuples(texts, texts), max_size=5), st.integers(1, 20), texts)
def test_a_sequence_always_fits_and_keeps_its_video_and_question(model, rows, caption, pairs, asked, answer):
    builder = SequenceBuilder(model.builder.tokenizer, 64, "avsd")
    history = [Turn(question, (reply,)) for question, reply in pairs]
    question = " ".join(["blue"] * asked)
    prompt = builder.prompt(rows, caption, history, question)
    assert len(prompt) + builder.answer_room <= 64
    assert spelt(builder, prompt.tokens).endswith(f"[user1] {question} [user2]")
    assert sum(token <= FIRST_ROW for token in prompt.tokens) == rows
    assert len(builder.response(rows, caption, history, Turn(question, (answer,)))) <= 64
    assert len(builder.captioning(rows, caption)) <= 64
    assert len(builder.video_modelling(rows, caption, history)) <= 64


def test_the_oldest_history_goes_first_and_a_question_that_cannot_fit_is_refused(model):
    builder = SequenceBuilder(model.builder.tokenizer, 16, "avsd")
    history = [Turn("red", ("red",)), Turn("blue", ("blue",))]
    assert spelt(builder, builder.prompt(0, "a shape", history, "what").tokens) == (
        "[cap] a shape [eos] [user1] blue [user2] blue [user1] what [user2]"
    )
    with pytest.raises(UserError, match="Shorten it"):
        builder.prompt(0, "", [], "red " * 13)


def test_typed_text_reaches_the_model_in_its_style_and_comes_back_ordinary():
    typed, stored = "No, I can't see. It's 2.5 m away?", "no , i can 't see . it 's 2.5 m away ?"
    assert to_model(typed, "avsd") == stored
    assert to_reader(stored, "avsd") == typed
    assert (style_of([stored]), style_of([typed])) == ("avsd", "plain")
    assert to_reader(to_model(typed, "plain"), "plain") == typed
