"""Videos to tracks on one device: decoder processes prepare windows while this process runs the networks in batches."""

import copy
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.data.features import Precision, Windowing
from pipeline.data.ffmpeg_tools import require_ffmpeg
from pipeline.extractors.base import Device, Extractor
from pipeline.extractors.supervisor import Worker
from pipeline.extractors.video.decoder import Job, decode_all
from pipeline.extractors.video.messages import Decoded, Extracted, Failed, Progress
from pipeline.extractors.video.probe import VideoError


@cache
def _thread_of(extractor: str) -> ThreadPoolExecutor:
    """It outlasts a run, because cuDNN keeps what it has tuned for each thread."""
    return ThreadPoolExecutor(1, extractor)


class _Batches:
    """One extractor's waiting windows, and the results so far of the videos under way.

    On a GPU, each extractor's batch runs in a thread. Meanwhile windows arrive, and other batches are uploaded.
    """

    def __init__(self, extractor: Extractor, model: Any, on_cpu: bool) -> None:
        self.extractor, self.model = extractor, model
        self.size = extractor.cpu_batch if on_cpu else extractor.gpu_batch
        # A row's last bits depend on its batch. On a CPU, where mixing videos gains nothing, they stay repeatable.
        self.mixes_videos = extractor.takes_arrays or not on_cpu
        self.waiting: list[tuple[int, Any]] = []  # with the job that each belongs to
        self.results: dict[int, Any] = defaultdict(lambda: extractor.begin(model))
        self.thread = None if on_cpu else _thread_of(extractor.name)
        self.running: Future[Sequence[Any]] | None = None
        self.running_jobs: list[int | None] = []  # None for one that has been dropped

    def add(self, job: int, window: Any, is_last: bool) -> None:
        self.waiting.append((job, window))
        batch = [entry for entry in self.waiting if self.mixes_videos or entry[0] == job]
        if len(batch) >= self.size or (is_last and not self.mixes_videos):
            self.run(batch)
        elif self.running and self.running.done():
            self.collect()

    def run(self, batch: list[tuple[int, Any]]) -> None:
        if batch:
            self.collect()
            jobs, windows = zip(*batch, strict=True)
            self.waiting = [entry for entry in self.waiting if entry[0] not in jobs]
            if self.thread:
                self.running, self.running_jobs = (
                    self.thread.submit(self.extractor.compute, self.model, windows),
                    [*jobs],
                )
            else:
                self._append(jobs, self.extractor.compute(self.model, windows))

    def collect(self) -> None:
        """Waits for the batch that is running."""
        if self.running:
            self._append(self.running_jobs, self.running.result())
            self.running, self.running_jobs = None, []

    def _append(self, jobs: Sequence[int | None], results: Sequence[Any]) -> None:
        for job, result in zip(jobs, results, strict=True):
            if job is not None:
                self.results[job].append(result)

    def has_pending(self, job: int) -> bool:
        return job in self.running_jobs or any(entry[0] == job for entry in self.waiting)

    def drop(self, job: int) -> None:
        self.waiting = [entry for entry in self.waiting if entry[0] != job]
        self.running_jobs = [None if other == job else other for other in self.running_jobs]
        self.results.pop(job, None)


@dataclass
class Runner:
    """It loads each model once, when its first window arrives; so torch loads while a video is being decoded."""

    windowing: Windowing
    device: Callable[[], Device]
    extractors: dict[str, tuple[Extractor, Sequence[Path]]] = field(default_factory=dict)  # with their weight files
    decoders: int | None = None
    cores: int | None = None  # None: the whole machine's
    models: dict[str, Any] = field(default_factory=dict)
    precision: Precision = "auto"
    may_use_gpu: bool = True
    idle_decoders: list[Worker] | None = None  # a list, if they are to be kept from one run to the next

    def run(
        self, videos: Sequence[tuple[Path, Sequence[str]]]
    ) -> Generator[tuple[int, Progress | Extracted | Failed], None, None]:
        """For each video, the tracks that are named beside it. Yields (the video's index, a message)."""
        chosen = {name: self._variant_for_device(extractor) for name, (extractor, _) in self.extractors.items()}
        jobs = [Job(path, self.windowing, {name: chosen[name] for name in names}) for path, names in videos]
        batches: dict[str, _Batches] = {}
        decoded: dict[int, Decoded] = {}  # videos whose last windows wait for a batch to fill
        ended, require_ffmpeg_once = 0, cache(require_ffmpeg)  # a cluster's node has an ffmpeg of its own
        with closing(decode_all(jobs, self.decoders, self.cores, self.idle_decoders)) as messages:
            for index, message in messages:
                ended += not isinstance(message, Progress)
                if isinstance(message, Progress):
                    for name, window in message.inputs.items():
                        if name not in batches:
                            batches[name] = self._batches(name, chosen[name])
                        batches[name].add(index, window, is_last=message.share == 1)
                    yield index, replace(message, inputs={})
                elif isinstance(message, Decoded):
                    decoded[index] = message
                else:
                    require_ffmpeg_once()
                    for part in batches.values():
                        part.drop(index)
                    yield index, message
                for part in batches.values() if ended == len(jobs) else ():
                    part.run(part.waiting)
                    part.collect()
                for job in [job for job in decoded if not any(part.has_pending(job) for part in batches.values())]:
                    yield job, _finish(job, {name: batches[name] for name in jobs[job].extractors}, decoded.pop(job))

    def _variant_for_device(self, extractor: Extractor) -> Extractor:
        variant = extractor.gpu_variant if self.may_use_gpu else None
        is_better = variant and self.device().type == "cuda" and variant.runs_on(self.device())
        chosen = copy.copy(variant if variant and is_better else extractor)
        chosen.may_round = self.precision == "auto"
        return chosen

    def _batches(self, name: str, extractor: Extractor) -> _Batches:
        if name not in self.models:
            self.models[name] = extractor.load(self.extractors[name][1], self.device())
        return _Batches(extractor, self.models[name], self.device().type == "cpu")


def _finish(job: int, batches: dict[str, _Batches], clip: Decoded) -> Extracted | Failed:
    results = {name: part.results.pop(job) for name, part in batches.items()}
    try:
        tracks = {name: part.extractor.finish(part.model, results[name], clip) for name, part in batches.items()}
    except VideoError as error:
        return Failed(str(error))
    return Extracted(float(clip.times_seconds[-1, 1]), tracks)
