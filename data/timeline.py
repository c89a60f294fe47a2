"""A video's tracks on one clock: what chat answers from, and what the page draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self, TypeVar

import numpy as np

from pipeline.data.errors import UserError
from pipeline.data.features import Features

Source = Literal["picture", "speech", "sound", "text", "caption"]  # "text" is on screen
_SAME_SCENE = 0.82  # the cosine between SigLIP2 rows, above which two pictures show one scene
_SCENE_CONTEXT_ROWS = 3  # on each side of a cut, so that a glance elsewhere does not end a scene


@dataclass(frozen=True)
class Moment:
    start_seconds: float
    end_seconds: float
    source: Source = "picture"
    text: str = ""

    @property
    def middle_seconds(self) -> float:
        return (self.start_seconds + self.end_seconds) / 2

    @property
    def seconds(self) -> float:
        return self.end_seconds - self.start_seconds

    def overlaps(self, other: "Moment") -> bool:
        return self.start_seconds < other.end_seconds and other.start_seconds < self.end_seconds

    def within(self, other: "Moment") -> Self:
        start, end = max(self.start_seconds, other.start_seconds), min(self.end_seconds, other.end_seconds)
        return replace(self, start_seconds=start, end_seconds=end)

    def describe(self) -> str:
        start, end = clock(self.start_seconds), clock(self.end_seconds)
        return start if start == end else f"{start}-{end}"

    def cite(self) -> str:
        return f"{self.describe()} {self.source}"


@dataclass(frozen=True)
class Event(Moment):
    """A sound, by its name, or a line of text on screen."""

    score: float = 1.0  # the highest probability while it lasts
    is_named: bool = True  # false where another event says the same better, as "dog" does for "animal"


_Moment = TypeVar("_Moment", bound=Moment)


@dataclass(frozen=True)
class Timeline:
    pictures: Features  # SigLIP2 rows, of length 1
    speech: Sequence[Moment] = ()
    sound_events: Sequence[Event] | None = None  # None if nothing has listened for them
    screen_text: Sequence[Event] = ()
    captions: Sequence[Moment] = ()
    has_sound: bool = True  # whether the file has a sound track
    part: Moment | None = None  # what has been kept of the video, if not all

    @property
    def span(self) -> Moment:
        return self.part or span_of(self.pictures)

    @property
    def duration_seconds(self) -> float:
        return self.span.seconds

    @property
    def sounds(self) -> list[Event] | None:
        return None if self.sound_events is None else [event for event in self.sound_events if event.is_named]

    @cached_property
    def scene_starts(self) -> list[int]:
        """Each scene's first row, and then the number of rows."""
        rows, reach = self.pictures.rows, _SCENE_CONTEXT_ROWS
        cuts = [
            row
            for row in range(1, len(rows))
            if (rows[max(0, row - reach) : row] @ rows[row : row + reach].T).max() < _SAME_SCENE
        ]
        return [0, *cuts, len(rows)]

    @cached_property
    def scenes(self) -> list[Moment]:
        return [self.rows_moment(first, end) for first, end in pairwise(self.scene_starts)]

    def rows_moment(self, first: int, end: int) -> Moment:
        times = self.pictures.times_seconds
        return Moment(float(times[first, 0]), float(times[end - 1, 1])).within(self.span)

    def during(self, span: Moment) -> "Timeline":
        """Only what lies in a span, which must overlap this one. Times stay those of the whole video."""
        span = Moment(span.start_seconds, span.end_seconds).within(self.span)

        def kept(moments: Sequence[_Moment]) -> list[_Moment]:
            return [moment.within(span) for moment in moments if moment.overlaps(span)]

        return replace(
            self,
            pictures=rows_during(self.pictures, span),
            speech=kept(self.speech),
            sound_events=None if self.sound_events is None else kept(self.sound_events),
            screen_text=kept(self.screen_text),
            captions=kept(self.captions),
            part=span,
        )


def span_of(features: Features) -> Moment:
    return Moment(float(features.times_seconds[0, 0]), float(features.times_seconds[-1, 1]))


def rows_during(features: Features, span: Moment) -> Features:
    """The rows that overlap a span; or the nearest one, as windows may leave gaps."""
    starts, ends = features.times_seconds.T
    overlap = np.minimum(ends, span.end_seconds) - np.maximum(starts, span.start_seconds)
    chosen = np.flatnonzero(overlap > 0) if overlap.max() > 0 else [int(overlap.argmax())]
    return Features(features.rows[chosen], features.times_seconds[chosen])


def clock(seconds: float) -> str:
    """As a player shows a time: 2:28, or 1:02:28."""
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def chosen_part(start: float | str | None, end: float | str | None, duration_seconds: float) -> Moment | None:
    """For `--start` and `--end`; None if neither is given."""
    if start is None and end is None:
        return None
    first, last = seconds_of(start or 0), duration_seconds if end is None else seconds_of(end)
    if first >= duration_seconds:
        raise UserError(f"--start {start} is not in the video, which ends at {clock(duration_seconds)}.")
    if last <= first:
        raise UserError(f"--end {end} is not after the start.")
    return Moment(first, min(last, duration_seconds))


def seconds_of(time: float | str) -> float:
    """`148`, `2:28` or `0:02:28.5`"""
    try:
        parts = [float(part) for part in str(time).split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or not all(0 <= part < np.inf for part in parts) or max(parts[1:], default=0) >= 60:
        raise UserError(f"{time} is not a time. Give seconds, or minutes and seconds as in 2:28.")
    return float(np.polyval(parts, 60))
