"""A yes/no question with a negation has no plain answer: "yes" to "Is nobody there?" can mean either."""

import re

_POSITIVE = {
    "nobody": "anybody", "no one": "anyone", "no-one": "anyone", "nothing": "anything", "nowhere": "anywhere",
    "none": "any", "no longer": "still", "no": "any", "never": "ever", "not": "", "cannot": "can", "can't": "can",
    "won't": "will", "n't": "",
}  # fmt: skip
_WORDS = "|".join(word for word in _POSITIVE if word != "n't")
# "Or not" and "yes or no" only say that it is such a question.
_NEGATION = re.compile(rf"(?<!\bor )\b(?:{_WORDS})\b(?![-,.])|n't\b", re.IGNORECASE)


def without_negation(question: str) -> str | None:
    """ "Is nobody there?" -> "Is anybody there?". None if it has no negation."""
    positive, count = _NEGATION.subn(lambda word: _POSITIVE[word[0].lower()], question.replace("\u2019", "'"))
    return " ".join(positive.split()) if count else None
