"""Single frames at any time and size, without decoding the rest of the video."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import ffmpeg
import numpy as np

from pipeline.data.features import Pictures
from pipeline.data.ffmpeg_tools import frame_timing_option
from pipeline.extractors.video.ffprobe import INPUT_OPTIONS, VideoError, read_media
from pipeline.extractors.video.pipes import piped, scaled_picture
from pipeline.extractors.video.probe import clip_of
from pipeline.extractors.video.stream_choice import choose_streams
from pipeline.extractors.video.windows import TIMESTAMP_SLACK_SECONDS
from pipeline.extractors.worker_process import usable_cores

_INDEXED_CONTAINERS = ("mov", "matroska", "avi")  # in others, a seek may land after the keyframe that is needed
_SEEK_MARGIN_SECONDS = 1
_MAX_TRIED_FRAMES = 8


class Stills:
    """ffmpeg reads them, because decord must not be loaded in a process that may use CUDA."""

    def __init__(self, path: Path) -> None:
        media = read_media(path)
        self.clip, (video, _) = clip_of(media), choose_streams(media)
        self._keyframe_seconds = np.sort(np.asarray(video.seconds)[video.keyframes])
        self._is_indexed = media.container in _INDEXED_CONTAINERS

    def at(self, seconds: float, short_side: int) -> np.ndarray:
        """uint8 RGB [H, W, 3]: what a player shows then. It is never enlarged."""
        shown = np.searchsorted(self.clip.frame_seconds, seconds + TIMESTAMP_SLACK_SECONDS, side="right") - 1
        scale = min(1, short_side / min(self.clip.width, self.clip.height))
        width, height = (2 * max(1, round(side * scale / 2)) for side in (self.clip.width, self.clip.height))
        for index in range(shown, shown - _MAX_TRIED_FRAMES, -1):  # the last few packets may give no frame
            if frame := self._read(self.clip.origin_seconds + self.clip.frame_seconds[max(0, index)], width, height):
                return np.frombuffer(frame, np.uint8).reshape(height, width, 3)
        raise VideoError(f"it is damaged: its picture cannot be decoded at {seconds:.1f} s")

    def pictures(self, seconds: Sequence[float], short_side: int) -> Pictures:
        with ThreadPoolExecutor(usable_cores()) as threads:
            return Pictures(np.stack(list(threads.map(lambda at: self.at(at, short_side), seconds))), np.array(seconds))

    def _read(self, timestamp: float, width: int, height: int) -> bytes | None:
        earlier = self._keyframe_seconds[self._keyframe_seconds <= timestamp]
        seek = {}
        if len(earlier) > 1:
            start = timestamp if self._is_indexed else earlier[-1] - _SEEK_MARGIN_SECONDS
            seek = {"ss": f"{max(0, start):.6f}", "seek_timestamp": 1, "noaccurate_seek": None}
        stream = ffmpeg.input(f"file:{self.clip.path}", **INPUT_OPTIONS, **seek)[str(self.clip.video_stream)]
        stream = stream.filter("select", f"gte(t,{timestamp - TIMESTAMP_SLACK_SECONDS:.6f})")
        options = {"format": "rawvideo", "pix_fmt": "rgb24", "vframes": 1, frame_timing_option(): "passthrough"}
        output = scaled_picture(stream, self.clip, width, height).output("pipe:", **options)
        with closing(piped([output], width * height * 3, "picture", self.clip.video_codec)) as frames:
            return next(frames, None)
