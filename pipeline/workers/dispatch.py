"""Deals videos to several workers, a portion at a time, and deals again those of a worker that is lost."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Protocol

from data.catalogue import HashedFile
from data.errors import UserError
from pipeline import console
from pipeline.workers.storing import Report

PORTION_SECONDS = 60  # long enough to keep the decoders and batches full, short enough to show progress
_MAX_LOSSES = 3  # of workers over one video, or of one worker in a row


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

    def next_size(self) -> int:
        pace = PORTION_SECONDS / max(time.monotonic() - self.began, 1e-3)
        return max(1, int(len(self.sources) * min(4, pace)))


class _Dealer:
    """A death may be the video's fault or the worker's, so each is then tried with another."""

    def __init__(self, workers: Sequence[Worker], sources: Sequence[HashedFile]) -> None:
        self.fresh = deque(sources)
        self.suspects: list[HashedFile] = []  # these go singly
        self.victims: dict[HashedFile, list[Worker]] = defaultdict(list)
        self.strikes = dict.fromkeys(workers, 0)  # of the workers in use: deaths since their last finished portion
        self.turns: dict[Future, _Turn] = {worker.start(): _Turn(worker) for worker in workers}
        self.idle: dict[Worker, int] = {}  # with the number of videos that each should get

    def deal(self) -> None:
        for worker, size in list(self.idle.items()):
            share = min(size, math.ceil(len(self.fresh) / len(self.strikes)))
            portion = [self.fresh.popleft() for _ in range(share)]
            if not portion and (suspect := next((s for s in self.suspects if self._may_try(worker, s)), None)):
                self.suspects.remove(suspect)
                portion = [suspect]
            if portion:
                del self.idle[worker]
                self.turns[worker.take(portion)] = _Turn(worker, portion)

    def settle(self, future: Future) -> list[Report]:
        turn, error = self.turns.pop(future), future.exception()
        if error is None:
            self.idle[turn.worker] = turn.next_size()
            if not turn.sources:
                return []
            self.strikes[turn.worker] = 0
            return future.result()
        cause = (str(error).strip() or type(error).__name__).splitlines()
        if not isinstance(error, turn.worker.losses):  # its own complaint, such as a GPU that is full
            self.fresh.extendleft(turn.sources)
            self._retire(turn.worker, cause[0], error)
            return []
        self.strikes[turn.worker] += not any(source in self.victims for source in turn.sources)
        if self.strikes[turn.worker] < _MAX_LOSSES:
            console.note("A worker was lost. Starting another.")
            self.turns[turn.worker.start()] = _Turn(turn.worker)
        else:
            remedy = "Check that each machine has this release installed, and memory to spare."
            self._retire(turn.worker, cause[-1], UserError(f"The workers keep dying: {cause[-1]}\n{remedy}"))
        for source in turn.sources:
            self.victims[source].append(turn.worker)
        self.suspects += [source for source in turn.sources if len(self.victims[source]) < _MAX_LOSSES]
        fate = f"{_MAX_LOSSES} workers died on it, perhaps for lack of memory"
        return [Report(source, 0, cause=fate) for source in turn.sources if len(self.victims[source]) >= _MAX_LOSSES]

    def _may_try(self, worker: Worker, suspect: HashedFile) -> bool:
        running = {*self.idle, *(turn.worker for turn in self.turns.values() if turn.sources)}
        starting = {turn.worker for turn in self.turns.values() if time.monotonic() - turn.began < PORTION_SECONDS}
        untried = (running | starting) - set(self.victims[suspect])  # not one whose node has gone for good
        return worker in untried or not untried

    def _retire(self, worker: Worker, cause: str, if_last: BaseException) -> None:
        del self.strikes[worker]
        if not self.strikes:
            raise if_last
        console.note(f"Going on without one worker: {cause}")


def dispatch(workers: Sequence[Worker], sources: Sequence[HashedFile]) -> Generator[Report, None, None]:
    """Yield one ending for each video."""
    dealer, left = _Dealer(workers, sources), len(sources)
    while left:
        dealer.deal()
        done, _ = wait(dealer.turns, PORTION_SECONDS, FIRST_COMPLETED)
        if not done and not any(turn.sources for turn in dealer.turns.values()):
            console.note("Waiting for a worker to start.")
        for future in done:
            reports = dealer.settle(future)
            left -= len(reports)
            yield from reports
