"""Answers about sounds. They come from the sound events alone, so that no sound is guessed from the picture."""

from collections import defaultdict

from pipeline.data.timeline import Event, Timeline
from pipeline.models.conversation import Reply
from pipeline.models.timeline_chat.wording import joined_up, listing, spans

_NAMED_SOUNDS, _NAMED_IN_LONG_VIDEO, _LONG_SECONDS = 3, 6, 60
SURE = 0.55  # an event's score


def cannot_hear(timeline: Timeline) -> Reply | None:
    """The reason why no question about sounds can be answered, if there is one."""
    if not timeline.has_sound:
        return Reply("The video has no sound.")
    if timeline.sounds is None:
        speech = joined_up(timeline.speech, gap_seconds=5)
        said = f"Someone speaks {spans(speech)}." if speech else "Nobody speaks."
        return Reply(f"I cannot hear sounds other than speech. {said}", speech)
    return None


def what_is_heard(timeline: Timeline) -> Reply:
    """The surest and longest sounds first."""
    by_name: dict[str, list[Event]] = defaultdict(list)
    for event in timeline.sounds or ():
        by_name[event.text].append(event)
    if not by_name:
        return Reply("I hear no sound that I can name.")
    weights = {name: sum(it.score**2 * it.seconds**0.5 for it in events) for name, events in by_name.items()}
    most = _NAMED_IN_LONG_VIDEO if timeline.duration_seconds > _LONG_SECONDS else _NAMED_SOUNDS
    names = sorted(weights, key=lambda name: -weights[name])[:most]
    clearest = [max(by_name[name], key=lambda event: event.score * event.seconds) for name in names]
    sure, doubtful = (
        [f"{event.text} at {event.describe()}" for event in clearest if (event.score >= SURE) == is_sure]
        for is_sure in (True, False)
    )
    sentences = [f"I hear {listing(sure)}."] if sure else []
    if doubtful:
        sentences.append(f"{'There may also be' if sure else 'I am not sure, but it may be'} {listing(doubtful)}.")
    return Reply(" ".join(sentences), clearest)
