"""Making the tracks that some videos lack. Every command that needs a track gets it from here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from pipeline import console
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UnusableVideoError
from pipeline.data.features import FeatureSet, Precision
from pipeline.data.ffmpeg_tools import require_ffmpeg
from pipeline.data.store import FeatureStore, Track, TrackStore
from pipeline.data.texts import TextTrack
from pipeline.device import choose_device, may_use_gpu
from pipeline.executors.executor import Executor
from pipeline.executors.writer import TrackWriter
from pipeline.extractors.base import Extractor
from pipeline.extractors.registry import extractor_for
from pipeline.extractors.runner import Runner
from pipeline.extractors.speech.extractor import Speech
from pipeline.extractors.video.messages import Failed, Progress
from pipeline.extractors.video.windows import SCENES
from pipeline.extras import require_extra
from pipeline.tracks.captions import Captions
from pipeline.tracks.choice import FeatureOptions, choose_features, remember_features, weight_files
from pipeline.workspace import Workspace


@dataclass
class Extraction:
    """Tracks that share their windows, and so one pass over a video. It loads each network once, if at all."""

    workspace: Workspace
    feature_set: FeatureSet | None = None
    texts: Sequence[TextTrack] = ()  # only beside frame tokens, or alone
    weights: Path | None = None
    executor: Executor = field(default_factory=Executor)
    events: Mapping[str, tuple[Track, Extractor, list[Path]]] = field(default_factory=dict)  # with weight files
    precision: Precision | None = None  # None: as the set was last extracted

    @classmethod
    def chosen(cls, workspace: Workspace, options: FeatureOptions, executor: Executor) -> "Extraction":
        feature_set = choose_features(workspace, options)
        return cls(workspace, feature_set, weights=options.weights, executor=executor, precision=options.precision)

    @cached_property
    def _precision(self) -> Precision:
        was_float32 = self.feature_set and self.feature_set.key in self.workspace.memory.float32_sets
        return self.precision or ("float32" if was_float32 else "auto")

    @cached_property
    def store(self) -> TrackStore:
        root = self.workspace.features.absolute()
        rows: Mapping[str, Track] = {}
        if self.feature_set:
            rows = FeatureStore(root, self.feature_set, self._precision).tracks
        events = {name: track for name, (track, *_) in self.events.items()}
        return TrackStore(root, {**rows, **{track.kind: track for track in self.texts}, **events})

    @cached_property
    def _runner(self) -> Runner:
        windowing = (self.feature_set and self.feature_set.windowing) or SCENES
        device = self.executor.device and self.executor.device.partition(",")[0].strip()
        runner = Runner(windowing, partial(choose_device, device), decoders=self.executor.decoders)
        return replace(runner, precision=self._precision, may_use_gpu=may_use_gpu(device))

    def runner(self, names: Iterable[str]) -> Runner:
        """With the extractors of these tracks, and their weights."""
        for name in sorted(set(names) - self._runner.extractors.keys()):
            self._runner.extractors[name] = self._extractor(name)
        return self._runner

    def unload(self) -> None:
        """Frees the networks. They are loaded again if need be."""
        self._runner.models.clear()

    def require(self, sources: Iterable[HashedFile]) -> None:
        """A video that fails is refused, once the others are stored."""
        if failures := [(source, cause) for source, cause in self.run(sources) if cause]:
            raise UnusableVideoError(failures[0][0].path, failures[0][1])

    def failures(self, sources: Iterable[HashedFile]) -> dict[str, str]:
        """Runs it, and returns by content why any video failed."""
        return {source.sha256: cause for source, cause in self.run(sources) if cause}

    def run(self, videos: Iterable[HashedFile]) -> Iterator[tuple[HashedFile, str | None]]:
        """Yields each video that lacked a track, with the cause if it failed. Of copies, it takes one."""
        by_content = {source.sha256: source for source in videos}
        missing = {source: names for content, source in by_content.items() if (names := self.store.missing(content))}
        if not (sources := list(missing)):
            return
        require_ffmpeg()
        writer = TrackWriter(self.store, self.runner(name for names in missing.values() for name in names))
        parts = [*([self.feature_set.describe()] if self.feature_set else []), *(f"{t.kind}s" for t in self.texts)]
        subject = " and ".join([*parts, *self.events]) + " in float32" * (self._precision == "float32")
        console.note(f"Extracting {subject} from {console.count(len(sources), 'video')}.")
        done, done_seconds = 0, 0.0
        under_way: dict[int, Progress] = {}
        messages = self.executor.run(writer, sources)
        with closing(messages), console.Meter("Extracting", len(sources)) as meter:
            for index, message in messages:
                if isinstance(message, Progress):
                    under_way[index] = message
                else:
                    under_way.pop(index, None)
                    done += 1
                    done_seconds += 0 if isinstance(message, Failed) else message.seconds
                    yield sources[index], message.cause if isinstance(message, Failed) else None
                speed = (done_seconds + sum(part.seconds for part in under_way.values())) / meter.seconds
                shares = sum(part.share for part in under_way.values())
                meter.update(done + shares, f"{done:,}/{len(sources):,} videos, {speed:.3g}x real time")
            console.note(f"Read {console.clock(done_seconds)} of video in {console.clock(meter.seconds)}.")

    def remember(self, folder: Path) -> None:
        """Make these tracks, and the videos' folder, the workspace's defaults."""
        if self.feature_set and not self.feature_set.frame_tokens:
            remember_features(self.workspace, self.feature_set, self.weights, self._precision)
            self.workspace.remember_videos(folder)
        for track in self.texts:
            track.register()
            if track.kind == "caption":
                self.workspace.remember(vision_model=track.name)
            else:
                self.workspace.remember(speech_model=track.name, language=track.language)

    def _extractor(self, name: str) -> tuple[Extractor, list[Path]]:
        if isinstance(track := self.store.tracks[name], TextTrack):
            model = track.model, track.hub_revision
            return Captions(*model) if track.kind == "caption" else Speech(*model, track.language), []
        if name in self.events:
            return self.events[name][1:]
        assert self.feature_set
        extractor = extractor_for(spec := self.feature_set.streams[name])
        require_extra(extractor.requires, f"The extractor {spec.extractor}")
        return extractor, weight_files(self.workspace, spec, self.weights)
