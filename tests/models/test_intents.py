"""The question classifier, with the real sentence encoder."""

import pytest
import torch

from pipeline.data.hub import model_folder
from pipeline.models.questions.classifier import LABELS, QuestionClassifier
from pipeline.models.questions.examples import examples
from pipeline.models.sentences import SentenceEncoder
from pipeline.tracks.encoders import SENTENCE_MODEL


@pytest.fixture(scope="module")
def classifier():
    folder = model_folder(SENTENCE_MODEL.repository, SENTENCE_MODEL.commit, SENTENCE_MODEL.needs)
    return QuestionClassifier(SentenceEncoder(folder, torch.device("cpu")))


def test_the_kept_weights_are_those_of_the_examples(classifier):
    sample = examples()[::11]
    intents = [classifier.intent(example.text) for example in sample]
    right = [{name: getattr(it, name) for name in LABELS} == ex.labels for it, ex in zip(intents, sample, strict=True)]
    assert sum(right) >= 0.98 * len(sample), "run scripts/precompute questions"


@pytest.mark.parametrize(
    ("question", "form", "source", "subjects"),
    [
        ("roughly when does a clown pop a balloon", "when", "picture", ["a clown pop a balloon"]),
        ("Does this show a monk sweeping leaves?", "occurs", "picture", ["a monk sweeping leaves"]),
        ("which is sooner, a tram or a ferry?", "order", "picture", ["a tram", "a ferry"]),
        ("whats that i keep hearing", "describe", "sound", []),
        ("Is there a wolf howling?", "occurs", "sound", ["a wolf howling"]),
        ("so what happens after this?", "after", "picture", []),
        ("how many seconds does this video run", "length", "picture", []),
    ],
)
def test_wordings_that_are_not_among_the_examples(question, form, source, subjects, classifier):
    intent = classifier.intent(question)
    assert (intent.form, intent.source, intent.subjects) == (form, source, subjects)


@pytest.mark.parametrize("question", ["?", "\u200b", "[CLS] [SEP]", "犬はいつ吠えますか", "when " * 5000])
def test_any_text_has_an_intent(question, classifier):
    intent = classifier.intent(question)
    assert (intent.form in LABELS["form"], len(intent.subjects) <= 2, intent.seconds) == (True, True, [])
