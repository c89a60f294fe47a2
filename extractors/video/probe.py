"""What a file's clip is, and when a player shows each frame of it."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.extractors.video.colour import hdr_tags, is_untagged_hd
from pipeline.extractors.video.damage import require_steady_clock, require_whole
from pipeline.extractors.video.ffprobe import (
    PADDING_SECONDS,
    MediaFile,
    MediaStream,
    VideoError,
    read_media,
    require_decoder,
)
from pipeline.extractors.video.stream_choice import choose_streams

MAX_PIXELS = 8192 * 8192
MAX_ASPECT_RATIO = 16
MAX_HOURS = 24
_MAX_DECORD_KEYFRAME_GAP = 400
_MAX_UNCODED_MPEG4_BYTES = 8  # such a packet only says that the last frame stays


@dataclass(frozen=True)
class Probe:
    path: Path
    video_stream: int
    video_codec: str
    audio_stream: int | None
    audio_codec: str
    channels: int
    width: int  # as displayed: upright, with square pixels
    height: int
    interlaced: bool
    hdr_tags: dict[str, str]  # empty unless it is HDR
    untagged_hd: bool
    origin_seconds: float  # the file's timestamp at which the clip's clock reads zero
    duration_seconds: float
    sound_seconds: float  # where the sound ends; 0 if there is none
    frame_seconds: np.ndarray  # when each source frame appears, ascending
    has_timestamps: bool  # AVI stores only the order of decoding
    decord_keyframes: np.ndarray | None  # None if decord would misread the file


def probe(path: Path) -> Probe:
    return clip_of(read_media(path))


def clip_of(media: MediaFile) -> Probe:
    require_whole(media)
    video, audio = choose_streams(media)
    width, height = _display_size(video)
    require_steady_clock(media, video, audio)
    start, end = _span_seconds(video, audio)
    if end - start > MAX_HOURS * 3600:
        raise VideoError(f"it lasts {(end - start) / 3600:.0f} hours, and the limit is {MAX_HOURS}. Split it")
    by_decord = suits_decord(media, video) and not may_have_invisible_frames(video)
    return Probe(
        path=media.path,
        video_stream=video.index,
        video_codec=video.codec,
        audio_stream=audio.index if audio else None,
        audio_codec=audio.codec if audio else "",
        channels=audio.header.get("channels", 0) if audio else 0,
        width=width,
        height=height,
        interlaced=_is_interlaced(video),
        hdr_tags=hdr_tags(video.header),
        untagged_hd=is_untagged_hd(video.header),
        origin_seconds=start,
        duration_seconds=round(end - start, 6),
        sound_seconds=round(max(0.0, audio.end_seconds - start), 6) if audio else 0.0,
        frame_seconds=np.sort(video.seconds) - start,
        has_timestamps=video.has_timestamps,
        decord_keyframes=np.array(video.keyframes) if by_decord else None,
    )


def _span_seconds(video: MediaStream, audio: MediaStream | None) -> tuple[float, float]:
    start = min(video.seconds)
    if audio and min(audio.seconds) < start - PADDING_SECONDS:
        start = min(audio.seconds)
    end = video.end_seconds if video.end_seconds > max(video.seconds) else video.usual_end_seconds
    # A player holds the last frame while the sound goes on, or for as long as an MP4 says.
    held = max(video.stated_end_seconds, audio.end_seconds if audio else end)
    return start, held if held > end + PADDING_SECONDS else end


def _is_interlaced(video: MediaStream) -> bool:
    return video.header.get("field_order") in ("tt", "bb", "tb", "bt")


def _display_matrix(video: MediaStream) -> dict[str, Any] | None:
    return next((side for side in video.header.get("side_data_list", []) if "rotation" in side), None)


def _display_size(video: MediaStream) -> tuple[int, int]:
    width, height = video.header.get("width", 0), video.header.get("height", 0)
    if not width or not height:
        require_decoder(video.codec, "picture")
        raise VideoError("it is damaged: its picture has no size")
    if width * height > MAX_PIXELS:
        raise VideoError(f"its picture is {width} x {height}, and the limit is 8192 x 8192. Scale it down")
    across, _, down = video.header.get("sample_aspect_ratio", "0:1").partition(":")
    width = max(1, round(width * (Fraction(int(across), int(down) or 1) or 1)))
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise VideoError(f"its picture is {width} x {height}, and the limit is {MAX_ASPECT_RATIO} to 1. Crop it")
    matrix = _display_matrix(video)
    return (height, width) if matrix and round(matrix["rotation"]) % 180 == 90 else (width, height)


def may_have_invisible_frames(video: MediaStream) -> bool:
    """Packets that give no frame, which only decoding reveals. After each, decord would be one more frame early."""
    is_uncoded = video.codec == "mpeg4" and video.smallest_packet_bytes <= _MAX_UNCODED_MPEG4_BYTES
    return is_uncoded or video.codec in ("vp8", "vp9")


def suits_decord(media: MediaFile, video: MediaStream) -> bool:
    """Decord numbers packets, not shown frames, and is read from keyframe to keyframe."""
    ranks = np.argsort(np.argsort(video.seconds, kind="stable"))
    return bool(
        media.container in ("mov", "matroska", "avi")
        and not (_is_interlaced(video) or hdr_tags(video.header))
        and video.has_timestamps
        and not video.hidden
        and video.seconds[0] < MAX_HOURS * 3600  # it crashes on a recorder's wall-clock times
        and not _display_matrix(video)  # it knows turns, but not mirrors
        and sum(stream.get("codec_type") == "video" for stream in media.header["streams"]) == 1
        and (ranks[video.keyframes] == video.keyframes).all()  # no frame refers back past a keyframe
        and np.diff([*video.keyframes, len(ranks)]).max() <= _MAX_DECORD_KEYFRAME_GAP
    )
