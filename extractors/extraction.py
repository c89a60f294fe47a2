"""Videos to features: decoder processes prepare windows while this process runs the networks."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from data.features import Features, Stream
from data.store import StreamNotes
from extractors.messages import Decoded, Failed, Job, Prepared
from extractors.pool import decode_all

if TYPE_CHECKING:
    from extractors.networks import Network


@dataclass(frozen=True)
class Extracted:
    streams: dict[Stream, tuple[Features, StreamNotes]]


class _Batches:
    """One network's waiting windows, and the finished rows of the videos under way."""

    def __init__(self, network: "Network") -> None:
        self.network = network
        self.waiting: list[tuple[int, np.ndarray]] = []  # with the job that each belongs to
        self.rows: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, job: int, window: np.ndarray, is_last: bool) -> None:
        self.waiting.append((job, window))
        mixes = self.network.mixes_videos
        batch = [entry for entry in self.waiting if mixes or entry[0] == job]
        if len(batch) >= self.network.batch or (is_last and not mixes):
            self.run(batch)

    def run(self, batch: list[tuple[int, np.ndarray]]) -> None:
        if batch:
            jobs, windows = zip(*batch, strict=True)
            for job, row in zip(jobs, self.network.rows(windows), strict=True):
                self.rows[job].append(row)
            self.waiting = [entry for entry in self.waiting if entry[0] not in jobs]

    def owes(self, job: int) -> bool:
        return any(entry[0] == job for entry in self.waiting)

    def drop(self, job: int) -> None:
        self.waiting = [entry for entry in self.waiting if entry[0] != job]
        self.rows.pop(job, None)


def extract_all(
    jobs: Sequence[Job],
    network_for: Callable[[Stream], "Network"],
    workers: int | None = None,
    cores: int | None = None,
) -> Generator[tuple[int, Prepared | Extracted | Failed], None, None]:
    """Yield (job index, event): a `Prepared` for each window taken in, then the video's result."""
    batches: dict[Stream, _Batches] = {}
    decoded: dict[int, Decoded] = {}  # videos whose last windows wait for a batch to fill
    ended = 0
    with closing(decode_all(jobs, workers, cores)) as messages:
        for index, message in messages:
            ended += not isinstance(message, Prepared)
            if isinstance(message, Prepared):
                for stream, window in message.inputs.items():
                    if stream not in batches:
                        batches[stream] = _Batches(network_for(stream))
                    batches[stream].add(index, window, is_last=message.row + 1 == message.row_count)
                yield index, message
            elif isinstance(message, Decoded):
                decoded[index] = message
            else:
                for part in batches.values():
                    part.drop(index)
                yield index, message
            for part in batches.values() if ended == len(jobs) else ():
                part.run(part.waiting)
            for job in [job for job in decoded if not any(part.owes(job) for part in batches.values())]:
                yield job, _finish(job, {stream: batches[stream] for stream in jobs[job].preparers}, decoded.pop(job))


def _finish(job: int, batches: dict[Stream, _Batches], decoded: Decoded) -> Extracted | Failed:
    results = {}
    for stream, rows in {stream: np.stack(part.rows.pop(job)) for stream, part in batches.items()}.items():
        if not np.isfinite(rows).all():
            return Failed(f"its {stream} rows are not finite. Check the weights")
        notes = StreamNotes(
            sound_seconds=decoded.sound_seconds if stream == "audio" else None,
            labels=batches[stream].network.labels(rows) if stream == "rgb" else {},
        )
        results[stream] = Features(rows, decoded.times_seconds), notes
    return Extracted(results)
