"""What a question needs: linear classifiers on a sentence encoder's states, fitted to the example questions.

The fitted weights are kept here. After a change in this folder, run `scripts/precompute questions`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy, normalize, pad

from pipeline.models.questions.examples import Example
from pipeline.models.questions.times import named_seconds
from pipeline.models.sentences import SentenceEncoder

Form = Literal[
    "when", "duration", "length", "order", "precedes", "follows", "after", "before", "occurs", "check", "describe",
    "detail", "small talk",
]  # fmt: skip
Source = Literal["picture", "sound", "speech", "text"]
# "same" is where the last answer was, and "during" where the subject is. The next three go with a named time.
Place = Literal[
    "anywhere", "same", "during", "time", "since", "until", "start", "middle", "end", "first half", "second half"
]
LABELS = {"form": get_args(Form), "source": get_args(Source), "place": get_args(Place)}
HEADS_FILE = Path(__file__).with_name("classifier.safetensors")
_TWO_SUBJECTS = ("order", "precedes", "follows")
_SOUND_HANDICAP = 2.0  # in log-odds, or an action that the examples lack is now and then taken for a sound
_WORD_BONUS = 1.5  # for a lone subject, as a word too many does less harm than one too few
_WEIGHT_DECAY, _ITERATIONS = 1e-5, 100

Heads = dict[str, torch.Tensor]  # [features, classes] for each of LABELS, and for "subject"


@dataclass(frozen=True)
class Intent:
    form: Form
    source: Source
    place: Place
    subjects: list[str]  # what to look for, in the question's own words
    seconds: list[float]  # the times that it names


@dataclass(frozen=True)
class QuestionClassifier:
    encoder: SentenceEncoder
    heads: Heads = field(default_factory=lambda: {name: it.float() for name, it in load_file(HEADS_FILE).items()})

    def intent(self, question: str) -> Intent:
        [(words, states)] = self.encoder.words([question])
        log_odds = (_word_features(states) @ self.heads["subject"]).diff(dim=1)[:, 0]
        features = _question_features(states, log_odds.sigmoid())
        scores = {name: features @ self.heads[name] for name in LABELS}
        scores["source"][LABELS["source"].index("sound")] -= _SOUND_HANDICAP
        labels = {name: choices[int(scores[name].argmax())] for name, choices in LABELS.items()}
        runs = _best_runs(log_odds[: len(words)].tolist(), 2 if labels["form"] in _TWO_SUBJECTS else 1)
        if len(runs) == 1:
            runs = _best_runs((log_odds[: len(words)] + _WORD_BONUS).tolist(), 1)
        subjects = [question[words[run[0]].start : words[run[-1]].stop] for run in runs]
        return Intent(**labels, subjects=subjects, seconds=named_seconds(question))


def _best_runs(log_odds: list[float], count: int) -> list[range]:
    """Up to `count` runs of words, with a word between any two, whose log-odds have the highest sum."""
    best: dict[tuple[int, int], tuple[float, list[range]]] = {}  # by the number of runs, and of words to choose from
    nothing: tuple[float, list[range]] = (0.0, [])
    for runs in range(1, count + 1):
        for end in range(1, len(log_odds) + 1):
            choices = [best.get((runs, end - 1), nothing)]
            for first in range(end):
                total, earlier = best.get((runs - 1, first - 1), nothing)
                choices.append((total + sum(log_odds[first:end]), [*earlier, range(first, end)]))
            best[runs, end] = max(choices, key=lambda choice: choice[0])
    return best.get((count, len(log_odds)), nothing)[1]


def fit(encoder: SentenceEncoder, examples: Sequence[Example]) -> Heads:
    examples = sorted(examples, key=lambda example: len(example.text))  # so that batches need little padding
    words, states = zip(*encoder.words([example.text for example in examples]), strict=True)
    marks = [
        torch.tensor([any(word.start in subject for subject in example.subjects) for word in its_words])
        for example, its_words in zip(examples, words, strict=True)
    ]
    heads = {"subject": _logistic_regression(torch.cat(list(map(_word_features, states))), torch.cat(marks).long(), 2)}
    features = torch.stack([_question_features(*each) for each in zip(states, marks, strict=True)])
    for name, choices in LABELS.items():
        labels = torch.tensor([choices.index(example.labels[name]) for example in examples])
        heads[name] = _logistic_regression(features, labels, len(choices))
    return heads


def _word_features(states: torch.Tensor) -> torch.Tensor:
    return pad(normalize(states, dim=2).flatten(1), (0, 1), value=1)


def _question_features(states: torch.Tensor, in_subject: torch.Tensor) -> torch.Tensor:
    """The words around the subject tell a question's form, and the subject whether it is seen or heard."""
    inside = in_subject.float()[:, None, None]
    around = normalize((states * (1 - inside)).sum(dim=0), dim=1)
    strongest = normalize((states * (1 - inside)).amax(dim=0), dim=1)
    subject = normalize((states * (inside > 0.5)).sum(dim=0)[-1], dim=0)
    parts = [around, strongest, normalize(states[0, :2], dim=1) / 2, subject / 2]
    return pad(torch.cat([part.flatten() for part in parts]), (0, 1), value=1)


def _logistic_regression(features: torch.Tensor, labels: torch.Tensor, classes: int) -> torch.Tensor:
    weights = torch.zeros(features.shape[1], classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = cross_entropy(features @ weights, labels) + _WEIGHT_DECAY * weights.square().sum() / 2
        value.backward()
        return value

    optimizer.step(loss)
    return weights.detach()
