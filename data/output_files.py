"""Writing a result where the user points: a file, a link to one, a pipe or a device."""

import errno
import os
import time
from collections.abc import Callable
from pathlib import Path

from pipeline.data.errors import UserError
from pipeline.data.files import write_bytes

_WAIT_FOR_READER_SECONDS = 5


def is_stream(path: Path) -> bool:
    """Whether it takes what is written, and holds nothing that could be read back or lost."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or path.is_fifo() or path.is_char_device()


def require_free(path: Path, overwrite: bool, is_ours: Callable[[], bool]) -> None:
    """Refuses a file that holds something, unless the command itself wrote that."""
    if not (overwrite or is_stream(path)) and path.exists() and path.stat().st_size and not is_ours():
        raise UserError(f"{path} exists and holds something else. Pass --overwrite, or another --output.")


def write_output(path: Path, content: bytes) -> None:
    if not is_stream(path):
        write_bytes(path, content)
        return
    with os.fdopen(_open_for_reader(path), "wb") as stream:
        os.set_blocking(stream.fileno(), True)
        stream.write(content)


def _open_for_reader(path: Path) -> int:
    """An ordinary `open` would wait for ever on a pipe that nothing reads."""
    deadline = time.monotonic() + _WAIT_FOR_READER_SECONDS
    while time.monotonic() < deadline:
        try:
            return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
        time.sleep(0.05)
    raise UserError(f"Nothing reads from the pipe {path}. Start its reader, then run the command again.")
