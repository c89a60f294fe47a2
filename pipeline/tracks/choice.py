"""From a command's options, and what the workspace remembers, to the tracks that it means and their weight files."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from pipeline import console
from pipeline.config import validated
from pipeline.data import hub
from pipeline.data.catalogue import HashedFile
from pipeline.data.errors import UserError
from pipeline.data.features import DECODER_VERSION, FRAMES, FeatureSet, Precision, Stream, StreamSpec, Windowing
from pipeline.data.texts import TextKind, TextTrack
from pipeline.extractors.base import RowExtractor
from pipeline.extractors.encoder import try_out
from pipeline.extractors.frame_tokens import FrameTokens
from pipeline.extractors.registry import (
    FEATURE_SETS,
    WINDOWINGS,
    code_version,
    extractor_class,
    register_extractor,
)
from pipeline.extractors.video.windows import SCENES
from pipeline.extractors.weights import WeightFinder
from pipeline.extras import require_extra
from pipeline.models.settings import DEFAULT_FRAMES
from pipeline.workspace import Workspace

DEFAULT_SET = "paper"
ENCODER_SET = "siglip"  # the default for the other streams, beside an encoder of the user's choice
PUBLISHED = "published"  # as `--weights`, goes back from a remembered folder
VISION_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
SPEECH_MODEL = "openai/whisper-base"


def listed(names: Any) -> Any:
    """`rgb,flow` -> `["rgb", "flow"]`"""
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


_ExtractorName = Annotated[str, BeforeValidator(lambda it: register_extractor(it).name if inspect.isclass(it) else it)]


class FeatureOptions(BaseModel, frozen=True, extra="forbid"):
    features: _ExtractorName | None = None  # a set's name or key, or an extractor alone
    extractors: list[_ExtractorName] = []  # each adds its stream to the set, or replaces one
    rgb_model: str | None = None
    streams: Annotated[list[str] | None, BeforeValidator(listed)] = None
    weights: Path | None = None
    window: int | None = None
    stride: int | None = None
    fps: float | None = None
    precision: Precision | None = None  # no part of the set: rows of either precision can stand side by side


def choose_features(workspace: Workspace, options: FeatureOptions) -> FeatureSet:
    """A name starts from that set's defaults; a key, or nothing, from a stored set."""
    stored = {key: known for key, known in workspace.feature_sets().items() if not known.imported}
    wanted = options.features or next(iter(options.extractors), None)
    base = stored.get(wanted or workspace.memory.feature_set or "")
    name = base.name if base else wanted or (ENCODER_SET if options.rgb_model else DEFAULT_SET)
    own_names = options.extractors if base or name in FEATURE_SETS else [name, *options.extractors]
    added = {it.stream: it for it in map(_row_extractor, own_names)}
    extractors = {it.stream: it for it in FEATURE_SETS.get(name, [])} | added
    changes = {key: value for key in ("fps", "window", "stride") if (value := getattr(options, key)) is not None}
    if options.window is not None:
        changes.setdefault("stride", options.window)
    windowing = validated(Windowing, dict((base and base.windowing) or WINDOWINGS.get(name, Windowing())) | changes)

    known = [*extractors, *(base.streams if base else [])]
    streams = [*(base.streams if base else extractors), *added] if options.streams is None else options.streams
    if not streams or set(streams) - set(known):
        raise UserError(
            f"--streams {','.join(streams)} is not understood. List some of {','.join(dict.fromkeys(known))}."
        )
    if options.rgb_model and "rgb" not in streams:
        raise UserError("--rgb-model makes the rgb stream, which is left out. Add it to --streams.")

    specs: dict[Stream, StreamSpec] = {}
    with weight_finder(workspace) as finder:
        for stream in (stream for stream in dict.fromkeys(known) if stream in streams):
            kept, extractor = base and stream not in added and base.streams.get(stream), extractors.get(stream)
            if stream == "rgb" and options.rgb_model:
                specs[stream] = encoder_spec(options.rgb_model, finder, stored.values())
            elif kept and not (options.weights and extractor and extractor.name == kept.extractor):
                specs[stream] = kept
            elif extractor:
                require_extra(extractor.requires, f"The set {name}")
                files = [finder.find(source, _folder(workspace, name, options.weights)) for source in extractor.weights]
                key = "+".join([*(file.sha256 for file in files), *code_version(extractor)])
                specs[stream] = StreamSpec(extractor=extractor.name, weights=key, width=extractor.width)
    chosen = FeatureSet(name=name, windowing=windowing, streams=specs)
    return chosen if base and chosen.key == base.key else _with_stored_decoder(chosen, stored.values())


def _row_extractor(name: str) -> type[RowExtractor]:
    if not (issubclass(extractor := extractor_class(name), RowExtractor) and extractor.width):
        raise UserError(f"{name} needs a model. Pass that as --rgb-model, or to `describe` as --vision-model.")
    return extractor


def _with_stored_decoder(chosen: FeatureSet, stored: Collection[FeatureSet]) -> FeatureSet:
    """The newest decoder version, unless the workspace has more of these streams from an older one."""
    have = {known.stream_key(stream) for known in stored for stream in known.streams}
    versions = [chosen.with_decoder(version) for version in range(DECODER_VERSION, 0, -1)]
    return max(versions, key=lambda candidate: sum(candidate.stream_key(stream) in have for stream in chosen.streams))


