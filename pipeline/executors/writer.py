"""Videos to stored tracks, on one device. It does not know whether it runs in this process, another, or on Ray."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pipeline.data.catalogue import HashedFile
from pipeline.data.store import TrackStore
from pipeline.device import choose_device
from pipeline.extractors.runner import Runner
from pipeline.extractors.video.messages import Extracted, Failed, Progress

Messages = Generator[tuple[int, Progress | Extracted | Failed], None, None]  # each with its video's index


@dataclass(frozen=True)
class TrackWriter:
    store: TrackStore
    runner: Runner

    def on(self, device: str | None, cores: int) -> "TrackWriter":
        """A copy for a worker."""
        return replace(self, runner=replace(self.runner, device=partial(choose_device, device), cores=cores, models={}))

    def __call__(self, sources: Sequence[HashedFile]) -> Messages:
        """Store the tracks that each video lacks."""
        missing = [self.store.missing(source.sha256) for source in sources]
        # A worker that was lost may have stored these before it could say so.
        yield from ((index, Extracted(0)) for index, names in enumerate(missing) if not names)
        to_do = [index for index, names in enumerate(missing) if names]
        with closing(self.runner.run([(Path(sources[index].path), missing[index]) for index in to_do])) as messages:
            for place, message in messages:
                source = sources[to_do[place]]
                if isinstance(message, Extracted) and source.has_changed():
                    message = Failed("it changed while it was being read. Run the command again")
                elif isinstance(message, Extracted):
                    for name, value in message.tracks.items():
                        self.store.tracks[name].write(source.sha256, value)
                    message = Extracted(message.seconds)
                yield to_do[place], message
