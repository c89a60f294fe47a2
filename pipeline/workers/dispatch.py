"""Deals videos to several workers, a portion at a time, and deals again those of a worker that is lost."""

import math
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Protocol

from data.catalogue import HashedFile
from data.errors import UserError
from pipeline import console
from pipeline.workers.storing import Report

PORTION_SECONDS = 60  # long enough to keep the decoders and batches full, short enough to show progress
_MAX_LOSSES = 3  # of workers over one video, or of a worker while it starts


class Worker(Protocol):
    """A `Storer` somewhere else."""

    losses: tuple[type[Exception], ...]  # what a future raises when the worker has died

    def start(self) -> Future[object]:
        """Begin afresh. The future is done when it can take videos."""

    def take(self, sources: Sequence[HashedFile]) -> Future[list[Report]]: ...


@dataclass
class _Turn:
    worker: Worker
    sources: list[HashedFile] = field(default_factory=list)  # none while it starts
    began: float = field(default_factory=time.monotonic)
    failed_starts: int = 0

    def next_size(self) -> int:
        pace = PORTION_SECONDS / max(time.monotonic() - self.began, 1e-3)
        return max(1, int(len(self.sources) * min(4, pace)))


def dispatch(workers: Sequence[Worker], sources: Sequence[HashedFile]) -> Generator[Report, None, None]:
    """Yield one ending for each video."""
    waiting, left = deque(sources), len(sources)
    losses: dict[str, int] = {}  # by content
    turns: dict[Future, _Turn] = {worker.start(): _Turn(worker) for worker in workers}
    idle: list[tuple[Worker, int]] = []  # each with the number of videos that it should get
    while left:
        while idle and waiting:
            worker, size = idle.pop()
            size = min(size, math.ceil(len(waiting) / len(workers)))
            portion = [waiting.popleft()]
            # A video that may have ended a worker goes alone, so that no other is blamed with it.
            while len(portion) < size and portion[0].sha256 not in losses and waiting[0].sha256 not in losses:
                portion.append(waiting.popleft())
            turns[worker.take(portion)] = _Turn(worker, portion)
        done, _ = wait(turns, PORTION_SECONDS, FIRST_COMPLETED)
        if not done and not any(turn.sources for turn in turns.values()):
            console.note("Waiting for a worker to start.")
        for future in done:
            turn = turns.pop(future)
            if not isinstance(error := future.exception(), turn.worker.losses):
                result = future.result()
                idle.append((turn.worker, turn.next_size()))
                left -= len(turn.sources)
                yield from result if turn.sources else ()
                continue
            if (failed_starts := 0 if turn.sources else turn.failed_starts + 1) < _MAX_LOSSES:
                console.note("A worker was lost. Starting another.")
                turns[turn.worker.start()] = _Turn(turn.worker, failed_starts=failed_starts)
            elif not turns and not idle:
                raise UserError(
                    f"No worker can start: {str(error).strip().splitlines()[-1]}\n"
                    "Check that each machine has this release installed, and memory to spare."
                )
            for source in turn.sources:
                losses[source.sha256] = losses.get(source.sha256, 0) + 1
                if losses[source.sha256] < _MAX_LOSSES:
                    waiting.appendleft(source)
                else:
                    left -= 1
                    yield Report(source, 0, cause=f"{_MAX_LOSSES} workers died on it, perhaps for lack of memory")
