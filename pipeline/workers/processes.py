"""One process for each of this machine's devices."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from threading import Thread

from data.catalogue import HashedFile
from extractors.pool import usable_cores
from pipeline.workers.storing import Plan, Report, Storer

_storer: Storer  # in a worker process


class ProcessWorker:
    losses: tuple[type[Exception], ...] = (BrokenProcessPool,)

    def __init__(self, storer: Storer) -> None:
        self.storer = storer

    def start(self) -> Future[object]:
        # A pool each, because a pool is broken as a whole. CUDA does not survive a fork.
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self.pool.submit(_begin, self.storer)

    def take(self, sources: Sequence[HashedFile]) -> Future[list[Report]]:
        try:
            return self.pool.submit(_endings, sources)
        except BrokenProcessPool as error:  # it died while idle
            lost: Future[list[Report]] = Future()
            lost.set_exception(error)
            return lost


@contextmanager
def process_workers(plan: Plan, devices: Sequence[str | None]) -> Iterator[list[ProcessWorker]]:
    others = set(multiprocessing.active_children())
    try:
        yield [ProcessWorker(Storer(plan, device, max(1, usable_cores() // len(devices)))) for device in devices]
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()


def _begin(storer: Storer) -> None:
    global _storer
    _storer = storer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.environ["OMP_NUM_THREADS"] = str(storer.cores)
    Thread(target=_end_with_parent, daemon=True).start()


def _endings(sources: Sequence[HashedFile]) -> list[Report]:
    return _storer.endings(sources)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
