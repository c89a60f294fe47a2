"""Running ffmpeg on a clip, and reading what it writes block by block."""

import subprocess
import tempfile
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from typing import Any

import ffmpeg

from pipeline.data.ffmpeg_tools import FULLER_BUILD, require_ffmpeg
from pipeline.extractors.video.colour import tone_mapped
from pipeline.extractors.video.ffprobe import INPUT_OPTIONS, VideoError, require_decoder
from pipeline.extractors.video.probe import Probe

LEAD_SECONDS = 10  # added to times on their way between two processes, whose container has none below zero


def source(clip: Probe, **options: Any) -> Any:
    return ffmpeg.input(f"file:{clip.path}", **INPUT_OPTIONS, **options)


def scaled_picture(stream: Any, clip: Probe, width: int, height: int) -> Any:
    """The clip's picture at this size, in the colours that a player shows."""
    if clip.hdr_tags:
        return tone_mapped(stream.filter("setparams", **clip.hdr_tags).filter("scale", width, height, flags="bilinear"))
    if clip.untagged_hd:
        stream = stream.filter("setparams", colorspace="bt709")
    return stream.filter("scale", width, height, flags="bilinear")


def piped(outputs: Sequence[Any], block_bytes: int, what: str, codec: str) -> Generator[bytes, None, None]:
    """Each output is a process that reads the one before."""
    with tempfile.TemporaryFile() as log, ExitStack() as stack:
        processes, pipe = [], None
        for output in outputs:
            command = output.compile(["ffmpeg", "-nostdin", "-v", "error", "-copyts"])
            process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=subprocess.PIPE, stderr=log))
            stack.callback(process.kill)
            processes.append(process)
            pipe = process.stdout
        assert pipe
        while block := pipe.read(block_bytes):
            yield block
        # One that is still writing has more than the last one wanted.
        if processes[-1].wait() or any(process.poll() for process in processes):
            require_ffmpeg()
            require_decoder(codec, what)
            log.seek(0)
            cause = log.readline(200).decode(errors="replace").strip()
            if "zscale" in cause and "No such filter" in cause:
                raise VideoError(f"it is HDR, and this ffmpeg has no zscale filter. {FULLER_BUILD}")
            raise VideoError(f"ffmpeg cannot decode its {what} ({codec}): {cause}")
