"""A copy of a clip that browsers can play."""

from functools import cache
from pathlib import Path

import ffmpeg

from pipeline.data.errors import UserError
from pipeline.data.ffmpeg_tools import FULLER_BUILD, can_encode, frame_timing_option
from pipeline.extractors.video.ffprobe import require_decoder
from pipeline.extractors.video.pipes import piped, scaled_picture, source
from pipeline.extractors.video.probe import VideoError, probe

_MAX_SHORT_SIDE = 480
_VP9 = {"vcodec": "libvpx-vp9", "deadline": "realtime", "cpu-used": "8", "crf": "32", "b:v": "0"}
# What browsers play in an MP4, best first. Left to itself, an ffmpeg without libx264 writes MPEG-4, which none plays.
_ENCODINGS = [
    {"vcodec": "libx264", "acodec": "aac", "preset": "ultrafast"},
    _VP9 | {"acodec": "libopus"},
    {"vcodec": "libopenh264", "acodec": "aac", "b:v": "2M"},
    _VP9 | {"acodec": "aac"},
]


def write_preview(video: Path, preview: Path) -> None:
    clip = probe(video)
    scale = min(1, _MAX_SHORT_SIDE / min(clip.width, clip.height))
    width, height = (2 * max(1, round(side * scale / 2)) for side in (clip.width, clip.height))
    file, clock = source(clip), f"PTS-({clip.origin_seconds})/TB"
    picture = scaled_picture(file[str(clip.video_stream)].filter("setpts", clock), clip, width, height)
    # By way of RGB to one tagged matrix, because a browser would guess an untagged one from the smaller size.
    picture = picture.filter("format", "gbrp").filter("scale", out_color_matrix="bt709", out_range="tv")
    streams = [picture.filter("format", "yuv420p").filter("setsar", 1)]
    if clip.audio_stream is not None:
        streams.append(file[str(clip.audio_stream)].filter("asetpts", clock))
    options = {"colorspace": "bt709", frame_timing_option(): "vfr", "ac": 2, "map_metadata": -1, **_encoding()}
    try:
        list(piped([ffmpeg.output(*streams, f"file:{preview}", **options)], 1, "picture", clip.video_codec))
    except VideoError:
        if clip.audio_stream is not None:
            require_decoder(clip.audio_codec, "sound")
        raise


@cache
def _encoding() -> dict[str, str]:
    for encoding in _ENCODINGS:
        if can_encode(encoding["vcodec"], encoding["acodec"]):
            return encoding
    raise UserError(f"This ffmpeg writes no video that browsers play: it lacks libx264 and libvpx.\n{FULLER_BUILD}.")
