"""The videos for which decoder version 1 gave other rows than a player's view of them gives."""

from pathlib import Path
from typing import Any

import ffmpeg

from pipeline.data.features import FeatureSet
from pipeline.extractors.video.colour import is_untagged_hd
from pipeline.extractors.video.ffprobe import (
    INPUT_OPTIONS,
    PADDING_SECONDS,
    MediaStream,
    read_header,
    read_media,
    streams_of,
)
from pipeline.extractors.video.probe import clip_of, may_have_invisible_frames, suits_decord
from pipeline.extractors.video.sound import is_ever_out_of_phase
from pipeline.extractors.video.windows import row_times

OTHER_COLOURS = "untagged HD, read as BT.601"


def misreading(path: Path, feature_set: FeatureSet, stored_seconds: float | None) -> str | None:
    """What is wrong with a video's rows in a set of version 1. They end at `stored_seconds`, if there are any yet."""
    assert feature_set.windowing
    sees, hears = bool(feature_set.streams.keys() - {"audio"}), "audio" in feature_set.streams
    if stored_seconds is None:  # rows that are made now differ only in their colours
        return OTHER_COLOURS if sees and any(map(is_untagged_hd, streams_of(read_header(path), "video"))) else None
    media = read_media(path)
    clip = clip_of(media)
    streams = {stream.index: stream for stream in media.streams}
    video = streams[clip.video_stream]
    former_sound = streams[index] if (index := _default_stream(media.header, "audio")) is not None else None
    if _default_stream(media.header, "video") != clip.video_stream:
        return "the wrong picture track"
    if hears and (former_sound.index if former_sound and former_sound.seconds else None) != clip.audio_stream:
        return "the wrong sound track"
    if abs(row_times(clip.duration_seconds, feature_set.windowing)[-1, 1] - stored_seconds) > PADDING_SECONDS:
        return "the wrong length"
    if sees and suits_decord(media, video) and may_have_invisible_frames(video) and _has_invisible_frames(path, video):
        return "a picture that runs ahead"
    if hears and is_ever_out_of_phase(clip):
        return "stereo that cancels out"
    return OTHER_COLOURS if sees and clip.untagged_hd else None


def _default_stream(header: dict[str, Any], kind: str) -> int | None:
    """Version 1 took the default stream, else the first, whatever it held."""
    chosen = max(streams_of(header, kind), key=lambda stream: stream["disposition"]["default"], default=None)
    return chosen["index"] if chosen else None


def _has_invisible_frames(path: Path, video: MediaStream) -> bool:
    counted = ffmpeg.probe(f"file:{path}", v="error", select_streams=video.index, count_frames=None, **INPUT_OPTIONS)
    return int(counted["streams"][0].get("nb_read_frames", 0)) != len(video.seconds)
