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


class _Rows:
    """One stream of one video. Batches never depend on other videos, so neither do the rows."""

    def __init__(self, network: "Network") -> None:
        self.network = network
        self.windows: list[np.ndarray] = []
        self.done: list[np.ndarray] = []

    def add(self, window: np.ndarray, is_last: bool) -> None:
        self.windows.append(window)
        if is_last or len(self.windows) == self.network.batch:
            self.done.append(self.network.rows(self.windows))
            self.windows = []


def extract_all(
    jobs: Sequence[Job], network_for: Callable[[str], "Network"], workers: int | None = None
) -> Generator[tuple[int, Prepared | Extracted | Failed], None, None]:
    """Yield (job index, event): a `Prepared` for each window taken in, then the video's result."""
    under_way: dict[int, dict[Stream, _Rows]] = defaultdict(dict)
    with closing(decode_all(jobs, workers)) as messages:
        for index, message in messages:
            if isinstance(message, Prepared):
                for stream, window in message.inputs.items():
                    if message.row == 0:
                        under_way[index][stream] = _Rows(network_for(jobs[index].extractors[stream]))
                    under_way[index][stream].add(window, is_last=message.row + 1 == message.row_count)
                yield index, message
            else:
                streams = under_way.pop(index, {})
                yield index, _finish(streams, message) if isinstance(message, Decoded) else message


def _finish(streams: dict[Stream, _Rows], decoded: Decoded) -> Extracted | Failed:
    results = {}
    for stream, part in streams.items():
        rows = np.concatenate(part.done)
        if not np.isfinite(rows).all():
            return Failed(f"its {stream} rows are not finite. Check the weights")
        notes = StreamNotes(
            sound_seconds=decoded.sound_seconds if stream == "audio" else None,
            labels=part.network.labels(rows) if stream == "rgb" else {},
        )
        results[stream] = Features(rows, decoded.times_seconds), notes
    return Extracted(results)
