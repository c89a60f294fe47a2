"""Which moments a text is about. Every match has log-odds, so that picture, speech and sound can be compared."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Protocol

import numpy as np

from pipeline.data.timeline import Moment, Timeline
from pipeline.models import everyday

if TYPE_CHECKING:
    from pipeline.models.reading import Reader
    from pipeline.models.sentences import SentenceEncoder

SCALE = 100  # about SigLIP2's own, from cosines to logits
_BASELINE_SHARE = 0.75
SEEN_WEIGHTS = (
    0.64,
    -0.57,
    7.46,
)  # from the signs of a sighting, and 1, to log-odds; `benchmarks.timeline.calibration`
_USUAL_BASELINE = 11.7
_SPAN_DROP = 4  # an event lasts while its score is within this of its peak
_CUT_COST = 1.5  # so that it goes on into another scene only if that fits nearly as well
_OCCURRENCES, _AS_GOOD = 4, 0.75  # how many are found, and how near the best one's score each must come
_MAX_PAUSE_SECONDS = 5
# A phrase is found best in short passages, and the answer to a question in longer ones.
PASSAGE_WORDS, READING_WORDS = 25, 50
# The cosine at which a text and a passage, or the name of a sound, are as likely as not to be about the same.
_PASSAGE_COSINE, _SOUND_COSINE, _COSINE_SLOPE = 0.38, 0.55, 15
_SOUND_MARGIN = 0.15
_LITERAL_LOG_ODDS = 3.0  # of a passage that has the very words


class Encoders(Protocol):
    """Each loads when it is first used."""

    def picture_vector(self, text: str) -> np.ndarray:
        """[D], in the space of the picture rows."""

    @property
    def sentences(self) -> "SentenceEncoder": ...

    @property
    def reader(self) -> "Reader": ...


@dataclass(frozen=True)
class Match:
    moment: Moment
    log_odds: float

    @property
    def probability(self) -> float:
        return float(np.exp(-np.logaddexp(0, -self.log_odds)))


@dataclass(frozen=True)
class Sighting(Match):
    signs: tuple[float, float]  # its score, and its rows' baseline
    frame_seconds: list[float]  # the best first
    others: list[Moment]  # that fit about as well


def baselines(rows: np.ndarray) -> np.ndarray:
    """[T]: what to take from each row's scores. A row that fits something else well, or everything, proves less."""
    return _BASELINE_SHARE * np.logaddexp.reduce(SCALE * rows @ everyday.vectors().T, axis=1)


def seen_log_odds(scores: np.ndarray) -> np.ndarray:
    """From scores alone, in their order."""
    return SEEN_WEIGHTS[0] * scores + SEEN_WEIGHTS[1] * _USUAL_BASELINE + SEEN_WEIGHTS[2]


def span_around(scores: np.ndarray, peak: int) -> tuple[int, int]:
    """The first row of the event that has its peak here, and the one after its last."""
    outside = np.flatnonzero(scores < scores[peak] - _SPAN_DROP)
    return outside[outside < peak].max(initial=-1) + 1, outside[outside > peak].min(initial=len(scores))


def sound_class(name: str) -> str:
    """`dog (bark)` -> `dog`. The bark is an event of its own too."""
    return name.partition(" (")[0]


