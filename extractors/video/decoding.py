"""Frames from decord or ffmpeg, streamed on the clip's one clock."""

from collections.abc import Generator, Iterator
from contextlib import closing
from io import BytesIO
from itertools import chain, islice, repeat

import cv2
import decord
import ffmpeg
import numpy as np

from pipeline.data.ffmpeg_tools import frame_timing_option
from pipeline.extractors.video.pipes import LEAD_SECONDS, piped, scaled_picture, source
from pipeline.extractors.video.probe import Probe, VideoError
from pipeline.extractors.video.windows import TIMESTAMP_SLACK_SECONDS, frame_count, shown_frames

SHORT_SIDE = 256
# Bilinear resizing aliases past a factor of two, so the decoder's own scaler goes first on large pictures.
_MAX_DECODED_SHORT_SIDE = 2 * SHORT_SIDE
_BLOCK_FRAMES = 100
_MAX_COPIED_BYTES = 32 << 20  # of a file that is held in memory
_LOST_END_SECONDS = 0.25  # a recording that was stopped may end in a few frames that cannot be decoded


def read_frames(clip: Probe, fps: float, sharp: bool = False) -> Generator[np.ndarray, None, None]:
    """What a player shows at each tick of the clock: uint8 RGB [H, W, 3].

    The short side is 256; or, if `sharp`, the video's own up to 512.
    """
    count, done = frame_count(clip.duration_seconds, fps), 0
    if clip.decord_keyframes is not None:
        try:
            for frame in decord_frames(clip, clip.decord_keyframes, count, fps, sharp):
                yield frame
                done += 1
        except (RuntimeError, decord.DECORDError, VideoError):
            pass  # ffmpeg knows more codecs, and carries on from the same tick
    if done < count:
        with closing(ffmpeg_frames(clip, count, fps, sharp)) as frames:
            yield from islice(frames, done, None)


def decord_frames(
    clip: Probe, keyframes: np.ndarray, count: int, fps: float, sharp: bool = False
) -> Iterator[np.ndarray]:
    width, height = _decoded_size(clip)
    file = _tagged_bt709(clip) if clip.untagged_hd else str(clip.path)
    if file is None:
        return
    reader = decord.VideoReader(file, width=width, height=height, num_threads=1)
    if len(reader) != len(clip.frame_seconds):
        return
    repeats = np.bincount(shown_frames(clip.frame_seconds, count, fps), minlength=len(reader))
    first = 0
    for end in [*keyframes, len(reader)]:
        if end - first < _BLOCK_FRAMES and end < len(reader):
            continue
        reader.seek_accurate(first)
        block = []
        for index in range(first, end):
            frame = reader.next()
            if repeats[index]:
                block.append(repeat(frame.asnumpy() if sharp else resized(frame.asnumpy(), clip), repeats[index]))
        # Decord decodes ahead without limit while we are busy elsewhere. Only a seek stops that.
        reader.seek(0)
        yield from chain.from_iterable(block)
        first = int(end)


def _tagged_bt709(clip: Probe) -> BytesIO | None:
    """Decord cannot be told a colour matrix. Giving it a tagged copy is quicker than decoding with ffmpeg."""
    if clip.video_codec != "h264" or clip.path.stat().st_size > _MAX_COPIED_BYTES:
        return None
    options = {"vcodec": "copy", "bsf:v": "h264_metadata=matrix_coefficients=1", "movflags": "frag_keyframe"}
    copy = source(clip)[str(clip.video_stream)].output("pipe:", format="mp4", **options)
    return BytesIO(b"".join(piped([copy], _MAX_COPIED_BYTES, "picture", clip.video_codec)))


def ffmpeg_frames(clip: Probe, count: int, fps: float, sharp: bool = False) -> Generator[np.ndarray, None, None]:
    width, height = _decoded_size(clip)
    stream = source(clip)[str(clip.video_stream)]
    if clip.interlaced:
        stream = stream.filter("yadif", deint="interlaced")
    stream = stream.filter("settb", "AVTB").filter("setpts", f"PTS-({clip.origin_seconds - LEAD_SECONDS})/TB")
    raw = {"vcodec": "rawvideo", "pix_fmt": "rgb24", frame_timing_option(): "passthrough"}
    timed = scaled_picture(stream, clip, width, height).output("pipe:", format="nut", enc_time_base="1:90000", **raw)
    # A change of the picture's size restarts those filters, so the ones that keep time run in a second process.
    origin = f"{LEAD_SECONDS}/TB" if clip.has_timestamps else f"STARTPTS+{clip.frame_seconds[0]}/TB"
    gapless = (
        ffmpeg.input("pipe:", format="nut")
        .filter("settb", "AVTB")
        .filter("setpts", f"PTS-{origin}-{TIMESTAMP_SLACK_SECONDS}/TB")
        .filter("tpad", stop=1, stop_mode="clone")  # or `fps` may drop the last frame
        .filter("fps", fps=fps, start_time=0, round="up")
        .output("pipe:", format="rawvideo", vframes=count, **raw)
    )
    frame, done = None, 0
    for block in piped([timed, gapless], width * height * 3, "picture", clip.video_codec):
        frame = np.frombuffer(block, np.uint8).reshape(height, width, 3)
        frame = frame if sharp else resized(frame, clip)
        yield frame
        done += 1
    if frame is None or done / fps < clip.frame_seconds[-1] - max(_LOST_END_SECONDS, 1 / fps):
        raise VideoError(f"it is damaged: its picture cannot be decoded past {done / fps:.1f} s")
    yield from repeat(frame, count - done)


def _size_with_short_side(clip: Probe, short_side: int) -> tuple[int, int]:
    scale = short_side / min(clip.width, clip.height)
    return round(clip.width * scale), round(clip.height * scale)


def _decoded_size(clip: Probe) -> tuple[int, int]:
    width, height = _size_with_short_side(clip, min(clip.width, clip.height, _MAX_DECODED_SHORT_SIDE))
    return (width + width % 2, height + height % 2) if clip.hdr_tags else (width, height)


def resized(frame: np.ndarray, clip: Probe) -> np.ndarray:
    return cv2.resize(frame, _size_with_short_side(clip, SHORT_SIDE), interpolation=cv2.INTER_LINEAR)
