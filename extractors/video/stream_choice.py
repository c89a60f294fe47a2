"""Which of a file's pictures and sounds make the clip."""

import subprocess
from typing import Any

import ffmpeg
import numpy as np

from pipeline.extractors.video.ffprobe import INPUT_OPTIONS, MediaFile, MediaStream, VideoError, require_decoder

_SILENCE = "-80dB"


def choose_streams(media: MediaFile) -> tuple[MediaStream, MediaStream | None]:
    """The picture and the sound that belong together, have content and can be decoded."""
    pictures = [stream for stream in media.streams if stream.is_video]
    sounds = [stream for stream in media.streams if not stream.is_video]
    if not pictures:
        raise VideoError("it has no picture, only sound" if sounds else "it is not a video: it has no picture")
    video = _best(media, pictures)
    if video is None:
        require_decoder(pictures[0].codec, "picture")
        raise VideoError("it is damaged: it has no frame that can be shown")
    # A broadcast recording can hold several channels, each a program with its own sound.
    ours = _programs(media, video)
    return video, _best(media, [s for s in sounds if not ours or not (its := _programs(media, s)) or its & ours])


def _best(media: MediaFile, streams: list[MediaStream]) -> MediaStream | None:
    spans = {stream.index: np.ptp(stream.seconds) for stream in streams if stream.seconds}
    # This leaves out a cover picture. A sound with few packets is taken only if the others are silent.
    whole = [stream for stream in streams if stream.seconds and spans[stream.index] >= max(spans.values()) / 2]
    whole.sort(key=lambda stream: _preference(stream.header["disposition"]), reverse=True)
    brief_sounds = [stream for stream in streams if stream.seconds and not stream.is_video and stream not in whole]
    if len(candidates := whole + brief_sounds) < 2:
        return whole[0] if whole else None
    return next((stream for stream in candidates if _has_content(media, stream)), whole[0])


def _preference(disposition: dict[str, Any]) -> tuple[bool, bool]:
    is_extra = any(disposition.get(kind) for kind in ("comment", "visual_impaired", "hearing_impaired"))
    return bool(disposition["default"]), not is_extra


def _programs(media: MediaFile, stream: MediaStream) -> set[int]:
    return {
        program["program_id"]
        for program in media.header.get("programs", [])
        if any(member["index"] == stream.index for member in program["streams"])
    }


def _has_content(media: MediaFile, stream: MediaStream) -> bool:
    """Whether ffmpeg gets a frame out of it, or some sound that is not silence."""
    source = ffmpeg.input(f"file:{media.path}", **INPUT_OPTIONS)[str(stream.index)]
    if stream.is_video:
        trial = source.filter("scale", 2, 2).output("pipe:", format="rawvideo", vframes=1)
    else:
        audible = source.filter("silenceremove", start_periods=1, start_threshold=_SILENCE)
        trial = audible.output("pipe:", format="s16le", aframes=1)
    return bool(subprocess.run(trial.compile(["ffmpeg", "-nostdin", "-v", "quiet"]), capture_output=True).stdout)
