"""Videos to stored tracks, on one device. It does not know whether it runs in this process, another, or on Ray."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pipeline.data.catalogue import HashedFile
from pipeline.data.store import TrackStore
from pipeline.device import choose_device, may_use_gpu
from pipeline.extractors.runner import Runner
from pipeline.extractors.video.messages import Extracted, Failed, Progress

Messages = Generator[tuple[int, Progress | Extracted | Failed], None, None]  # each with its video's index
_MAX_UNWRITTEN = 8  # videos


@dataclass(frozen=True)
class TrackWriter:
    store: TrackStore
    runner: Runner

    def on(self, device: str | None, cores: int) -> "TrackWriter":
        """A copy for a worker, which keeps its decoders from one portion of videos to the next."""
        fresh = replace(self.runner, device=partial(choose_device, device), cores=cores, models={}, idle_decoders=[])
        return replace(self, runner=replace(fresh, may_use_gpu=may_use_gpu(device)))

    def __call__(self, sources: Sequence[HashedFile]) -> Messages:
        """Store the tracks that each video lacks."""
        missing = [self.store.missing(source.sha256) for source in sources]
        # A worker that was lost may have stored these before it could say so.
        yield from ((index, Extracted(0)) for index, names in enumerate(missing) if not names)
        to_do = [index for index, names in enumerate(missing) if names]
        messages = self.runner.run([(Path(sources[index].path), missing[index]) for index in to_do])
        writing: deque[tuple[int, Future[Extracted | Failed]]] = deque()
        with closing(messages), ThreadPoolExecutor(1) as disk:  # so that the device does not wait for a file's sync
            for place, message in messages:
                if isinstance(message, Extracted):
                    writing.append((to_do[place], disk.submit(self._store, sources[to_do[place]], message)))
                else:
                    yield to_do[place], message
                while writing and (writing[0][1].done() or len(writing) > _MAX_UNWRITTEN):
                    index, written = writing.popleft()
                    yield index, written.result()
            yield from ((index, written.result()) for index, written in writing)

    def _store(self, source: HashedFile, video: Extracted) -> Extracted | Failed:
        if source.has_changed():
            return Failed("it changed while it was being read. Run the command again")
        for name, value in video.tracks.items():
            self.store.tracks[name].write(source.sha256, value)
        return Extracted(video.seconds)
