"""Notes and progress. Notes go to the logger `pipeline`; nothing reaches standard error before `show_progress`."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from pipeline.data.hub import download_watcher

_LOG_EVERY_SECONDS = 15
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_watcher: ContextVar[Callable[[float, str], object] | None] = ContextVar("watcher", default=None)


def harmless(text: str) -> str:
    """File names and dialogues must not be able to steer the terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _errors.print(harmless(self.format(record)))  # with its traceback, if it has one


_log, _handler = logging.getLogger("pipeline"), _ToStandardError()


def show_progress(shown: bool = True) -> None:
    """Print notes and progress bars to standard error from now on, as the commands do; or no longer."""
    (_log.addHandler if shown else _log.removeHandler)(_handler)
    _log.setLevel(logging.INFO if shown else logging.NOTSET)
    _log.propagate = not shown


def note(text: str) -> None:
    _log.info(text)


note_once = cache(note)


def note_failures(causes: dict[str, str]) -> None:
    for path, cause in causes.items():
        note(f"Failed {path}: {cause}.")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(byte_count: int) -> str:
    megabytes = byte_count / 1e6
    return f"{megabytes / 1000:.1f} GB" if round(megabytes) >= 1000 else f"{megabytes:.{int(0 < megabytes < 1)}f} MB"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def silence(is_silent: bool) -> Iterator[None]:
    """No notes and no progress within the block."""
    level = _log.level
    _log.setLevel(logging.WARNING if is_silent else level)
    try:
        yield
    finally:
        _log.setLevel(level)


@contextmanager
def progress_to(watcher: Callable[[float, str], object]) -> Iterator[None]:
    """Meters and downloads in this thread also give their finished share and their title to `watcher`."""

    def downloading(name: str, done_bytes: int, total_bytes: int) -> None:
        watcher(done_bytes / max(1, total_bytes), f"Downloading {name}: {size(done_bytes)} of {size(total_bytes)}")

    earlier, earlier_for_downloads = _watcher.set(watcher), download_watcher.set(downloading)
    try:
        yield
    finally:
        _watcher.reset(earlier)
        download_watcher.reset(earlier_for_downloads)


class Meter:
    """A progress bar with the time left. In a log file it is a line every so often."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self.title, self.total, self.first = title, total, done
        self.started = self.logged = time.monotonic()
        columns = (TextColumn(title, markup=False), BarColumn(20), TextColumn("{task.description}", markup=False))
        self.is_bar = _errors.is_terminal and _handler in _log.handlers and _log.isEnabledFor(logging.INFO)
        self.bar = Progress(*columns, console=_errors, transient=True, disable=not self.is_bar)
        self.task = self.bar.add_task("", total=total, completed=done)

    def __enter__(self) -> Self:
        self._tell_watcher(self.first)  # a short job may have no other update than its last
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_bar:
            self.bar.stop()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def update(self, done: float, detail: str) -> None:
        self._tell_watcher(done)
        if done > self.first:
            detail += f", {clock(self.seconds * max(0, self.total - done) / (done - self.first))} left"
        self.bar.update(self.task, completed=done, total=self.total, description=harmless(detail))
        if not self.is_bar and time.monotonic() - self.logged > _LOG_EVERY_SECONDS:
            self.logged = time.monotonic()
            note(f"{self.title}: {detail}")

    def _tell_watcher(self, done: float) -> None:
        if watcher := _watcher.get():
            watcher(done / max(1, self.total), self.title)
