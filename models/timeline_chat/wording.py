"""The wording of times and lists in an answer."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.data.timeline import Event, Moment, Timeline, clock

_LISTED_SPANS = 4


def amount(seconds: float) -> str:
    """`21 seconds`, `1 hour and 2 minutes`"""
    minutes, second = divmod(max(1, round(seconds)), 60)
    counts = zip((*divmod(minutes, 60), second), ("hour", "minute", "second"), strict=True)
    return listing([f"{count} {unit}{'s' * (count != 1)}" for count, unit in counts if count])


def listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def spans(moments: Sequence[Moment]) -> str:
    """`from 0:04 to 0:09 and at 1:12`"""
    pairs = [(clock(moment.start_seconds), clock(moment.end_seconds)) for moment in moments[:_LISTED_SPANS]]
    more = [f"{len(moments) - _LISTED_SPANS} more times"] * (len(moments) > _LISTED_SPANS + 1)
    more = more or ["once more"] * (len(moments) > _LISTED_SPANS)
    return listing([*(f"at {start}" if start == end else f"from {start} to {end}" for start, end in pairs), *more])


def sureness(moment: Moment) -> float:
    return moment.score if isinstance(moment, Event) else 1.0


def joined_up(moments: Sequence[Moment], gap_seconds: float = 1) -> list[Moment]:
    """In order, with those that touch as one."""
    joined: list[Moment] = []
    for moment in sorted(moments, key=lambda moment: moment.start_seconds):
        if joined and moment.start_seconds - joined[-1].end_seconds <= gap_seconds:
            last = joined.pop()
            end = max(last.end_seconds, moment.end_seconds)
            moment = replace(max(last, moment, key=sureness), start_seconds=last.start_seconds, end_seconds=end)
        joined.append(moment)
    return joined


def quoted(line: Moment) -> str:
    speaker = "someone says" if line.source == "speech" else "the screen reads"
    return f'At {clock(line.start_seconds)} {speaker}: "{line.text}"'


def whole_name(timeline: Timeline) -> str:
    return "the chosen part" if timeline.part else "the video"
