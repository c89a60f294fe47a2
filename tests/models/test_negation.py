import pytest

from pipeline.models.questions.negation import negation_in, positive_form


@pytest.mark.parametrize(
    ("question", "positive"),
    [
        ("Is nobody playing?", "Is anybody playing?"),
        ("is there no one outside", "is there anyone outside"),
        ("Does he eat nothing?", None),
        ("Doesn\u2019t he sit down?", "Does he sit down?"),
        ("Is the man not running?", "Is the man running?"),
        ("Does she never smile?", "Does she ever smile?"),
        ("Is anyone not wearing a helmet?", None),
        ("Is there a woman with no shoes?", None),
        ("Isn't there a man without a hat?", None),
    ],
)
def test_only_the_main_clause_loses_its_negation(question, positive):
    assert negation_in(question)
    assert positive_form(question) == positive


@pytest.mark.parametrize(
    "question", ["Is it red or not?", "Does he shake his head no?", 'Is there a "no parking" sign?', "Is it a knot?"]
)
def test_some_negating_words_negate_nothing(question):
    assert not negation_in(question)
