"""A decoder process: takes videos, and sends back their prepared windows."""

import os
import signal
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from multiprocessing.connection import Connection
from threading import Thread

import cv2

from data.features import MAX_ROWS
from extractors import inputs
from extractors.clip import sliding_windows
from extractors.messages import Decoded, Failed, Job, Message, Prepared
from extractors.probe import VideoError, probe
from extractors.windows import row_times

_WINDOWS_AHEAD, _BYTES_AHEAD = 64, 100e6  # how far decoding may run ahead of the networks
_VANISHED = "it was moved or deleted during the run"


def decode(job: Job) -> Iterator[Message]:
    try:
        clip = probe(job.path)
        times = row_times(clip.duration_seconds, job.windowing)
        if len(times) > MAX_ROWS:
            raise VideoError(f"it has {len(times):,} windows, and the limit is {MAX_ROWS:,}. Pass a longer --stride")
        preparers = {key: getattr(inputs, name)() for key, name in job.preparers.items()}
        with_frames = not set(job.preparers.values()) <= inputs.SOUND_ONLY
        with closing(sliding_windows(clip, job.windowing, with_frames)) as windows:
            for row, window in enumerate(windows):
                prepared = {stream: prepare(window) for stream, prepare in preparers.items()}
                yield Prepared(prepared, row, len(times), window.end_seconds)
        yield Decoded(times, clip.sound_seconds)
    except VideoError as error:
        yield Failed(str(error) if job.path.exists() else _VANISHED)
    except Exception as error:  # whatever one video provokes, the others go on
        yield Failed(f"it cannot be read ({type(error).__name__}: {error})" if job.path.exists() else _VANISHED)


def serve(connection: Connection) -> None:
    Thread(target=_end_with_parent, daemon=True).start()
    sending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as sender:
        while True:
            for message in decode(connection.recv()):
                sending.append(sender.submit(connection.send, message))
                # A video's last message must be out before the next is opened, or a crash is blamed on it.
                size = sum(part.nbytes for part in message.inputs.values()) if isinstance(message, Prepared) else 0
                while len(sending) > (min(_WINDOWS_AHEAD, 1 + _BYTES_AHEAD / size) if size else 0):
                    sending.popleft().result()


def _end_with_parent() -> None:
    """Standard input closes however the parent ends. Our process group includes any running ffmpeg."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    cv2.setNumThreads(1)  # on pictures this small, threads pay only when each takes a whole pair
    inputs.flow_threads = int(sys.argv[2])
    serve(Connection(int(sys.argv[1])))