def encoder_spec(name: str, finder: WeightFinder, known: Collection[FeatureSet]) -> StreamSpec:
    """For `--rgb-model`. An encoder that no known set has is loaded and tried on a picture."""
    remedy = "Give --rgb-model one that transformers' AutoModel loads, such as facebook/dinov2-small."
    if not (files := finder.model_files(name)):
        raise UserError(
            f"{name} is no image or video encoder: it needs config.json, preprocessor_config.json and weights.\n"
            + remedy
        )
    identity = _identity(name, files)
    for spec in (feature_set.streams.get("rgb") for feature_set in known):
        if spec and spec.weights == identity["weights"]:
            return spec.model_copy(update=identity)
    try:
        extractor, width = try_out([Path(file.path) for file in files]) if files[0].path else ("image-encoder", 0)
    except Exception as error:  # each family fails in its own way
        cause = hub.loading_problem(error, "").cause
        raise UserError(f"{name} does not work as an image or video encoder: {cause}.\n{remedy}") from error
    return StreamSpec(extractor=extractor, width=width, **identity)


def is_vision_language(name: str, revision: str | None = None) -> bool:
    """By its configuration alone, which is downloaded if need be."""
    with suppress(OSError, ValueError):
        config = json.loads((hub.settings_folder(name, revision) / "config.json").read_bytes())
        # These two families mark a video's frames as images.
        return config.get("model_type") in ("smolvlm", "internvl") or any("video_token" in key for key in config)
    return False


def frame_features(workspace: Workspace, name: str, revision: str | None, frames: int = DEFAULT_FRAMES) -> FeatureSet:
    """The set whose one stream is a vision-language model's frame tokens. It is never the workspace's set in use."""
    with weight_finder(workspace) as finder:
        try:
            files = finder.model_files(name, revision) if is_vision_language(name, revision) else []
        except hub.UnavailableError as error:
            raise error.about(name, "give the model's folder") from error
    if not files:
        raise UserError(f"{name} is no whole video-language model, with a processor. Give one such as {VISION_MODEL}.")
    spec = StreamSpec(extractor=FrameTokens.name, width=0, settings={"frames": frames}, **_identity(name, files))
    return FeatureSet(name=FRAMES, windowing=SCENES, streams={FRAMES: spec})


def _identity(name: str, files: Sequence[HashedFile]) -> dict[str, Any]:
    """Where a model that a user names is, and the hashes by which it is known anywhere."""
    is_folder = Path(name).is_dir()
    return {
        "model": str(Path(name).absolute()) if is_folder else name,
        "revision": None if is_folder else Path(files[0].path).parent.name,
        "weights": "+".join(file.sha256 for file in files),
    }


def text_tracks(
    workspace: Workspace, vision_model: str | None = None, speech_model: str | None = None, language: str | None = None
) -> dict[TextKind, TextTrack]:
    """A model that is not named is the one of the last `describe`, at its commit."""
    root, last = workspace.features.absolute(), workspace.memory
    if language and language != last.language:
        from pipeline.extractors.speech.recognition import language_code

        language = language_code(language)
    return {
        "caption": TextTrack.named(root, "caption", vision_model or last.vision_model or VISION_MODEL),
        "transcript": TextTrack.named(root, "transcript", speech_model or last.speech_model or SPEECH_MODEL, language),
    }


def weight_files(workspace: Workspace, spec: StreamSpec, folder: Path | None) -> list[Path]:
    """The very files with which a stream's other rows were made."""
    with weight_finder(workspace) as finder:
        if not spec.model:
            wanted = zip(extractor_class(spec.extractor).weights, spec.weights.split("+"), strict=False)
            return [Path(finder.find(source, folder, sha256).path) for source, sha256 in wanted]
        copy = Path(spec.model).name
        for place in [*([str(folder.absolute() / copy)] if folder else []), spec.model]:
            files = finder.model_files(place, spec.revision) if Path(place).is_dir() or place[0] != "/" else []
            if "+".join(file.sha256 for file in files) == spec.weights:
                return [Path(file.path) for file in files]
    raise UserError(
        f"These features were made by the model {spec.model}, which has changed or gone.\n"
        f"Put it back, or pass --weights DIR with a copy in DIR/{copy}."
    )


def remember_features(
    workspace: Workspace, feature_set: FeatureSet, weights: Path | None, precision: Precision = "auto"
) -> None:
    workspace.store(feature_set).register()
    folders = workspace.memory.weights_folders
    if weights and str(weights) == PUBLISHED:
        folders.pop(feature_set.name, None)
    elif weights:
        folders[feature_set.name] = str(weights.absolute())
    exact = set(workspace.memory.float32_sets) - {feature_set.key}
    if precision == "float32":
        exact.add(feature_set.key)
    workspace.remember(feature_set=feature_set.key, weights_folders=folders, float32_sets=sorted(exact))


def _folder(workspace: Workspace, set_name: str, given: Path | None) -> Path | None:
    folder = given or workspace.memory.weights_folders.get(set_name)
    if folder is None or str(folder) == PUBLISHED:
        return None
    if not Path(folder).is_dir():
        raise UserError(f"There is no weights folder {folder}. Pass --weights DIR, or --weights {PUBLISHED}.")
    return Path(folder)


@contextmanager
def weight_finder(workspace: Workspace) -> Iterator[WeightFinder]:
    """The hashes that it takes are remembered, also when a later file cannot be had."""
    finder = WeightFinder(workspace.memory.weight_files, _show_download, workspace.skipped_downloads)
    try:
        yield finder
    finally:
        if finder.known != workspace.memory.weight_files:
            workspace.remember(weight_files=finder.known)


@contextmanager
def _show_download(name: str, size_bytes: int) -> Iterator[Callable[[int], None]]:
    console.note(f"Downloading {name} ({console.size(size_bytes)}).")
    with console.Meter(f"Downloading {name}", size_bytes) as meter:
        yield lambda done: meter.update(done, console.size(done))