def heard_log_odds(vector: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """From a text's cosines with the names of sounds. "A cat" is near "dog", but far nearer another class."""
    return _COSINE_SLOPE * (cosines - max(_SOUND_COSINE, (everyday.sound_vectors() @ vector).max() - _SOUND_MARGIN))


def passage_log_odds(text: str, passages: Sequence[str], cosines: np.ndarray) -> np.ndarray:
    """A sentence encoder makes little of a name or a number, so the very words count too."""
    log_odds = _COSINE_SLOPE * (cosines.astype(np.float32) - _PASSAGE_COSINE)
    if words := re.findall(r"\w+", text.casefold()):
        longest, literal = max(words, key=len), re.compile(r"\b" + r"\W+".join(words) + r"\b")
        has_them = [at for at, it in enumerate(map(str.casefold, passages)) if longest in it and literal.search(it)]
        log_odds[has_them] = np.maximum(log_odds[has_them], _LITERAL_LOG_ODDS + cosines[has_them])
    return log_odds


def passages_of(lines: Sequence[Moment], words: int = PASSAGE_WORDS) -> list[Moment]:
    """A few lines each, as one alone often lacks what it speaks of. Neighbours overlap by half."""
    passages, first = [], 0
    while first < len(lines):
        passage, end = lines[first], first + 1
        while end < len(lines) and len(passage.text.split()) < words:
            if lines[end].start_seconds - passage.end_seconds > _MAX_PAUSE_SECONDS:
                break
            passage = replace(passage, end_seconds=lines[end].end_seconds, text=f"{passage.text} {lines[end].text}")
            end += 1
        passages.append(passage)
        first += max(1, (end - first) // 2)
    return passages


@dataclass(frozen=True)
class TimelineIndex:
    """Finds things in one video. Each search takes the span to which it keeps."""

    timeline: Timeline
    encoders: Encoders

    def prepare(self) -> None:
        """Does now the work that grows with the video's length, so that no answer waits for it."""
        _ = self._baselines, self._speech, self._screen, self._sounds, self.timeline.scenes

    def seen(self, text: str, span: Moment) -> Sighting:
        """The stretch that fits best."""
        timeline, (starts, ends) = self.timeline, self.timeline.pictures.times_seconds.T
        scores = SCALE * timeline.pictures.rows @ self.encoders.picture_vector(text) - self._baselines
        scores = np.where((starts < span.end_seconds) & (ends > span.start_seconds), scores, -np.inf)
        smoothed = np.concatenate([_smoothed(scores[first:end]) for first, end in pairwise(timeline.scene_starts)])
        scenes = np.searchsorted(timeline.scene_starts, np.arange(len(scores)), side="right")
        top, stretches = float(smoothed.max()), list[tuple[int, int]]()
        while len(stretches) < _OCCURRENCES and smoothed[peak := int(smoothed.argmax())] >= top - _AS_GOOD:
            stretches.append(span_around(smoothed - _CUT_COST * (scenes != scenes[peak]), peak))
            smoothed[slice(*stretches[-1])] = -np.inf
        (first, end), moments = stretches[0], [timeline.rows_moment(*rows).within(span) for rows in stretches]
        frames = [timeline.rows_moment(row, row + 1).within(span) for row in first + np.argsort(-scores[first:end])]
        signs = top, float(self._baselines[first:end].mean())
        log_odds = float(np.dot(SEEN_WEIGHTS, [*signs, 1]))
        return Sighting(moments[0], log_odds, signs, [frame.middle_seconds for frame in frames], moments[1:])

    def said(self, text: str, span: Moment, words: int = PASSAGE_WORDS) -> list[Match]:
        """Passages, the best first."""
        return self._ranked(text, span, *self._speech[words])

    def written(self, text: str, span: Moment) -> list[Match]:
        """Lines on screen, the best first."""
        return self._ranked(text, span, *self._screen)

    def best_line(self, text: str, lines: Sequence[Moment]) -> Match:
        return self._ranked(text, self.timeline.span, lines, self._vectors(lines))[0]

    def heard(self, text: str, span: Moment) -> list[Match]:
        """The events whose names fit the text about as well as the best one's does, in order."""
        if not (events := [event for event in self.timeline.sound_events or () if event.overlaps(span)]):
            return []
        [vector] = self.encoders.sentences.vectors([text])
        fits = heard_log_odds(vector, np.array([self._sounds[event.text] @ vector for event in events]))
        least = max(0, fits.max() - 1)
        return [Match(event.within(span), float(fit)) for event, fit in zip(events, fits, strict=True) if fit > least]

    def _ranked(self, text: str, span: Moment, passages: Sequence[Moment], vectors: np.ndarray) -> list[Match]:
        if not passages:
            return []
        cosines = vectors @ self.encoders.sentences.vectors([text])[0]
        log_odds = passage_log_odds(text, [passage.text for passage in passages], cosines)
        return [Match(passages[at], float(log_odds[at])) for at in np.argsort(-log_odds) if passages[at].overlaps(span)]

    def _vectors(self, moments: Sequence[Moment]) -> np.ndarray:
        return self.encoders.sentences.vectors([moment.text for moment in moments])

    @cached_property
    def _baselines(self) -> np.ndarray:
        return baselines(self.timeline.pictures.rows)

    @cached_property
    def _speech(self) -> dict[int, tuple[list[Moment], np.ndarray]]:
        passages = {words: passages_of(self.timeline.speech, words) for words in (PASSAGE_WORDS, READING_WORDS)}
        return {words: (its, self._vectors(its)) for words, its in passages.items()}

    @cached_property
    def _screen(self) -> tuple[Sequence[Moment], np.ndarray]:
        return self.timeline.screen_text, self._vectors(self.timeline.screen_text)

    @cached_property
    def _sounds(self) -> dict[str, np.ndarray]:
        names = sorted({event.text for event in self.timeline.sound_events or ()})
        return dict(zip(names, self.encoders.sentences.vectors(list(map(sound_class, names))), strict=True))


def _smoothed(scores: np.ndarray) -> np.ndarray:
    """Each with its two neighbours in one scene. A lone frame that fits is more often chance than a glimpse."""
    is_known = np.isfinite(scores)
    sums, counts = (np.convolve(part, np.ones(3))[1:-1] for part in (np.where(is_known, scores, 0), is_known))
    return np.where(is_known, sums / counts.clip(1) - (3 - counts) / 2, -np.inf)
