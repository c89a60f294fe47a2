"""Ranking many videos, and the moments in each, by a text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.data.features import Features
from pipeline.data.moment_table import MomentTable
from pipeline.data.timeline import Moment, Source
from pipeline.models import retrieval
from pipeline.models.retrieval import Encoders, Match

# A video's picture score is a soft maximum over its rows, at this temperature. It is a mean over at most so many rows,
# so that a long video is not punished for holding other things too.
_TEMPERATURE, _POOLED_ROWS = 2.0, 16


def picture_table(videos: Mapping[str, Features]) -> MomentTable:
    rows = np.concatenate([features.rows for features in videos.values()])
    times = np.concatenate([features.times_seconds for features in videos.values()])
    counts = np.array([len(features.rows) for features in videos.values()])
    offsets = -retrieval.baselines(rows)
    return MomentTable(list(videos), counts, times, rows.astype(np.float16), offsets, [""] * len(rows))


def text_table(videos: Mapping[str, Sequence[Moment]], encoders: Encoders) -> MomentTable:
    """Of passages, sounds or lines on screen. A doubtful event is a less likely match."""
    moments = [moment for its_moments in videos.values() for moment in its_moments]
    texts = [retrieval.sound_class(it.text) if it.source == "sound" else it.text for it in moments]
    places = {text: place for place, text in enumerate(sorted(set(texts), key=len))}
    return MomentTable(
        list(videos),
        np.array([len(its_moments) for its_moments in videos.values()]),
        np.array([[moment.start_seconds, moment.end_seconds] for moment in moments], np.float64).reshape(-1, 2),
        encoders.sentences.vectors(list(places)).astype(np.float16)[[places[text] for text in texts]],
        2 * np.log(np.array([getattr(moment, "score", 1) for moment in moments], np.float32)),
        [moment.text for moment in moments],
    )


@dataclass(frozen=True)
class Ranking:
    tables: Mapping[Source, MomentTable]  # each with some moments
    encoders: Encoders

    def matches(self, text: str, per_video: int) -> Iterator[tuple[str, list[Match]]]:
        """Each video's content with its best moments; the best video first. Its tracks' odds add up."""
        scores = {source: self._scores(source, text) for source in self.tables}
        best = np.full((len(self.tables), len(self._contents)), -np.inf)
        for row, (source, table) in zip(best, self.tables.items(), strict=True):
            has_any = table.counts > 0
            row[self._columns[source][has_any]] = _pooled(source, scores[source], table.counts[has_any])
        totals = np.logaddexp.reduce(best, axis=0)
        for column in np.argsort(-totals, kind="stable")[: np.isfinite(totals).sum()]:
            content, found = self._contents[column], list[Match]()
            for log_odds, source in zip(best[:, column], self.tables, strict=True):
                if np.isfinite(log_odds):
                    found += self._moments(source, content, scores[source], log_odds, per_video)
            first, *others = sorted(found, key=lambda match: -match.log_odds)
            yield content, _apart([replace(first, log_odds=float(totals[column])), *others])[:per_video]

    def _scores(self, source: Source, text: str) -> np.ndarray:
        """Log-odds, [moments]."""
        import torch

        table, encoders = self.tables[source], self.encoders
        vector = encoders.picture_vector(text) if source == "picture" else encoders.sentences.vectors([text])[0]
        cosines = torch.mv(torch.from_numpy(table.vectors), torch.from_numpy(vector).half()).float().numpy()
        if source == "picture":
            return retrieval.SCALE * cosines + table.offsets
        if source == "sound":
            return retrieval.heard_log_odds(vector, cosines) + table.offsets
        return retrieval.passage_log_odds(text, table.texts, cosines) + table.offsets

    def _moments(self, source: Source, content: str, scores: np.ndarray, log_odds: float, most: int) -> list[Match]:
        table, places = self.tables[source], self._places[source][content]
        scores, found = scores[places].copy(), list[Match]()
        times, top = table.times_seconds[places], scores.max()
        while len(found) < most and np.isfinite(scores[peak := int(scores.argmax())]):
            first, end = retrieval.span_around(scores, peak) if source == "picture" else (peak, peak + 1)
            moment = Moment(float(times[first, 0]), float(times[end - 1, 1]), source, table.texts[places.start + peak])
            found.append(Match(moment, float(log_odds + scores[peak] - top)))
            scores[first:end] = -np.inf
        return found

    @cached_property
    def _contents(self) -> list[str]:
        return list(dict.fromkeys(content for table in self.tables.values() for content in table.contents))

    @cached_property
    def _columns(self) -> dict[Source, np.ndarray]:
        column = {content: place for place, content in enumerate(self._contents)}
        return {source: np.array([column[it] for it in table.contents]) for source, table in self.tables.items()}

    @cached_property
    def _places(self) -> dict[Source, dict[str, slice]]:
        places: dict[Source, dict[str, slice]] = defaultdict(dict)
        for source, table in self.tables.items():
            for content, end, count in zip(
                table.contents, table.counts.cumsum().tolist(), table.counts.tolist(), strict=True
            ):
                places[source][content] = slice(end - count, end)
        return places


def _pooled(source: Source, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each video's log-odds."""
    firsts = counts.cumsum() - counts
    if source != "picture":
        return np.maximum.reduceat(scores, firsts)
    means = np.add.reduceat(np.exp(scores / _TEMPERATURE), firsts)
    peaks = np.maximum.reduceat(scores, firsts)
    pooled = np.minimum(peaks, _TEMPERATURE * np.log(means / np.minimum(counts, _POOLED_ROWS)))
    return retrieval.seen_log_odds(pooled)


def _apart(matches: Sequence[Match]) -> list[Match]:
    """Without any that overlaps a better one."""
    kept: list[Match] = []
    for match in matches:
        if not any(match.moment.overlaps(other.moment) for other in kept):
            kept.append(match)
    return kept
