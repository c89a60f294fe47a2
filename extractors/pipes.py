"""Running ffmpeg on a clip, and reading what it writes block by block."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import ffmpeg

from extractors.probe import INPUT_OPTIONS, Probe, VideoError

LEAD_SECONDS = 10  # added to times on their way between two processes, whose container has none below zero


def source(clip: Probe) -> Any:
    return ffmpeg.input(f"file:{clip.path}", **INPUT_OPTIONS)


def piped(outputs: Sequence[Any], block_bytes: int, what: str) -> Iterator[bytes]:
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
            log.seek(0)
            cause = log.readline(200).decode(errors="replace").strip()
            if "zscale" in cause and "No such filter" in cause:
                raise VideoError(
                    "it is HDR, and this ffmpeg has no zscale filter. Install a build with it, such as Debian's"
                )
            raise VideoError(f"ffmpeg cannot decode its {what}: {cause}")
