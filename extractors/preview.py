"""A copy of a clip that every browser can play."""

from pathlib import Path

import ffmpeg

from data.ffmpeg_tools import frame_timing_option
from extractors.pipes import piped, source
from extractors.probe import probe

_MAX_SHORT_SIDE = 480


def write_preview(video: Path, preview: Path) -> None:
    clip = probe(video)
    scale = min(1, _MAX_SHORT_SIDE / min(clip.width, clip.height))
    size = (2 * max(1, round(side * scale / 2)) for side in (clip.width, clip.height))
    file, clock = source(clip), f"PTS-({clip.origin_seconds})/TB"
    streams = [file[str(clip.video_stream)].filter("setpts", clock).filter("scale", *size).filter("setsar", 1)]
    if clip.audio_stream is not None:
        streams.append(file[str(clip.audio_stream)].filter("asetpts", clock))
    options = {"pix_fmt": "yuv420p", "preset": "ultrafast", frame_timing_option(): "vfr", "ac": 2, "map_metadata": -1}
    list(piped([ffmpeg.output(*streams, f"file:{preview}", **options)], 1, "picture"))
