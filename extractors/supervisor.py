"""Shares jobs among workers, and replaces a worker that dies or hangs. It runs decoders, GPUs and Ray nodes."""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any, Protocol

from pipeline.data.errors import UserError
from pipeline.extractors.video.messages import Failed, Progress

_MAX_CHUNK = 64  # jobs that a worker gets at once
_MAX_DEATHS = 3  # of one worker in a row, before it is given up
_START_SECONDS = 60  # after this, a worker that is not ready is no longer waited for
log = logging.getLogger(__name__)


class Worker(Protocol):
    # Gives None when the worker is ready; then (a job's place in the chunk, a message), or the worker's own error.
    connection: Any  # a `Connection`, or a `SharedChannel`

    def send(self, jobs: Sequence[Any]) -> None: ...

    def stop(self) -> str:
        """Returns the last line of its errors."""


@dataclass(eq=False)
class _Slot:
    """A place for a worker, which outlasts its deaths."""

    start: Callable[[], Worker]
    deaths: set[object] = field(default_factory=set)  # since it last finished a job; those on one job count once
    chunk: list[int] = field(default_factory=list)
    unfinished: list[int] = field(default_factory=list)  # of the chunk

    def restart(self, idle: Worker | None = None) -> None:
        self.worker, self.is_ready, self.heard_at = idle or self.start(), idle is not None, time.monotonic()

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self.heard_at


class Supervisor:
    """A death may be a job's fault or the worker's, so a job fails only when `tries` workers have died on it.

    With one try, workers must take their jobs in order, so that a death is known to be the first unfinished job's.
    """

    def __init__(
        self,
        kind: str,
        starters: Sequence[Callable[[], Worker]],
        jobs: Sequence[Any],
        tries: int,
        timeout_seconds: Callable[[Any], float] = lambda _: math.inf,
        idle: list[Worker] | None = None,
    ) -> None:
        """Given `idle`, it takes its workers from there before it starts any, and leaves them there when done."""
        self.idle = idle
        self.kind, self.starters, self.jobs = kind, starters, jobs
        self.tries, self.timeout_seconds = tries, timeout_seconds
        self.slots: list[_Slot] = []
        self.fresh = deque(range(len(jobs)))
        self.retries: list[int] = []  # jobs that a worker has died on, which go singly
        self.died_on: dict[int, list[_Slot]] = defaultdict(list)

    def messages(self) -> Generator[tuple[int, Any], None, None]:
        """Yield (job index, message) until each job has ended once."""
        try:
            for slot in map(_Slot, self.starters):
                slot.restart(self._idle_worker())
                self.slots.append(slot)
            self._assign()
            began = time.monotonic()
            while self.fresh or self.retries or any(slot.unfinished for slot in self.slots):
                wait([slot.worker.connection for slot in self.slots], timeout=1)
                for slot in list(self.slots):
                    received = list(self._receive(slot))
                    self._assign()  # before the caller takes its time over the message
                    yield from received
                if time.monotonic() - began > _START_SECONDS and not any(slot.is_ready for slot in self.slots):
                    log.info(f"Waiting for a {self.kind} to start.")
                    began = time.monotonic()
        finally:
            for slot in self.slots:
                if self.idle is not None and slot.is_ready and not slot.unfinished:
                    self.idle.append(slot.worker)
                else:
                    slot.worker.stop()

    def _idle_worker(self) -> Worker | None:
        while self.idle:
            if not (worker := self.idle.pop()).connection.poll():
                return worker
            worker.stop()  # it has died meanwhile, which must not be blamed on its next job
        return None

    def _assign(self) -> None:
        for slot in self.slots:
            if slot.is_ready and not slot.unfinished:
                # Chunks shrink towards the end, so that the workers finish together.
                size = min(_MAX_CHUNK, math.ceil(len(self.fresh) / (2 * len(self.slots) - 1)))
                slot.chunk = [self.fresh.popleft() for _ in range(size)]
                if not slot.chunk:
                    slot.chunk = [job for job in self.retries if self._may_try(slot, job)][:1]
                    self.retries = [job for job in self.retries if job not in slot.chunk]
                if slot.chunk:
                    slot.unfinished, slot.heard_at = list(slot.chunk), time.monotonic()
                    slot.worker.send([self.jobs[index] for index in slot.chunk])

    def _may_try(self, slot: _Slot, job: int) -> bool:
        """A retry goes to a worker that has not died on it, if there is one."""
        untried = [s for s in self.slots if s not in self.died_on[job]]
        return slot in untried or not any(s.is_ready or s.silent_seconds < _START_SECONDS for s in untried)

    def _receive(self, slot: _Slot) -> Iterator[tuple[int, Any]]:
        if not slot.worker.connection.poll():
            if slot.unfinished and slot.silent_seconds > self.timeout_seconds(self.jobs[slot.unfinished[0]]):
                yield from self._replace(slot, "hung")
            return
        try:
            received = slot.worker.connection.recv()
        except (EOFError, OSError):  # the second, if it died within a message
            yield from self._replace(slot, "crashed")
            return
        slot.is_ready, slot.heard_at = True, time.monotonic()
        if isinstance(received, Exception):  # such as a GPU that is full
            slot.worker.stop()
            self.fresh.extendleft(reversed(slot.unfinished))
            self._give_up(slot, received)
        elif received:
            job, message = slot.chunk[received[0]], received[1]
            if not isinstance(message, Progress):
                slot.unfinished.remove(job)
                slot.deaths.clear()
            yield job, message

    def _replace(self, slot: _Slot, cause: str) -> Iterator[tuple[int, Failed]]:
        last_error, is_in_order = slot.worker.stop(), self.tries == 1
        blamed = slot.unfinished[:1] if is_in_order else slot.unfinished
        self.fresh.extendleft(reversed(slot.unfinished[len(blamed) :]))
        slot.unfinished = []
        if not (blamed and is_in_order):
            slot.deaths.add(blamed[0] if blamed else object())
        if len(slot.deaths) < _MAX_DEATHS:
            if not is_in_order:
                log.info(f"A {self.kind} was lost. Starting another.")
            slot.restart()
        else:
            problem = f"The {self.kind}s keep dying" if slot.is_ready else f"The {self.kind} cannot start"
            remedy = "Check that each machine has this release installed whole, and memory to spare."
            self._give_up(slot, UserError(f"{problem}: {last_error}\n{remedy}"))
        for job in blamed:
            self.died_on[job].append(slot)
            if len(self.died_on[job]) < self.tries:
                self.retries.append(job)
            elif is_in_order:
                yield job, Failed(f"the {self.kind} {cause} on it")
            else:
                yield job, Failed(f"{self.tries} {self.kind}s died on it, perhaps for lack of memory")

    def _give_up(self, slot: _Slot, error: Exception) -> None:
        self.slots.remove(slot)
        if not self.slots:
            raise error
        log.info(f"Going on without one {self.kind}: {(str(error).strip() or type(error).__name__).splitlines()[0]}")
