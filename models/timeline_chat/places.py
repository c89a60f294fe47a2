"""The stretch of a video that a question is about."""

from itertools import pairwise

from pipeline.data.timeline import Moment, Timeline
from pipeline.models.questions.classifier import Intent

_AROUND_SECONDS = 2  # on each side of a named time
_PIECE_ROWS = 10  # a long scene is cut into these, so that it can be several parts of a summary
_EDGE_SHARE, _MAX_EDGE_SECONDS = 0.25, 20  # how much of a video its start, middle or end is


def named_span(intent: Intent, timeline: Timeline, last: Moment | None) -> Moment | None:
    """None if it is about no one place. A named time may lie outside the video."""
    whole, seconds = timeline.span, intent.seconds
    length = seconds[0] if seconds else min(_EDGE_SHARE * whole.seconds, _MAX_EDGE_SECONDS)
    match intent.place:
        case "start" if length:
            return Moment(whole.start_seconds, whole.start_seconds + length).within(whole)
        case "end" if length:
            return Moment(whole.end_seconds - length, whole.end_seconds).within(whole)
        case "middle" if not seconds:
            return Moment(whole.middle_seconds - length / 2, whole.middle_seconds + length / 2)
        case "first half":
            return Moment(whole.start_seconds, whole.middle_seconds)
        case "second half":
            return Moment(whole.middle_seconds, whole.end_seconds)
        case "since" if len(seconds) == 1:
            return Moment(seconds[0], max(seconds[0], whole.end_seconds))
        case "until" if len(seconds) == 1:
            return Moment(min(seconds[0], whole.start_seconds), seconds[0])
        case "same" if not seconds:
            return last
    # In "Does she say that it takes ten minutes?" the time is what is asked about, and no place.
    is_quoted = intent.source in ("speech", "text") or intent.form in ("occurs", "check", "duration", "when")
    if not seconds or (intent.place == "anywhere" and (is_quoted or intent.form == "length")):
        return None
    if max(seconds) > min(seconds):
        return Moment(min(seconds), max(seconds))
    return _within_its_scene(seconds[0], timeline) if intent.source == "picture" else _around(seconds[0])


def beside(moment: Moment, timeline: Timeline, is_after: bool) -> Moment | None:
    """What comes next or came before: up to the next cut, in steps that suit the video's length."""
    step = min(_EDGE_SHARE * timeline.duration_seconds, _MAX_EDGE_SECONDS)
    if is_after:
        rest, scenes = Moment(moment.end_seconds, moment.end_seconds + step), timeline.scenes
    else:
        rest, scenes = Moment(moment.start_seconds - step, moment.start_seconds), timeline.scenes[::-1]
    parts = [scene.within(rest) for scene in scenes if scene.overlaps(rest)]
    return next((part for part in parts if part.seconds >= min(_AROUND_SECONDS, step / 2)), None)


def scenes_around(moment: Moment, timeline: Timeline) -> Moment:
    scenes = [scene for scene in timeline.scenes if scene.overlaps(moment)] or [moment]
    return Moment(scenes[0].start_seconds, scenes[-1].end_seconds)


def summary_parts(timeline: Timeline, most: int) -> list[Moment]:
    """The whole timeline in at most so many parts. The neighbouring pieces that are most alike are joined first."""
    rows, scenes = timeline.pictures.rows, pairwise(timeline.scene_starts)
    starts = [*(row for first, end in scenes for row in range(first, end, _PIECE_ROWS)), len(rows)]
    sums = [rows[first:end].sum(axis=0) for first, end in pairwise(starts)]

    def loss(place: int) -> float:
        """Ward's criterion, for rows of length 1."""
        one, other = sums[place : place + 2]
        return float((one @ one) ** 0.5 + (other @ other) ** 0.5 - ((one + other) @ (one + other)) ** 0.5)

    losses = [loss(place) for place in range(len(sums) - 1)]
    while len(sums) > most:
        place = losses.index(min(losses))
        sums[place] = sums[place] + sums.pop(place + 1)
        del losses[place], starts[place + 1]
        for neighbour in {place - 1, place} & set(range(len(losses))):
            losses[neighbour] = loss(neighbour)
    return [timeline.rows_moment(first, end) for first, end in pairwise(starts)]


def _around(seconds: float) -> Moment:
    return Moment(seconds - _AROUND_SECONDS, seconds + _AROUND_SECONDS)


def _within_its_scene(seconds: float, timeline: Timeline) -> Moment:
    scenes = (scene for scene in timeline.scenes if scene.start_seconds <= seconds < scene.end_seconds)
    return _around(seconds).within(next(scenes, _around(seconds)))
