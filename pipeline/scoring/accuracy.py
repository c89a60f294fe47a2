"""Whether an answer is right: by exact match after normalising, by its yes or no, or by the option that it picks."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from pipeline.data.answers import Item
from pipeline.data.choices import by_letter, by_text

KINDS = {"exact": "exact match", "yes_no": "yes/no", "choice": "multiple choice"}
_WORD = re.compile(r"(?<!\w)-?(?:(?<!\.)\.)?\d+(?:[.,:/]\d+)*(?!\w)|[^\s\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e]+")
_ARTICLES = {"a", "an", "the"}
_DIGITS = {word: str(n) for n, word in enumerate("zero one two three four five six seven eight nine ten".split())}  # noqa: SIM905
_CLOSED_QUESTION = re.compile(
    r"((and|so|but|ok|okay)\W+)?(am|is|are|was|were|do|does|did|has|have|had|can|could|will|would|should|any)(n|\b)",
    re.I,
)


def normalised(text: str) -> list[str]:
    """The words, without case, punctuation and articles, and with numbers up to ten as digits."""
    text = re.sub("['\N{RIGHT SINGLE QUOTATION MARK}]", "", unicodedata.normalize("NFKC", text).casefold())
    text = "".join(" " if not c.isascii() and unicodedata.category(c).startswith("P") else c for c in text)
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    words = [_DIGITS.get(word, word) for word in _WORD.findall(text)]
    return [word for word in words if word not in _ARTICLES] or words or text.split()


def kind_of(item: Item) -> str:
    return "choice" if item.options else "yes_no" if _verdict(item) else "exact"


def option_named(item: Item, answer: str) -> str | None:
    alike = (option for option in item.options if option and normalised(option) == normalised(answer))
    return by_text(answer.strip(), item.options) or by_letter(answer.strip(), item.options) or next(alike, None)


def is_right(item: Item, answer: str) -> bool:
    if item.options:
        return option_named(item, answer) in item.texts
    if verdict := _verdict(item):
        return normalised(answer)[:1] == [verdict]
    return normalised(answer) in map(normalised, item.texts)


def accuracies(pairs: Sequence[tuple[Item, str]], weights: np.ndarray) -> dict[str, np.ndarray]:
    """Of all answers, and of each kind. `weights` [samples, answers] says how often each answer counts."""
    right = np.array([is_right(item, answer) for item, answer in pairs])
    kinds = np.array([kind_of(item) for item, _ in pairs])
    among = {"Accuracy": np.ones_like(right)} | {f"Accuracy_{kind}": kinds == kind for kind in KINDS if kind in kinds}
    with np.errstate(invalid="ignore"):  # a resample may have no question of a rare kind
        return {name: (weights @ (right & chosen)) / (weights @ chosen) for name, chosen in among.items()}


def _verdict(item: Item) -> str | None:
    """The yes or no that most references begin with. That of "no smoking" counts only after a closed question."""
    is_closed = item.question is None or _CLOSED_QUESTION.match(item.question)
    openings = [normalised(text)[:1] for text in item.texts if is_closed or not re.match(r"(?i)no[ -]+\w", text)]
    return next((word for word in ("yes", "no") if 2 * openings.count([word]) > len(item.texts)), None)
