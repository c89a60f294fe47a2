"""What a decoder process does: it takes videos, and sends back each window's inputs."""

import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.data.errors import UserError
from pipeline.data.features import MAX_ROWS, Windowing
from pipeline.extractors.supervisor import Supervisor, Worker
from pipeline.extractors.video.messages import Decoded, Failed, Progress
from pipeline.extractors.video.probe import VideoError, probe
from pipeline.extractors.video.windows import Window, row_times
from pipeline.extractors.worker_process import WorkerProcess, usable_cores

if TYPE_CHECKING:
    from pipeline.extractors.base import Extractor

_MAX_DEFAULT_DECODERS = 16
_VANISHED = "it was moved or deleted during the run"


@dataclass(frozen=True)
class Job:
    path: Path
    windowing: Windowing
    extractors: Mapping[str, "Extractor"]  # by the name of the track


def timeout_seconds(job: Job) -> float:
    """How long one window may take: several times the slowest flow, after reading the file from a slow disk."""
    size_bytes = job.path.stat().st_size if job.path.exists() else 0
    return 60 + 5 * job.windowing.window + 0.5 * job.windowing.stride + size_bytes / 10e6


def decode_all(
    jobs: Sequence[Job], decoders: int | None = None, cores: int | None = None, idle: list[Worker] | None = None
) -> Generator[tuple[int, Any], None, None]:
    """Yield (job index, message). A decoder that crashes or hangs costs one video."""
    cores = cores or usable_cores()
    count = min(len(jobs), decoders or min(cores, _MAX_DEFAULT_DECODERS))
    # decord and CUDA can crash in one process, and a user's extractor may import torch here.
    start = partial(WorkerProcess, partial(start_decoder, max(1, cores // max(1, count))), {"CUDA_VISIBLE_DEVICES": ""})
    return Supervisor("decoder", [start] * count, jobs, tries=1, timeout_seconds=timeout_seconds, idle=idle).messages()


def start_decoder(threads: int) -> Callable[[Sequence[Job]], Iterator[tuple[int, Any]]]:
    import cv2

    from pipeline.extractors.video.clip import sliding_windows  # which alone loads decord

    cv2.setNumThreads(1)  # on pictures this small, threads pay only when each takes a whole pair

    def decode(job: Job) -> Iterator[Progress | Decoded | Failed]:
        extractors = copy.deepcopy(job.extractors)
        try:
            clip = probe(job.path)
            times = row_times(clip.duration_seconds, job.windowing)
            if len(times) > MAX_ROWS:
                raise VideoError(
                    f"it has {len(times):,} windows, and the limit is {MAX_ROWS:,}. Pass a longer --stride"
                )
            needs_frames = any(extractor.needs_frames for extractor in extractors.values())
            is_sharp = any(extractor.needs_sharp_frames for extractor in extractors.values())
            with closing(sliding_windows(clip, job.windowing, needs_frames, threads, is_sharp)) as windows:
                for done, window in enumerate(windows, start=1):
                    inputs = {name: _prepared(extractor, window) for name, extractor in extractors.items()}
                    yield Progress(done / len(times), window.end_seconds, inputs)
            yield Decoded(times, clip.sound_seconds)
        except Exception as error:  # whatever one video provokes, the others go on
            cause = str(error) if isinstance(error, VideoError) else f"it cannot be read ({_named(error)})"
            yield Failed(cause if job.path.exists() else _VANISHED)

    return lambda jobs: ((index, message) for index, job in enumerate(jobs) for message in decode(job))


def _prepared(extractor: "Extractor", window: Window) -> Any:
    try:
        return extractor.prepare(window)
    except UserError:
        raise
    except Exception as error:
        raise VideoError(f"`prepare` of the extractor {extractor.name} failed on it ({_named(error)})") from error


def _named(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
