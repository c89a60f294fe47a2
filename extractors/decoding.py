"""Frames from decord and sound from ffmpeg, streamed on the clip's one clock."""

import subprocess
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice, repeat
from typing import Any

import cv2
import decord
import ffmpeg
import numpy as np

from extractors.probe import INPUT_OPTIONS, Probe, VideoError
from extractors.windows import SAMPLE_RATE, TIMESTAMP_SLACK_SECONDS, frame_count, shown_frames

SHORT_SIDE = 256
# Bilinear resizing aliases past a factor of two, so the decoder's own scaler goes first on large pictures.
_MAX_DECODED_SHORT_SIDE = 2 * SHORT_SIDE
_BLOCK_FRAMES = 100
_HDR_WHITE_NITS, _HDR_PEAK_NITS = 203, 1000  # ITU-R BT.2408's reference white and display
_LOST_END_SECONDS = 0.25  # a recording that was stopped may end in a few frames that cannot be decoded


def read_frames(clip: Probe, fps: float) -> Generator[np.ndarray, None, None]:
    """What a player shows at each tick of the clock: uint8 RGB [H, W, 3], with the short side at 256."""
    count, done = frame_count(clip.duration_seconds, fps), 0
    if clip.decord_keyframes is not None:
        try:
            for frame in decord_frames(clip, clip.decord_keyframes, count, fps):
                yield frame
                done += 1
        except (RuntimeError, decord.DECORDError):
            pass  # ffmpeg knows more codecs, and carries on from the same tick
    if done < count:
        with closing(ffmpeg_frames(clip, count, fps)) as frames:
            yield from islice(frames, done, None)


def decord_frames(clip: Probe, keyframes: np.ndarray, count: int, fps: float) -> Iterator[np.ndarray]:
    width, height = _decoded_size(clip)
    reader = decord.VideoReader(str(clip.path), width=width, height=height, num_threads=1)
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
                block.append(repeat(_resized(frame.asnumpy(), clip), repeats[index]))
        # Decord decodes ahead without limit while we are busy elsewhere. Only a seek stops that.
        reader.seek(0)
        yield from chain.from_iterable(block)
        first = int(end)


def ffmpeg_frames(clip: Probe, count: int, fps: float) -> Generator[np.ndarray, None, None]:
    width, height = _decoded_size(clip)
    stream = _input(clip)[str(clip.video_stream)]
    if clip.interlaced:
        stream = stream.filter("yadif", deint="interlaced")
    origin = f"({clip.origin_seconds})/TB" if clip.has_timestamps else f"STARTPTS+{clip.frame_seconds[0]}/TB"
    stream = (
        stream.filter("settb", "AVTB")
        .filter("setpts", f"PTS-{origin}-{TIMESTAMP_SLACK_SECONDS}/TB")
        .filter("tpad", stop=1, stop_mode="clone")  # or `fps` may drop the last frame
        .filter("fps", fps=fps, start_time=0, round="up")
        .filter("scale", width, height, flags="bilinear")
    )
    if clip.hdr:
        stream = _tone_mapped(stream)
    output = stream.output("pipe:", format="rawvideo", pix_fmt="rgb24", vsync="passthrough", vframes=count)
    frame, done = None, 0
    for block in _pipe(output, width * height * 3, "picture"):
        frame = _resized(np.frombuffer(block, np.uint8).reshape(height, width, 3), clip)
        yield frame
        done += 1
    if frame is None or done / fps < clip.frame_seconds[-1] - max(_LOST_END_SECONDS, 1 / fps):
        raise VideoError(f"it is damaged: its picture cannot be decoded past {done / fps:.1f} s")
    yield from repeat(frame, count - done)


def _tone_mapped(stream: Any) -> Any:
    """HDR as an ordinary screen shows it. Read as it is, it would be pale and grey."""
    return (
        stream.filter("zscale", transfer="linear", npl=_HDR_WHITE_NITS)
        .filter("format", "gbrpf32le")
        .filter("zscale", primaries="bt709")
        .filter("tonemap", "mobius", desat=0, peak=_HDR_PEAK_NITS / _HDR_WHITE_NITS)
        .filter("zscale", transfer="bt709")
        .filter("format", "gbrp")
    )


class Sound:
    """The clip's sound as mono float32 at 16 kHz, read forwards. It is silent wherever there is none."""

    def __init__(self, clip: Probe) -> None:
        self._blocks = _sound_blocks(clip)
        self._first = 0
        self._held = np.empty(0, np.float32)

    def samples(self, first: int, count: int) -> np.ndarray:
        while self._first + len(self._held) < first + count and (block := next(self._blocks, None)):
            self._held = np.concatenate([self._held, np.frombuffer(block, "<f4")])
        assert max(first, 0) >= self._first, "these samples were forgotten"
        result, lead = np.zeros(count, np.float32), max(0, -first)
        found = self._held[first + lead - self._first : max(0, first + count - self._first)]
        result[lead : lead + len(found)] = found
        return np.nan_to_num(result).clip(-1, 1)

    def forget_before(self, sample: int) -> None:
        dropped = min(max(0, sample - self._first), len(self._held))
        self._first, self._held = self._first + dropped, self._held[dropped:]

    def close(self) -> None:
        self._blocks.close()


def _sound_blocks(clip: Probe) -> Generator[bytes, None, None]:
    if clip.audio_stream is not None:
        stream = (
            _input(clip)[str(clip.audio_stream)]
            .filter("asetpts", f"PTS-({clip.origin_seconds})/TB")
            # Fills a late start and any gaps with silence, and averages the channels instead of adding them.
            .filter("aresample", SAMPLE_RATE, first_pts=0, rematrix_maxval=1, **{"async": 1})
            .filter("aformat", sample_fmts="flt", channel_layouts="mono")
        )
        yield from _pipe(stream.output("pipe:", format="f32le"), 4 * SAMPLE_RATE, "sound")


def _input(clip: Probe) -> Any:
    return ffmpeg.input(f"file:{clip.path}", **INPUT_OPTIONS)


def _pipe(output: Any, block_bytes: int, what: str) -> Iterator[bytes]:
    command = output.compile(["ffmpeg", "-nostdin", "-v", "error", "-copyts"])
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        assert process.stdout
        try:
            while block := process.stdout.read(block_bytes):
                yield block
            if process.wait():
                log.seek(0)
                cause = log.readline(200).decode(errors="replace").strip()
                raise VideoError(f"ffmpeg cannot decode its {what}: {cause}")
        finally:
            process.kill()


def _size_with_short_side(clip: Probe, short_side: int) -> tuple[int, int]:
    scale = short_side / min(clip.width, clip.height)
    return round(clip.width * scale), round(clip.height * scale)


def _decoded_size(clip: Probe) -> tuple[int, int]:
    return _size_with_short_side(clip, min(clip.width, clip.height, _MAX_DECODED_SHORT_SIDE))


def _resized(frame: np.ndarray, clip: Probe) -> np.ndarray:
    return cv2.resize(frame, _size_with_short_side(clip, SHORT_SIDE), interpolation=cv2.INTER_LINEAR)
