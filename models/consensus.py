"""Consensus weights: of a question's references, those that agree with the others count for more in training.

Agreement is the cosine between TF-IDF vectors of n-grams, as in CIDEr (Phan et al., 2017).
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.data.dialogues import Dialogue, Turn

_ORDERS = (1, 2, 3, 4)
_MIN_REFERENCES = 3  # two agree with each other equally
_FLOOR = 0.05  # of the mean agreement, so that every reference is still learnt from
NGram = tuple[str, ...]


def with_consensus_weights(dialogues: Sequence[Dialogue]) -> list[Dialogue]:
    """Each question's weights have a mean of 1."""
    turns = [turn for dialogue in dialogues for turn in dialogue.turns if len(turn.answers) >= _MIN_REFERENCES]
    questions_with = Counter(
        ngram for turn in turns for ngram in {g for text in turn.answers for n in _ORDERS for g in _ngrams(text, n)}
    )
    rarity = {ngram: math.log((1 + len(turns)) / count) for ngram, count in questions_with.items()}

    def weighted(turn: Turn) -> Turn:
        if len(turn.answers) < _MIN_REFERENCES:
            return turn
        agreements = [sum(each) for each in zip(*(_agreements(turn.answers, n, rarity) for n in _ORDERS), strict=True)]
        mean = sum(agreements) / len(agreements)
        return replace(turn, weights=tuple((a / mean + _FLOOR) / (1 + _FLOOR) for a in agreements)) if mean else turn

    return [replace(dialogue, turns=tuple(map(weighted, dialogue.turns))) for dialogue in dialogues]


def _agreements(texts: Sequence[str], order: int, rarity: dict[NGram, float]) -> list[float]:
    """For each text, the sum of its cosines with the others."""
    vectors, total = [], Counter[NGram]()
    for text in texts:
        vector = {ngram: count * rarity[ngram] for ngram, count in Counter(_ngrams(text, order)).items()}
        length = math.hypot(*vector.values())
        vectors.append({ngram: value / length for ngram, value in vector.items()})
        total.update(vectors[-1])
    return [sum(value * (total[ngram] - value) for ngram, value in vector.items()) for vector in vectors]


def _ngrams(text: str, order: int) -> Iterator[NGram]:
    words = [word.strip(".,!?") for word in text.lower().split()]
    return zip(*(words[start:] for start in range(order)), strict=False)
