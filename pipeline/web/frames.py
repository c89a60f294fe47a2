"""Small pictures of a video, for the timeline, the answers and the search results."""

from functools import lru_cache
from pathlib import Path

import cv2

from pipeline.extractors.video.stills import Stills

_SHORT_SIDE = 180


def frame_jpeg(video: Path, seconds: float) -> bytes:
    frame = _stills(video, video.stat().st_mtime_ns).at(seconds, _SHORT_SIDE)
    return cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


@lru_cache(maxsize=64)
def _stills(video: Path, _modified_at: int) -> Stills:
    return Stills(video)
