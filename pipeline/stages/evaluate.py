"""The evaluate stage: accuracy and the challenge's scores, with bootstrap intervals and a paired comparison."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pipeline.data.answers import CUT_OFF, Item, References, match, read_answers, repeated_questions
from pipeline.data.errors import UserError
from pipeline.scoring.accuracy import accuracies, kind_of, option_named
from pipeline.scoring.metrics import METRICS, has_java, open_scorer, tokenise

Rules = Literal["dstc7", "dstc8"]
Samples = dict[str, np.ndarray]  # by metric: its value on the data, then on each resample
RESAMPLES = 1000


def default_rules(references: References, path: Path | None) -> Rules:
    """DSTC7's rules are a slip, of use only for comparing with the figures published under them."""
    return "dstc7" if references.official and path and "dstc8" not in path.name.lower() else "dstc8"


def without_stop_words(answer: str, rules: Rules) -> str:
    """DSTC7's stop list has an unescaped dot, which matches any one character."""
    words = answer.removesuffix(CUT_OFF).split()
    return " ".join(word for word in words if (len(word) > 1 if rules == "dstc7" else word not in (",", ".")))


def evaluate(answers: Path, references: References, rules: Rules, other: Path | None = None) -> dict[str, Any]:
    files = [answers, other] if other else [answers]
    given = [read_answers(path) for path in files]
    matched = [match(items, references, path) for items, path in zip(given, files, strict=True)]
    items = [item for item, _ in matched[0]]
    if len(matched[-1]) != len(items):
        raise UserError(f"{answers} and {other} answer different questions, so they cannot be compared.")

    weights = _resamples(items)  # both files get the same, which pairs the comparison
    samples = [accuracies(pairs, weights) for pairs in matched]
    # Word overlap says nothing about a choice that accuracy does not.
    wants_overlap = not all(item.options for item in items)
    lacks_java = wants_overlap and not has_java()
    if wants_overlap and not lacks_java:
        samples = [text | right for text, right in zip(_overlap(matched, rules, weights), samples, strict=True)]

    counts = [len(item.texts) for item in items]
    report = _estimates(samples[0]) | {
        "rules": rules,
        "answers": len(items),
        "answers_by_kind": dict(Counter(map(kind_of, items))),
        "answers_without_reference": len(given[0]) - len(items),
        "answers_outside_options": sum(
            bool(item.options) and not option_named(item, text) for item, text in matched[0]
        ),
        "repeated_questions": repeated_questions(items),
        "references": sum(counts),
        "references_per_answer": [min(counts), max(counts)],
        "lacks_java": lacks_java,
    }
    if other:
        difference = {metric: values - samples[1][metric] for metric, values in samples[0].items()}
        report["other"] = _estimates(samples[1])
        report["difference"] = _estimates(difference) | {"p_values": _by_metric(_p_value, difference)}
    return report


def _resamples(items: Sequence[Item]) -> np.ndarray:
    """[1 + RESAMPLES, items]: how often each answer counts, first in the data as it is.

    Whole videos are drawn, because the answers about one video tend to be right or wrong together.
    """
    videos = {video: index for index, video in enumerate(dict.fromkeys(item.video for item in items))}
    units = [videos[item.video] for item in items] if len(videos) > 1 else list(range(len(items)))
    count = max(units) + 1
    draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)
    return np.vstack([np.ones(count), draws])[:, units]


def _overlap(matched: Sequence[Sequence[tuple[Item, str]]], rules: Rules, weights: np.ndarray) -> list[Samples]:
    """coco-caption's metrics for each file's answers."""
    with open_scorer() as scorer:
        texts = iter(tokenise([text for item, _ in matched[0] for text in item.texts]))
        wanted = [[next(texts) for _ in item.texts] for item, _ in matched[0]]
        if not any(text for texts_of_one in wanted for text in texts_of_one):
            raise UserError("The references have no words that the official tokeniser keeps.")
        scores = [
            scorer.scores(tokenise([without_stop_words(answer, rules) for _, answer in pairs]), wanted, weights)
            for pairs in matched
        ]
    defined = [metric for metric in METRICS if metric != "CIDEr" or len(wanted) > 1]
    return [{metric: values[:, METRICS.index(metric)] for metric in defined} for values in scores]


def _estimates(samples: Samples) -> dict[str, Any]:
    intervals = _by_metric(lambda values: np.nanpercentile(values[1:], [2.5, 97.5]).tolist(), samples)
    return _by_metric(lambda values: float(values[0]), samples) | {"intervals": intervals}


def _p_value(differences: np.ndarray) -> float:
    drawn = differences[1:][np.isfinite(differences[1:])]
    return float(min(1, 2 * (min((drawn <= 0).sum(), (drawn >= 0).sum()) + 1) / (len(drawn) + 1)))


def _by_metric(summary: Callable[[np.ndarray], Any], samples: Samples) -> dict[str, Any]:
    """A metric of coco-caption's that was not computed is None."""
    return dict.fromkeys(METRICS) | {metric: summary(values) for metric, values in samples.items()}
