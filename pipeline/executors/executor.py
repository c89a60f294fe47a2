"""The choice between this process, a process for each GPU, and a Ray cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipeline import console
from pipeline.data.catalogue import HashedFile
from pipeline.device import TORCH_ENVIRONMENT, all_devices
from pipeline.executors.ray_cluster import ray_workers
from pipeline.executors.writer import Messages, TrackWriter
from pipeline.extractors.supervisor import Supervisor, Worker
from pipeline.extractors.worker_process import WorkerProcess, usable_cores
from pipeline.extras import require_extra

_TRIES = 3  # workers that may die on one video


@dataclass(frozen=True)
class Executor:
    """No choice here changes a track's key."""

    device: str | None = None
    decoders: int | None = None  # for each device
    ray: str | None = None  # a cluster's address

    def __post_init__(self) -> None:
        require_extra(self.ray and "ray", "--ray")

    def devices(self, video_count: int) -> list[str | None]:
        # Counting the GPUs loads torch, which a single clip should not wait for.
        return all_devices(self.device)[:video_count] if self.device or video_count > 1 else [None]

    def run(self, writer: TrackWriter, sources: Sequence[HashedFile]) -> Messages:
        if self.ray:
            with ray_workers(self.ray, writer, self.device, Path(sources[0].path)) as starters:
                yield from Supervisor("worker", starters, sources, _TRIES).messages()
        elif len(devices := self.devices(len(sources))) > 1:
            console.note(f"Using {', '.join(map(str, devices))}.")
            cores = max(1, usable_cores() // len(devices))
            starters = [_process_for(writer.on(device, cores)) for device in devices]
            yield from Supervisor("worker", starters, sources, _TRIES).messages()
        else:
            yield from writer(sources)


def _process_for(writer: TrackWriter) -> Callable[[], Worker]:
    return partial(WorkerProcess, lambda: writer, TORCH_ENVIRONMENT | {"OMP_NUM_THREADS": str(writer.runner.cores)})
