"""The evaluate stage: the challenge's scores, with bootstrap intervals and a paired comparison."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from data.answers import References, match, read_answers
from data.errors import UserError
from pipeline import console
from pipeline.metrics import METRICS, open_scorer, tokenise

Rules = Literal["dstc7", "dstc8"]
RESAMPLES = 1000
_DROPPED = {"dstc7": "every one-character word", "dstc8": "commas and full stops"}


def default_rules(references: References, path: Path | None) -> Rules:
    """DSTC7's rules are a slip, of use only for comparing with the figures published under them."""
    return "dstc7" if references.official and path and "dstc8" not in path.name.lower() else "dstc8"


def without_stop_words(answer: str, rules: Rules) -> str:
    """DSTC7's stop list has an unescaped dot, which matches any one character."""
    return " ".join(word for word in answer.split() if (len(word) > 1 if rules == "dstc7" else word not in (",", ".")))


def evaluate(answers: Path, references: References, rules: Rules, other: Path | None = None) -> dict[str, Any]:
    files = [answers, other] if other else [answers]
    given = [read_answers(path) for path in files]
    matched = [match(items, references, path) for items, path in zip(given, files, strict=True)]
    items = [item for item, _ in matched[0]]
    if len(matched[-1]) != len(items):
        raise UserError(f"{answers} and {other} answer different questions, so they cannot be compared.")

    # The first sample is the data as it is. Both files get the same resamples, which pairs the comparison.
    resamples = np.random.default_rng(0).multinomial(len(items), [1 / len(items)] * len(items), RESAMPLES)
    weights = np.vstack([np.ones(len(items)), resamples])
    with open_scorer() as scorer:
        texts = iter(tokenise([text for item in items for text in item.texts]))
        wanted = [[next(texts) for _ in item.texts] for item in items]
        if not any(text for texts_of_one in wanted for text in texts_of_one):
            raise UserError("The references have no words that the official tokeniser keeps.")
        samples = [
            scorer.scores(tokenise([without_stop_words(answer, rules) for _, answer in pairs]), wanted, weights)
            for pairs in matched
        ]

    counts = [len(item.texts) for item in items]
    report = _estimates(samples[0], len(items)) | {
        "rules": rules,
        "answers": len(items),
        "answers_without_reference": len(given[0]) - len(items),
        "references": sum(counts),
        "references_per_answer": [min(counts), max(counts)],
    }
    if other:
        difference = samples[0] - samples[1]
        rarer_side = np.minimum((difference[1:] <= 0).sum(axis=0), (difference[1:] >= 0).sum(axis=0))
        p_values = np.minimum(1, 2 * (rarer_side + 1) / (RESAMPLES + 1))
        report["other"] = _estimates(samples[1], len(items))
        report["difference"] = _estimates(difference, len(items)) | {"p_values": _by_metric(p_values, len(items))}
    return report


def as_text(report: dict[str, Any], labels: Sequence[str] = ("score", "other")) -> str:
    fewest, most = report["references_per_answer"]
    each = console.count(most, "reference") if fewest == most else f"{fewest} to {most} references"
    lines = [
        f"{console.count(report['answers'], 'answer')}, {each} each; {report['rules'].upper()} rules "
        f"(answers lose {_DROPPED[report['rules']]}). In brackets: 95% bootstrap intervals."
    ]
    paired = "other" in report
    rows = [["", labels[0], *([labels[1], "difference", "p"] if paired else [])]]
    for metric in METRICS:
        if report[metric] is not None:
            rows.append([metric, _cell(report, metric)])
            if paired:
                p_value = report["difference"]["p_values"][metric]
                rows[-1] += [_cell(report["other"], metric), _cell(report["difference"], metric), f"{p_value:.3f}"]
    lines.append(console.table(rows))
    if report["CIDEr"] is None:
        lines.append("CIDEr needs at least two answers: it weighs words by how rare they are among them.")
    if report["answers_without_reference"]:
        lines.append(f"Not scored for lack of a reference: {report['answers_without_reference']:,}.")
    return "\n".join(lines)


def _estimates(samples: np.ndarray, answers: int) -> dict[str, Any]:
    intervals = np.percentile(samples[1:], [2.5, 97.5], axis=0).T
    return _by_metric(samples[0], answers) | {"intervals": _by_metric(intervals, answers)}


def _by_metric(values: np.ndarray, answers: int) -> dict[str, Any]:
    return dict(zip(METRICS, values.tolist(), strict=True)) | ({"CIDEr": None} if answers < 2 else {})


def _cell(estimates: dict[str, Any], metric: str) -> str:
    low, high = estimates["intervals"][metric]
    return f"{estimates[metric]:.3f} [{low:.3f}, {high:.3f}]"
