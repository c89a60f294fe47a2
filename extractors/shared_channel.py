"""Messages from a worker process, whose large arrays go through shared memory and not through the pipe."""

import mmap
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

_SHARED_BYTES = 64 << 20  # only what is used takes memory. Arrays that do not fit go through the pipe
_SMALLEST_SHARED_BYTES = 1 << 18


def shared_file() -> int:
    """A descriptor. The file has no name, so nothing is left behind however the processes end."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("windows")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _SHARED_BYTES)
    return descriptor


class SharedChannel:
    """One end. The memory holds one message's arrays, and a receipt on a second pipe says that they have been read."""

    def __init__(self, pipe: Connection, receipts: Connection, descriptor: int) -> None:
        self.pipe, self._receipts = pipe, receipts
        self._memory = np.frombuffer(mmap.mmap(descriptor, _SHARED_BYTES), np.uint8)

    def prepare(self, message: object) -> tuple[Callable[[], None], int]:
        """What sends the message as it is now, and its size in bytes. Only one thread may send."""
        arrays: list[bytes] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if is_shared := _SMALLEST_SHARED_BYTES <= buffer.raw().nbytes <= _SHARED_BYTES - sum(map(len, arrays)):
                arrays.append(bytes(buffer.raw()))  # a copy, as an extractor may use its array again
            return not is_shared

        content = cloudpickle.dumps(message, protocol=5, buffer_callback=stays_in_pickle)

        def send() -> None:
            sizes = list(map(len, arrays))
            for place, array in zip(self._places(sizes), arrays, strict=True):
                place[:] = np.frombuffer(array, np.uint8)
            self.pipe.send((content, sizes))
            if arrays:
                self._receipts.recv_bytes()

        return send, len(content) + sum(map(len, arrays))

    def recv(self) -> Any:
        content, sizes = self.pipe.recv()
        arrays = [place.copy() for place in self._places(sizes)]
        if arrays:
            with suppress(OSError):  # a dead worker shows itself when it is next read from
                self._receipts.send_bytes(b"")
        return pickle.loads(content, buffers=arrays)

    def poll(self) -> bool:
        return self.pipe.poll()

    def fileno(self) -> int:
        return self.pipe.fileno()

    def close(self) -> None:
        self.pipe.close()
        self._receipts.close()

    def _places(self, sizes: list[int]) -> list[np.ndarray]:
        return np.split(self._memory, np.cumsum(sizes, dtype=int))[:-1]
