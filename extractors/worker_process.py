"""A worker in a process of its own, which can be killed.

Not `multiprocessing`, which would run the caller's script again in each process.
"""

import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any

import cloudpickle

from pipeline.data.errors import UserError
from pipeline.extractors.shared_channel import SharedChannel, shared_file
from pipeline.extractors.video.messages import Progress

# Takes some jobs, and yields (a job's place among them, a message).
Handler = Callable[[Sequence[Any]], Iterator[tuple[int, Any]]]
_MESSAGES_AHEAD, _BYTES_AHEAD = 64, 100e6  # how far a worker may run ahead of its reader


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerProcess:
    def __init__(self, start: Callable[[], Handler], environment: Mapping[str, str]) -> None:
        (pipe, their_pipe), (their_receipts, receipts), memory = Pipe(), Pipe(duplex=False), shared_file()
        self.connection, theirs = (
            SharedChannel(pipe, receipts, memory),
            [their_pipe.fileno(), their_receipts.fileno(), memory],
        )
        self.log = tempfile.TemporaryFile()  # noqa: SIM115  (`stop` closes it)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, theirs)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self.log,
            pass_fds=theirs,
            start_new_session=True,
            env={**os.environ, **environment, "PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)},
        )
        their_pipe.close()
        their_receipts.close()
        os.close(memory)
        self.send(start)

    def send(self, value: object) -> None:
        with suppress(OSError):  # a dead worker shows itself when it is next read from
            self.connection.pipe.send_bytes(cloudpickle.dumps(value))  # which also takes a class from a script

    def stop(self) -> str:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.connection.close()
        with self.log:
            self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - 1000))
            said = self.log.read().decode(errors="replace").strip()
        return said.splitlines()[-1] if said else f"exit status {self.process.returncode}"


def picklable_error(error: Exception) -> Exception:
    """An error as it can be raised again in another process."""
    if isinstance(error, UserError):
        return UserError(str(error))
    error.add_note("In a worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    return error


def _serve(channel: SharedChannel) -> None:
    Thread(target=_end_with_parent, daemon=True).start()
    handle = channel.pipe.recv()()
    sending: deque[Future[None]] = deque()

    def send(message: object, may_run_ahead: bool = False) -> None:
        deliver, size_bytes = channel.prepare(message)
        sending.append(sender.submit(deliver))
        while len(sending) > (min(_MESSAGES_AHEAD, 1 + _BYTES_AHEAD / size_bytes) if may_run_ahead else 0):
            sending.popleft().result()

    with ThreadPoolExecutor(1) as sender:
        send(None)
        while True:
            jobs = channel.pipe.recv_bytes()
            try:
                for place, message in handle(cloudpickle.loads(jobs)):
                    # A job's last message must be out before the next job begins, or a crash is blamed on it.
                    send((place, message), may_run_ahead=isinstance(message, Progress))
            except Exception as error:
                send(picklable_error(error))


def _end_with_parent() -> None:
    """Standard input closes however the parent ends. Our process group includes any running ffmpeg."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _pipe, _receipts, _memory = map(int, sys.argv[1:])
    _serve(SharedChannel(Connection(_pipe), Connection(_receipts), _memory))
