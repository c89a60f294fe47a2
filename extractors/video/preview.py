"""A copy of a clip that browsers can play."""

import re
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import ffmpeg

from pipeline.data.errors import UserError
from pipeline.data.ffmpeg_tools import FULLER_BUILD, can_encode, frame_timing_option
from pipeline.extractors.video.ffprobe import MediaFile, read_media, require_decoder
from pipeline.extractors.video.pipes import piped, scaled_picture, source
from pipeline.extractors.video.probe import Probe, VideoError, clip_of

_MAX_SHORT_SIDE = 480
# A long video is copied where that will do. A short one is soon encoded, which also shows any damage at once.
_MIN_COPIED_SECONDS, _MAX_COPIED_SHORT_SIDE = 60, 1080
_WRITTEN_FRAMES = re.compile(rb"frame=(\d+)\n")  # the times in ffmpeg's report are wrong under -copyts
_END_OF_REPORT = re.compile(rb"progress=\w+\n")  # which comes also from an ffmpeg that counts no copied frames
_VP9 = {"vcodec": "libvpx-vp9", "deadline": "realtime", "cpu-used": "8", "crf": "32", "b:v": "0"}
# What browsers play in an MP4, best first. Left to itself, an ffmpeg without libx264 writes MPEG-4, which none plays.
_ENCODINGS = [
    {"vcodec": "libx264", "acodec": "aac", "preset": "ultrafast"},
    _VP9 | {"acodec": "libopus"},
    {"vcodec": "libopenh264", "acodec": "aac", "b:v": "2M"},
    _VP9 | {"acodec": "aac"},
]


def write_preview(video: Path, preview: Path, on_progress: Callable[[float], None] = lambda _: None) -> float:
    """Writes an MP4, and returns the clip's length in seconds. `on_progress` is given the share that is done."""
    media = read_media(video)
    clip = clip_of(media)
    is_copied = clip.duration_seconds > _MIN_COPIED_SECONDS and _plays_as_it_is(media, clip)
    streams, options = _copied(clip) if is_copied else _encoded(clip)
    options |= {"format": "mp4", "map_metadata": -1, "map_chapters": -1}
    output = ffmpeg.output(*streams, f"file:{preview}", **options).global_args("-progress", "pipe:1")
    try:
        with closing(piped([output], 1, "picture", clip.video_codec)) as report:
            line, share = b"", 0.0
            for byte in report:
                line = byte if line.endswith(b"\n") else line + byte
                if written := _WRITTEN_FRAMES.fullmatch(line):
                    share = min(1, int(written[1]) / len(clip.frame_seconds))
                elif _END_OF_REPORT.fullmatch(line):
                    on_progress(share)
    except VideoError:
        if clip.audio_stream is not None:
            require_decoder(clip.audio_codec, "sound")
        raise
    return clip.duration_seconds


def _plays_as_it_is(media: MediaFile, clip: Probe) -> bool:
    """Plain H.264 in an MP4 whose clock is the clip's own."""
    picture = next(stream for stream in media.streams if stream.index == clip.video_stream)
    return (
        media.container == "mov"
        and (picture.codec, picture.header.get("pix_fmt")) == ("h264", "yuv420p")
        and (clip.audio_stream is None or (clip.audio_codec == "aac" and clip.channels <= 2))
        and min(clip.width, clip.height) <= _MAX_COPIED_SHORT_SIDE
        and not (clip.origin_seconds or picture.hidden or clip.interlaced or clip.hdr_tags)
    )


def _copied(clip: Probe) -> tuple[list[Any], dict[str, Any]]:
    file = source(clip)
    return [file[str(index)] for index in (clip.video_stream, clip.audio_stream) if index is not None], {"c": "copy"}


def _encoded(clip: Probe) -> tuple[list[Any], dict[str, Any]]:
    scale = min(1, _MAX_SHORT_SIDE / min(clip.width, clip.height))
    width, height = (2 * max(1, round(side * scale / 2)) for side in (clip.width, clip.height))
    file, clock = source(clip), f"PTS-({clip.origin_seconds})/TB"
    picture = scaled_picture(file[str(clip.video_stream)].filter("setpts", clock), clip, width, height)
    # By way of RGB to one tagged matrix, because a browser would guess an untagged one from the smaller size.
    picture = picture.filter("format", "gbrp").filter("scale", out_color_matrix="bt709", out_range="tv")
    streams = [picture.filter("format", "yuv420p").filter("setsar", 1)]
    if clip.audio_stream is not None:
        streams.append(file[str(clip.audio_stream)].filter("asetpts", clock))
    return streams, {"colorspace": "bt709", frame_timing_option(): "vfr", "ac": 2, **_encoding()}


@cache
def _encoding() -> dict[str, str]:
    for encoding in _ENCODINGS:
        if can_encode(encoding["vcodec"], encoding["acodec"]):
            return encoding
    raise UserError(f"This ffmpeg writes no video that browsers play: it lacks libx264 and libvpx.\n{FULLER_BUILD}.")
